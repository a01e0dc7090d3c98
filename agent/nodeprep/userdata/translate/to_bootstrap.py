"""From NodeConfig documents to one call of bootstrap.sh."""

from __future__ import annotations

import json
import shlex
from typing import Any

from nodeprep.cluster import convert
from nodeprep.cluster.calls import FLAGS
from nodeprep.cluster.request import Request
from nodeprep.config.errors import Where
from nodeprep.userdata.image_files import KUBELET_CONFIG_AL2, ONLY_AL2023, used_by
from nodeprep.userdata.shell.trace import Command
from nodeprep.userdata.shell.world import BOOTSTRAP_SH
from nodeprep.userdata.translate.after_join import find_deferred
from nodeprep.userdata.translate.draft import Draft
from nodeprep.userdata.translate.writing import SCRIPT_TYPE, NewPart

# The keys of kubelet's config file that bootstrap.sh sets whatever they held.
_OVERWRITTEN = {"kubeReserved", "evictionHard", "providerID", "cgroupDriver"}
_OVERWRITTEN |= {"kubeReservedCgroup", "systemReservedCgroup"}
_MERGE = ["jq", "--argjson", "settings"]
_FILTER = ". * $settings"
# cloud-init runs scripts in the order of their names, and `runcmd` is one of them.
_AFTER_RUNCMD = 'Content-Disposition: attachment; filename="zz-bootstrap"'


def to_bootstrap(draft: Draft, request: Request, *, rewrite: bool) -> None:
    boot = draft.boot
    for command in boot.trace.commands:
        used = used_by(command, ONLY_AL2023)
        if used:
            problem = f"this line uses {used[0]}, which bootstrap.sh's images lack"
            draft.lose(command.where, f"{problem}; {used[1]}")
    if not rewrite:
        return
    draft.drop_nodeconfigs()
    pending = _commands(draft, request)
    inits = [command for command in boot.trace.commands if command.runs_nodeadm_init]
    for command in sorted(boot.calls + inits, key=lambda command: command.index):
        is_single = command.statement is command.trail[-1][1] or " &&\n" not in pending
        text = pending if is_single else f"{{\n{pending}\n}}"
        if pending and draft.replace_command(command, text):
            pending = ""
        elif not draft.replace_command(command):
            draft.lose(command.where, "this command is built at run time; remove it by hand")
    pending = _restore_deferred(draft, pending)
    if pending:
        late = any(each.runcmd for each in boot.cloud_configs)
        late = late or any(part.filename for part in boot.user_data.parts)
        draft.last.append(_script(pending, [_AFTER_RUNCMD] * late))


def _script(commands: str, headers: list[str]) -> NewPart:
    return NewPart(SCRIPT_TYPE, f"#!/bin/bash\nset -e\n{commands}", headers)


def _restore_deferred(draft: Draft, pending: str) -> str:
    """Undoes an earlier translation's wrappers. The call goes where the first of them stood."""
    scripts = [script for script in draft.boot.trace.scripts if script.key]
    found = [(*each, script) for script in scripts for each in find_deferred(script.text)]
    for _, start, end, original, script in sorted(found, key=lambda each: each[0]):
        if original.startswith("#!"):
            draft.instead[script.part.number] = [NewPart.like(script.part, original)]
            draft.before[script.part.number] = [_script(pending, [])] if pending else []
        else:
            draft.edit(script).replace(start, end, pending + "\n" * bool(pending) + original)
        pending = ""
    return pending


def _commands(draft: Draft, request: Request) -> str:
    arguments = convert.to_bootstrap(request, FLAGS)
    draft.losses += map(str, arguments.gaps)
    for _, source in request.containerd_fragments:
        draft.lose(
            Where(source),
            "spec.containerd.config has no counterpart and is left out; make the same change to "
            "/etc/eks/containerd/containerd-config.toml before the call",
        )
    environ = dict(arguments.environ)
    if "--service-ipv4-cidr" in arguments.argv:
        # Scripts before v20250610 skip the flag, and read only the variable.
        environ["SERVICE_IPV4_CIDR"] = request.options["SERVICE_IPV4_CIDR"]
    name, *words = map(shlex.quote, arguments.argv)
    first = [f"{variable}={shlex.quote(value)}" for variable, value in environ.items()]
    first += [BOOTSTRAP_SH, name if request.name else '"${CLUSTER_NAME:?}"']
    pairs = [f"{flag} {value}" for flag, value in zip(words[::2], words[1::2])]
    lines = [" \\\n  ".join([" ".join(first), *pairs])]
    config = arguments.kubelet_config
    early = {key: value for key, value in config.items() if key not in _OVERWRITTEN}
    late = {key: value for key, value in config.items() if key in _OVERWRITTEN}
    if early:
        lines.insert(0, _merge_command(early))
    if late:
        lines.append(_merge_command(late) + " &&\n  systemctl restart kubelet")
    return "\n".join(lines)


def _merge_command(settings: dict[str, Any]) -> str:
    path = KUBELET_CONFIG_AL2
    words = " ".join(map(shlex.quote, [*_MERGE, json.dumps(settings), _FILTER]))
    return f"{words} \\\n  {path} > {path}.new &&\n  mv {path}.new {path}"


def merged_settings(command: Command) -> dict[str, Any] | None:
    """The kubelet settings of a command that `_merge_command` wrote."""
    argv = command.argv
    script, top = command.trail[-1]
    if argv[:3] != _MERGE or argv[4:] != [_FILTER, KUBELET_CONFIG_AL2]:
        return None
    if not script.key or top.kind != "list" or len(argv[3]) > 16384 or argv[3].count("{") > 200:
        return None
    try:
        settings = json.loads(argv[3])
    except (ValueError, RecursionError):
        return None
    return settings if isinstance(settings, dict) else None
