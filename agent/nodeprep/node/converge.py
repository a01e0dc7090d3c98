"""One run: gather all inputs, refuse them whole or save them, and run their steps."""

from __future__ import annotations

from typing import Callable, Sequence

from nodeprep.config.errors import InputError
from nodeprep.engine.context import Context
from nodeprep.engine.records import Records
from nodeprep.engine.report import Report
from nodeprep.engine.runner import run_steps
from nodeprep.host import identity
from nodeprep.host.locks import run_lock
from nodeprep.host.machine import Host
from nodeprep.node import history, inputs
from nodeprep.node.saved import Input, SavedInputs
from nodeprep.steps import registry
from nodeprep.steps.assembly import assemble

# Longer than a first run with packages and a copy onto new disks.
LOCK_SECONDS = 1800.0


class Job:
    """What a caller asks for, beyond the inputs that the node already has."""

    def __init__(
        self,
        command: str,
        *,
        given: Sequence[Input] = (),
        forget: str | None = None,
        slot: str = "",
        lock_seconds: float = LOCK_SECONDS,
        debug: bool = False,
        show_progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.command = command
        self.given = given
        self.forget = forget
        self.slot = slot
        self.lock_seconds = lock_seconds
        self.debug = debug
        self.show_progress = show_progress


def converge(host: Host, job: Job) -> Report:
    """Applies, or on a read-only host plans. Refused input raises InputError."""
    if host.live and not host.privileged:
        raise InputError(f"{job.command} needs root; use sudo, or try it with --root DIR")
    if not host.mutations.allowed:
        return _run(host, job)
    with run_lock(host.files, job.lock_seconds, job.show_progress):
        return _run(host, job)


def open_records(host: Host, slot: str = "") -> Records:
    instance = identity.current_instance_id(host.files)
    if not instance and slot == "early" and host.metadata.enabled:
        instance = host.metadata.get("meta-data/instance-id") or ""
    return Records(host.files, instance or identity.last_known_instance_id(host.files))


def _run(host: Host, job: Job) -> Report:
    records = open_records(host, job.slot)
    context = Context(host, records, registry.undo, slot=job.slot, show_progress=job.show_progress)
    saved = SavedInputs(records)
    for given in job.given:
        saved.put(given)
    if job.forget is not None:
        saved.forget(job.forget)
    documents, notices = inputs.gather(host, saved.all(), job.slot)
    steps, overrides = assemble(each.root for each in documents if each.kind == "NodePrep")
    if not context.planning:
        saved.commit()
    report = run_steps(context, steps, debug=job.debug)
    report.notices = [context.redact(notice) for notice in notices + overrides]
    if not context.planning:
        history.record(context, job.command, report)
    return report
