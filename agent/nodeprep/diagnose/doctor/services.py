"""Checks of the services: the joiner's units, the container runtime and kubelet."""

from __future__ import annotations

import base64
import stat
from typing import Iterator

from nodeprep.cluster import kubelet
from nodeprep.cluster.kubelet import KubeletArgs
from nodeprep.cluster.quoting import split_words
from nodeprep.cluster.request import Request
from nodeprep.config.errors import StepError, Where
from nodeprep.diagnose.doctor.facts import CONTAINERD, DOCKER, Facts
from nodeprep.diagnose.doctor.findings import Finding, Skip
from nodeprep.diagnose.doctor.kubelet_view import KubeletView, unit_environment
from nodeprep.handoff import image
from nodeprep.host.disks import pause
from nodeprep.host.systemd import Unit
from nodeprep.node import history
from nodeprep.node.saved import open_records

_LOCK = "/run/xtables.lock"
_RESTART = "look for a drop-in that overrides it (`systemctl cat kubelet`), then restart kubelet"


def _is_failing(unit: Unit) -> bool:
    state = unit.properties
    restarted = state.get("NRestarts", "0") != "0"
    if restarted and state.get("ActiveState") in ("activating", "deactivating"):
        return True
    return state.get("ActiveState") == "failed" or state.get("SubState") == "auto-restart"


def _log_of(name: str) -> str:
    return f"its log says more: `journalctl -u {name}`"


def check_joiner(facts: Facts) -> Iterator[Finding]:
    if facts.joiner is None:
        raise Skip("this image has no joiner")
    on_nodeadm = facts.joiner == image.NODEADM
    for short in ("nodeadm-config", "nodeadm-run") if on_nodeadm else ("sandbox-image",):
        name = f"{short}.service"
        unit = facts.units()[name]
        if _is_failing(unit):
            # A hooked call starts the node without nodeadm's units, and leaves them failed.
            if not (on_nodeadm and facts.kubelet_runs):
                problem = f"{name} failed{facts.last_words(name)}"
                yield Finding("joiner-failed", problem, _log_of(name))
        elif on_nodeadm and not unit.enabled and not facts.kubelet_runs:
            problem = f"{name} is {unit.properties.get('UnitFileState') or 'missing'}"
            yield Finding("joiner-disabled", problem, f"unmask and enable {name} in the image")


def _down(facts: Facts, name: str, title: str) -> Iterator[Finding]:
    unit = facts.units()[name]
    if unit.properties.get("LoadState") == "masked":
        yield Finding(f"{title}-masked", f"{name} is masked", f"run `systemctl unmask {name}`")
    elif _is_failing(unit):
        yield Finding(f"{title}-failing", f"{name} fails{facts.last_words(name)}", _log_of(name))
    elif not unit.active:
        state = unit.properties.get("ActiveState") if unit.exists else "not installed"
        fix = f"run `nodeprep apply`, or see `systemctl status {name}`"
        yield Finding(f"{title}-stopped", f"{name} is not running: it is {state}", fix)


def _runtime(facts: Facts) -> str:
    needs = facts.units()[facts.kubelet_unit].properties.get("Requires", "").split()
    return DOCKER if DOCKER in needs else CONTAINERD


def check_runtime(facts: Facts) -> Iterator[Finding]:
    name = _runtime(facts)
    yield from _down(facts, name, "runtime")
    if name == CONTAINERD and facts.units()[name].active and facts.host.processes.which("ctr"):
        try:
            argv = ["ctr", "plugins", "list"]
            listing = facts.host.processes.query(argv, seconds=facts.stage_seconds).stdout
        except StepError as error:
            problem = f"containerd runs but doesn't answer: {facts.quote(str(error))}"
            yield Finding("runtime-unresponsive", problem, "run `systemctl restart containerd`")
            return
        rows = [line.split() for line in listing.splitlines()]
        if not any(row[1:2] == ["cri"] and row[-1] == "ok" for row in rows):
            yield Finding(
                "cri-unavailable",
                "containerd runs without its CRI plugin, which is what kubelet talks to",
                "look for `disabled_plugins` or a bad key in /etc/containerd/config.toml",
            )


def check_pause_image(facts: Facts) -> Iterator[Finding]:
    if not facts.units()[CONTAINERD].active:
        raise Skip("containerd is not running")
    held = pause.holds_pause_image(facts.new_host())
    if held is None:
        raise Skip("this image pulls its pause image")
    if not held:
        yield Finding(
            "pause-image-missing",
            f"containerd has lost {pause.IMAGE}, which can't be pulled, so no pod can start",
            f"run `ctr --namespace k8s.io images import {pause.ARCHIVE}`",
        )


def check_lock_file(facts: Facts) -> Iterator[Finding]:
    status = facts.host.files.stat(_LOCK)
    if status and not stat.S_ISREG(status.st_mode):
        yield Finding(
            "xtables-lock",
            f"{_LOCK} is not a regular file, so iptables and kube-proxy can't start",
            f"list {_LOCK} under `lockFiles` and run `nodeprep apply`",
        )


def check_kubelet(facts: Facts) -> Iterator[Finding]:
    try:
        facts.kubelet().config()
        facts.kubelet().kubeconfig()
    except StepError as error:
        fix = "restore the file; `nodeprep apply` writes it anew where it has the request"
        yield Finding("kubelet-config", f"kubelet can't start: {error}", fix)
    yield from _down(facts, facts.kubelet_unit, "kubelet")


def _given_to_unit(facts: Facts) -> KubeletArgs:
    """Where nodeprep has no request: what bootstrap.sh last wrote for kubelet's next start."""
    text = unit_environment(facts.units()[facts.kubelet_unit]).get("KUBELET_EXTRA_ARGS", "")
    given = KubeletArgs()
    given.read(split_words(text), Where("kubelet's unit"))
    return given


def requested_labels(facts: Facts) -> dict[str, str]:
    request = facts.request()
    if request is None:
        return {**facts.kubelet().arguments.labels, **_given_to_unit(facts).labels}
    # Only a run knows the labels that a NodePrep takes from metadata.
    success = history.last_success(open_records(facts.host))
    settled = {
        each["setting"][len("label ") :]: "" if each["value"] == "''" else each["value"]
        for each in (success["settings"] if success else ())
        if each["setting"].startswith("label ")
    }
    return {**request.labels, **settled}


def check_kubelet_settings(facts: Facts) -> Iterator[Finding]:
    view, request = facts.kubelet(), facts.request()
    if not facts.kubelet_runs or not view.words:
        raise Skip("kubelet is not running")
    running = view.arguments
    flags = request.flags if request else _given_to_unit(facts).flags
    lacking = [_shown(*flag) for flag in flags.items() if not _has_flag(running, *flag)]
    labels = requested_labels(facts).items()
    lacking += [f"the label {k}={v}" for k, v in labels if running.labels.get(k) != v]
    try:
        lacking += _lacking_in_files(view, request) if request else ()
    except StepError:
        raise Skip("kubelet's files can't be read") from None
    if lacking:
        problem = f"the running kubelet lacks what was asked for: {', '.join(lacking)}"
        yield Finding("kubelet-settings", problem, _RESTART)


def _shown(name: str, value: str | None) -> str:
    return f"--{name}" if value is None or "url" in name else f"--{name}={value}"


def _has_flag(running: KubeletArgs, name: str, value: str | None) -> bool:
    if name not in running.flags:
        return False
    found = running.flags[name] or "true"
    if value and (name in kubelet.MAP_FLAGS or name in kubelet.LIST_FLAGS):
        return set(value.split(",")) <= set(found.split(","))
    return found == (value or "true")


def _lacking_in_files(view: KubeletView, request: Request) -> Iterator[str]:
    config, kubeconfig = view.config(), view.kubeconfig()
    in_config = (
        f"{t.get('key')}:{t.get('effect')}" for t in config.get("registerWithTaints") or ()
    )
    taints = set(view.arguments.taints or in_config)
    yield from (f"the taint {taint}" for taint in request.taints if taint.identity not in taints)
    pods = view.flag("max-pods") or str(config.get("maxPods"))
    if request.max_pods and "max-pods" not in request.flags and pods != str(request.max_pods):
        yield f"maxPods {request.max_pods}"
    # bootstrap.sh looks both up unless it is given both.
    if kubeconfig and request.endpoint and request.certificate_authority:
        if kubeconfig.server.rstrip("/") != request.endpoint.rstrip("/"):
            yield f"the endpoint {request.endpoint}"
        if (
            kubeconfig.authority().split()
            != base64.b64decode(request.certificate_authority).split()
        ):
            yield "the cluster's CA"
