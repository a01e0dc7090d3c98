"""Clears what nodeprep knows of this instance, so that a snapshot of it starts afresh."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, Iterator

from nodeprep.config.errors import InputError
from nodeprep.engine import ledger
from nodeprep.engine.records import DIRECTORY, SECRETS_DIRECTORY, Records
from nodeprep.engine.report import CHANGED, FAILED, SKIPPED, UNCHANGED, Report, StepResult
from nodeprep.handoff import gate, image
from nodeprep.handoff.nodeadm_supply import SUPPLIED_PATHS
from nodeprep.host.files import Files
from nodeprep.host.locks import RUN_DIRECTORY, run_lock
from nodeprep.host.machine import Host
from nodeprep.node import history, metrics, nesting
from nodeprep.node.converge import LOCK_SECONDS
from nodeprep.node.saved import open_records
from nodeprep.node.self_install import remove_tree
from nodeprep.steps import proxy
from nodeprep.steps.storage import units

_JOIN_FILES = {
    "/etc/kubernetes/pki/ca.crt": "a cluster's CA",
    "/etc/eks/kubelet/environment": "kubelet's flags from nodeadm",
    "/etc/systemd/system/kubelet.service.d/10-kubelet-args.conf": "its flags from bootstrap.sh",
}
_JOIN_DIRECTORIES = {
    "/var/lib/kubelet/pki": "kubelet's keys",
    "/var/lib/kubelet/pods": "pods",
}
# These kinds of step leave nothing behind that a new instance could use.
_PER_INSTANCE_KINDS = ("label", "storage")


def seal(host: Host, show_progress: Callable[[str], None]) -> Report:
    if host.live and not host.privileged:
        raise InputError("seal needs root; use sudo, or give it a tree with --root DIR")
    if nesting.is_nested(host):
        raise InputError("seal can't be called from inside a nodeprep run; call it afterwards")
    with run_lock(host.files, LOCK_SECONDS, show_progress):
        records = open_records(host)
        last_steps = _last_steps(records)
        _refuse_if_joined(host)
        _refuse_if_unfinished(records, last_steps)
        report = Report(planned=False)
        report.notices = [*_left_out(last_steps), *_secrets_that_stay(host.files)]
        for name, paths in _to_remove(host).items():
            present = [path for path in paths if host.files.stat(path, follow=False)]
            for path in present:
                remove_tree(host.files, path)
            detail = f"remove {', '.join(present)}" if present else ""
            report.steps.append(
                StepResult(f"seal:{name}", CHANGED if present else UNCHANGED, detail)
            )
    return report


def _to_remove(host: Host) -> dict[str, list[str]]:
    """In an order that is safe to stop at any point."""
    within = partial(_within, host.files)
    return {
        # Mount units name this instance's filesystems.
        "storage": units.installed_files(host),
        "nodeadm": list(SUPPLIED_PATHS),
        # Before the inputs: a run that found claims without inputs would undo the build's work.
        "ownership": [ledger.PATH],
        "records": within(DIRECTORY) + ([] if host.live else within(RUN_DIRECTORY)),
        "metrics": metrics.paths(host.files),
        "secrets": within(SECRETS_DIRECTORY),
    }


def _within(files: Files, directory: str) -> list[str]:
    return [f"{directory}/{name}" for name in files.names(directory) if name != "lock"]


def _refuse_if_joined(host: Host) -> None:
    files = host.files
    evidence = [f"{path} holds {what}" for path, what in _JOIN_FILES.items() if files.exists(path)]
    evidence += [f"{at} holds {what}" for at, what in _JOIN_DIRECTORIES.items() if files.names(at)]
    kubelet = image.kubelet_unit(files)
    if host.has_systemd and host.systemd.unit(kubelet).started:
        evidence.append(f"{kubelet} is running")
    if evidence:
        raise InputError(
            "this node has joined a cluster, and every copy of it would share that identity:\n"
            + "".join(f"  {line}\n" for line in evidence)
            + "build the image on a new instance, with no cluster in its user-data or inputs"
        )


def _last_steps(records: Records) -> list[dict[str, Any]]:
    run = history.latest(records)
    return list(run["steps"]) if run else []


def _refuse_if_unfinished(records: Records, last_steps: list[dict[str, Any]]) -> None:
    closed = gate.read(records)
    failed = [f"{step['id']} failed" for step in last_steps if step["status"] == FAILED]
    if closed or failed:
        raise InputError(
            f"the image would be half prepared: {closed.reason if closed else failed[0]}\n"
            "correct or forget that input, and seal once `nodeprep apply` succeeds"
        )


def _left_out(last_steps: list[dict[str, Any]]) -> Iterator[str]:
    missing = [
        step["id"]
        for step in last_steps
        if step["status"] == SKIPPED or step["id"].partition(":")[0] in _PER_INSTANCE_KINDS
    ]
    if missing:
        yield (
            f"not part of the image: {', '.join(missing)}; a node gets these only from "
            "/etc/nodeprep/config.d or its user-data"
        )


def _secrets_that_stay(files: Files) -> Iterator[str]:
    if "@" in (files.read_text(proxy.ENVIRONMENT_FILE) or ""):
        yield f"{proxy.ENVIRONMENT_FILE} holds the proxy's credentials, and so will the image"
