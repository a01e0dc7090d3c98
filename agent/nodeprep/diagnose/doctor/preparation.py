"""Checks of nodeprep's own work: its input, its last run, the gate, the disks and drift."""

from __future__ import annotations

from typing import Iterator

from nodeprep.config.errors import NodeprepError
from nodeprep.diagnose.doctor.facts import Facts
from nodeprep.diagnose.doctor.findings import Finding, Skip
from nodeprep.engine.report import CHANGED, FAILED
from nodeprep.handoff import gate, hold
from nodeprep.host import vitals
from nodeprep.node.converge import Job, converge
from nodeprep.node.saved import open_records

_APPLY = "correct that, then run `nodeprep apply`"
_DATA_DIRECTORIES = ("/var/lib/kubelet", "/var/lib/containerd", "/var/log/pods")
# The EKS images' kubelet evicts pods, and admits none, below 10% of space or 5% of inodes.
_LEAST_FREE = 0.05
_MOST_DRIFTS = 10


def check_input(facts: Facts) -> Iterator[Finding]:
    try:
        facts.wanted()
    except NodeprepError as error:
        yield Finding("input-refused", str(error), _APPLY, aside=facts.kubelet_runs)
    closed = gate.read(open_records(facts.host))
    for name, reason in closed.refused.items() if closed else ():
        fix = f"give it again corrected, or run `nodeprep forget {name}`"
        yield Finding("input-refused", reason, fix)


def check_last_run(facts: Facts) -> Iterator[Finding]:
    run = facts.latest_run()
    if run is None:
        raise Skip("nodeprep has not run on this instance")
    for step in run["steps"]:
        # Refused input changed nothing, and what still stands of it has its own check.
        if step["status"] == FAILED and not step["id"].startswith("input:"):
            problem = f"{step['id']} failed: {step['detail']}"
            yield Finding("step-failed", problem, _APPLY, aside=facts.kubelet_runs)


def check_gate(facts: Facts) -> Iterator[Finding]:
    closed = gate.read(open_records(facts.host))
    if closed and hold.is_held(facts.host.files):
        fix = f"wait: it is released when cloud-init ends, or after {hold.SECONDS} seconds"
        yield Finding("kubelet-held", closed.reason, fix)
    elif closed:
        reason = closed.reason.partition("\n")[0]
        problem = f"nodeprep's gate keeps kubelet from starting: {reason}"
        yield Finding("gate-closed", problem, "a `nodeprep apply` that succeeds opens it")


def check_disks(facts: Facts) -> Iterator[Finding]:
    from nodeprep.steps.storage.checks import problems

    host = facts.new_host()
    for problem in problems(host, open_records(host)):
        yield Finding("storage-missing", problem, "`nodeprep plan` shows what apply would do")
    for path in _DATA_DIRECTORIES:
        free = vitals.free_share(path)
        if free is not None and free < _LEAST_FREE:
            problem = f"the filesystem of {path} has {free:.0%} of its space or inodes free"
            yield Finding("disk-full", problem, "make room, or give the node a larger volume")


def check_drift(facts: Facts) -> Iterator[Finding]:
    run = facts.latest_run()
    if run is None:
        raise Skip("nodeprep has not run on this instance")
    try:
        facts.wanted()
    except NodeprepError:
        raise Skip("the input is refused") from None
    if gate.read(open_records(facts.host)):
        raise Skip("the preparation has not finished")
    plan = converge(facts.new_host(), Job("doctor"))
    steps = [step for step in plan.steps if step.status in (CHANGED, FAILED)]
    for step in steps[:_MOST_DRIFTS]:
        verb = "would fail" if step.status == FAILED else "differs from the input; apply would"
        fix = "`nodeprep plan` shows it all, and `nodeprep apply` puts it right"
        yield Finding("drift", f"{step.id} {verb}: {step.detail}", fix, aside=not _joins(step.id))


def _joins(step_id: str) -> bool:
    """Whether kubelet's way to the cluster depends on it, as it doesn't on most files."""
    return step_id.startswith(("handoff:", "nodeadm:", "proxy:", "certificate:", "trust:"))
