"""One run: under the lock, passes over all inputs until no command has queued a new one."""

from __future__ import annotations

from typing import Callable, Iterable, Sequence

from nodeprep.config.errors import InputError, NodeprepError, StepError
from nodeprep.engine.context import Context
from nodeprep.engine.report import FAILED, SKIPPED, Report, StepResult
from nodeprep.engine.runner import run_steps
from nodeprep.engine.step import Change, Phase, Step
from nodeprep.handoff import gate, hold, image
from nodeprep.handoff.slots import EARLY
from nodeprep.host.locks import run_lock
from nodeprep.host.machine import Host
from nodeprep.node import history, nesting, slots
from nodeprep.node.inputs import Wanted
from nodeprep.node.intake import Intake
from nodeprep.node.saved import Input, open_records
from nodeprep.steps import registry

# Longer than a first run with packages and a copy onto new disks.
LOCK_SECONDS = 1800.0
# Commands that give new input on every pass would otherwise never let the run end.
_MOST_PASSES = 5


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
        return _Pass(host, job).run()
    if nesting.is_nested(host):
        return _leave_to_parent(host, job)
    with run_lock(host.files, job.lock_seconds, job.show_progress):
        return _run_passes(host, job)


def _leave_to_parent(host: Host, job: Job) -> Report:
    if job.forget is not None:
        raise InputError("forget can't be called from inside a nodeprep run; call it afterwards")
    Wanted(job.given)
    nesting.enqueue(open_records(host), job.given)
    report = Report(planned=False)
    detail = "called from inside a nodeprep run, which applies it after its own commands"
    report.steps.append(StepResult(f"nested:{job.command}", SKIPPED, detail))
    return report


def _run_passes(host: Host, job: Job) -> Report:
    earlier: dict[str, StepResult] = {}
    for number in range(1, _MOST_PASSES + 1):
        each = _Pass(host, job, first=number == 1, last=number == _MOST_PASSES)
        report = each.run()
        if not each.interrupted:
            break
        earlier.update((step.id, step) for step in report.with_status("changed"))
    report.steps = [
        earlier.get(step.id, step) if step.status == "unchanged" else step for step in report.steps
    ]
    history.record(each.context, job.command, report)
    return report


class _Pass:
    """One pass over all inputs. It stops before the hand-off if a command has queued new input."""

    def __init__(self, host: Host, job: Job, *, first: bool = True, last: bool = True) -> None:
        self._job = job
        self._last = last
        records = open_records(host, job.slot)
        self.context = Context(
            host, records, registry.undo, slot=job.slot, show_progress=job.show_progress
        )
        self.interrupted = False
        self._intake = Intake(self.context, job.given if first else ())
        self._forget = job.forget if first else None

    def run(self) -> Report:
        context, intake, job = self.context, self._intake, self._job
        if self._forget is not None:
            intake.forget(self._forget)
        try:
            wanted, steps = intake.accept()
        except NodeprepError as error:
            from nodeprep.node import refusal

            wanted, steps = refusal.refuse(intake, error, job.command, has_input=bool(job.given))
        for step in steps:
            context.host.systemd.expect(step.units)
        if not context.planning:
            intake.commit(wanted)
        report = run_steps(
            context, [_Queued(self._stop_for_queue), *steps], selects=self._takes, debug=job.debug
        )
        if not context.planning and intake.gated:
            self._conclude(report)
        if report.ok and not self._last:
            self._stop_for_queue()  # an afterJoin command may have called too
        report.notices = [context.redact(each) for each in wanted.notices + intake.notices]
        return report

    def _takes(self, step: Step) -> bool:
        if self._job.slot == slots.DISKS and gate.has_joined(self.context):
            # nodeadm calls on every boot, and only missing storage may hold a joined node back.
            return step.phase == Phase.STORAGE
        on_nodeadm = self._intake.joiner == image.NODEADM
        return not self.interrupted and slots.takes(self._job.slot, step, on_nodeadm=on_nodeadm)

    def _stop_for_queue(self) -> None:
        if not self._intake.has_new_queued():
            return
        if self._last:
            raise StepError(
                f"commands still call nodeprep with new input after {_MOST_PASSES} passes; "
                "give each such command a `creates` or `once`"
            )
        self.interrupted = True

    def _conclude(self, report: Report) -> None:
        failures = report.with_status(FAILED)
        if failures:
            from nodeprep.node import refusal

            refusal.after_failure(self._intake, failures[0])
            return
        waits = self._job.slot == EARLY and self._intake.joiner == image.SCRIPT
        if waits and gate.read(self.context.records):
            hold.limit_wait_for_late_slot(self.context)


class _Queued(Step):
    phase = Phase.RESTARTS - 1
    quiet = True

    def __init__(self, look: Callable[[], None]) -> None:
        super().__init__("nested:calls")
        self._look = look

    def observe(self, context: Context) -> Iterable[Change]:
        self._look()
        return ()
