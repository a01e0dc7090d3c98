"""From calls of bootstrap.sh to one NodeConfig."""

from __future__ import annotations

import shlex

from nodeprep.cluster import convert
from nodeprep.cluster.nodeconfig import API_VERSION
from nodeprep.cluster.quoting import quote_word
from nodeprep.userdata import parts
from nodeprep.userdata.image_files import ONLY_AL2, path_in, used_by
from nodeprep.userdata.joins import Join, Summary, alternatives
from nodeprep.userdata.shell.syntax import Statement
from nodeprep.userdata.shell.trace import Command, Script
from nodeprep.userdata.translate.draft import Draft, editable_place
from nodeprep.userdata.translate.splitting import defer_later_commands
from nodeprep.userdata.translate.writing import NewPart, dump_yaml

_EXTRA_ARGS = "--kubelet-extra-args"
_DROP_INS = "/etc/eks/nodeadm.d"


def to_nodeconfig(draft: Draft, summary: Summary, carried: list[Command], *, rewrite: bool) -> None:
    """`carried` are commands whose settings the request already holds."""
    boot = draft.boot
    for command in carried:
        draft.edit(command.trail[-1][0]).remove(command.trail[-1][1])
    _remove_al2_lines(draft, {command.trail[-1] for command in carried})
    drop_ins = {
        join.command: _drop_in(draft, summary, join) for join in summary.joins if join.command
    }
    for group in alternatives(boot.calls):
        for call in group:
            text = drop_ins.get(call, "") if len(group) == 1 else ""
            if text and draft.replace_command(call, text):
                draft.computed.append(call)
            elif not draft.replace_command(call):
                draft.lose(call.where, "this call is built at run time; remove it by hand")
    for script, edits in draft.edits.items():
        if script.key == ("part", 0):
            edits.drop_unused_variables()
    if boot.calls:
        defer_later_commands(draft)
    if rewrite:
        document, gaps = convert.to_nodeconfig(summary.request)
        has_limit = "max_pods" in summary.unresolved
        draft.losses += [str(g) for g in gaps if not (has_limit and g.setting == "--use-max-pods")]
        draft.drop_nodeconfigs()
        new = NewPart(parts.NODECONFIG_TYPE, dump_yaml(document))
        first = min((join.part.number for join in summary.joins), default=0)
        (draft.before.setdefault(first, []) if first else draft.last).append(new)


def _remove_al2_lines(draft: Draft, carried: set[tuple[Script, Statement]]) -> None:
    reported = set()
    joining = {entry for call in draft.boot.calls for entry in call.trail}
    for command in draft.boot.trace.commands:
        used = used_by(command, ONLY_AL2)
        script, top = editable_place(command)
        if not used or (script, top) in carried:
            continue
        if (str(command.where), used[0]) not in reported:
            reported.add((str(command.where), used[0]))
            problem = f"this line uses {used[0]}, which nodeadm's images lack"
            draft.lose(command.where, f"{problem}, and is not carried over; {used[1]}")
        lines = range(script.at(top.start).line, script.at(top.end).line + 1)
        is_plain = top.kind in ("simple", "list", "pipeline") and command.where.line in lines
        if script.key and is_plain and (script, top) not in joining:
            draft.edit(script).remove(top, keep_as_comment=True)
    for file in (file for config in draft.boot.cloud_configs for file in config.files):
        name = path_in(ONLY_AL2, file.path)
        if name:
            problem = f"nodeadm does not read {name}, so this file is not carried over"
            draft.lose(file.content.where, f"{problem}; {ONLY_AL2[name]}")


def _drop_in(draft: Draft, summary: Summary, join: Join) -> str:
    """Shell that gives nodeadm the kubelet arguments that the script works out at boot."""
    if not join.command or any("\n" in word for word in join.command.argv):
        return ""
    words = join.command.statement.words
    computed = any(setting.startswith("kubelet's") for setting in join.unknown)
    if not computed or _EXTRA_ARGS not in words[:-1]:
        return ""
    word = words[len(words) - words[-2::-1].index(_EXTRA_ARGS) - 1]
    path = f"{_DROP_INS}/50-translated-{summary.joins.index(join) + 1}.yaml"
    head = [f"apiVersion: {API_VERSION}", "kind: NodeConfig", "spec:", "  kubelet:", "    flags:"]
    lines = [*map(shlex.quote, [*head, "    - >-"]), f"'      '{word}"]
    if len(summary.joins) > 1:
        # kubelet keeps the last of a repeated flag, so the merged values are restated.
        unsure = ["--register-with-taints="] * ("taints" in summary.unresolved)
        unsure += ["--max-pods="] * ("max_pods" in summary.unresolved)
        known = [w for w in summary.request.kubelet_words() if not w.startswith(tuple(unsure))]
        lines.append(shlex.quote("      " + " ".join(map(quote_word, known))))
    printed = " \\\n    ".join([" ".join(lines[:2]), " ".join(lines[2:6]), *lines[6:]])
    return f"{{\n  mkdir -p {_DROP_INS}\n  printf '%s\\n' {printed} > {path}\n}}"
