"""One run: gather all inputs, refuse them whole or save them, and run their steps."""

from __future__ import annotations

from functools import partial
from typing import Callable, Iterable, Sequence

from nodeprep.config.errors import InputError, NodeprepError, StepError, describe
from nodeprep.engine.context import Context
from nodeprep.engine.records import Records
from nodeprep.engine.report import FAILED, SKIPPED, Report, StepResult
from nodeprep.engine.runner import run_steps
from nodeprep.engine.step import Change, Phase, Step
from nodeprep.handoff import gate, hold, hook, image, joiners, local_disks, origin
from nodeprep.handoff.slots import EARLY, SLOTS
from nodeprep.host import identity
from nodeprep.host.locks import run_lock
from nodeprep.host.machine import Host
from nodeprep.node import history, nesting, slots
from nodeprep.node.inputs import CONFIG_DIRECTORY, Wanted, as_fallback, read_standing
from nodeprep.node.saved import CALLS, Input, SavedInputs
from nodeprep.steps import registry

# Longer than a first run with packages and a copy onto new disks.
LOCK_SECONDS = 1800.0
# Commands that give new input on every pass would otherwise never let the run end.
_MOST_PASSES = 5
_LAST_GOOD = "accepted"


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


def open_records(host: Host, slot: str = "") -> Records:
    instance = identity.current_instance_id(host.files)
    # Only where cloud-init will tell the later runs the same, or they would disown each other.
    if not instance and slot == EARLY and origin.has_cloud_init(host) and host.metadata.enabled:
        instance = host.metadata.get("meta-data/instance-id") or ""
    return Records(host.files, instance or identity.last_known_instance_id(host.files))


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
        self._host = host
        self._job = job
        self._last = last
        self._records = open_records(host, job.slot)
        self.context = Context(
            host, self._records, registry.undo, slot=job.slot, show_progress=job.show_progress
        )
        self.interrupted = False
        self._queue = nesting.queue(self._records)
        self._given = [*self._queue.all(), *(job.given if first else ())]
        self._forget = job.forget if first else None
        self._saved = SavedInputs(self._records)
        self._joiner = image.joiner(host.files)
        self._can_join = host.has_systemd and self._joiner is not None
        self._gated = self._can_join and job.slot != slots.DISKS
        closed = gate.read(self._records) if self._gated else None
        self._was_closed = closed is not None
        self._refused = closed.refused if closed else {}
        self._notices: list[str] = []
        self._standing: list[Input] = []

    def run(self) -> Report:
        self._forget_input()
        try:
            wanted, steps = self._accept()
        except NodeprepError as error:
            wanted, steps = self._refuse(error)
        context, job = self.context, self._job
        for step in steps:
            self._host.systemd.expect(step.units)
        if not context.planning:
            self._commit(wanted)
        report = run_steps(
            context,
            [_Queued(self._stop_for_queue), *steps],
            selects=self._takes,
            debug=job.debug,
        )
        if not context.planning and self._gated:
            self._conclude(report)
        if report.ok and not self._last:
            self._stop_for_queue()  # an afterJoin command may have called too
        report.notices = [context.redact(each) for each in wanted.notices + self._notices]
        return report

    def _takes(self, step: Step) -> bool:
        if self._job.slot == slots.DISKS and gate.has_joined(self.context):
            # nodeadm calls on every boot, and only missing storage may hold a joined node back.
            return step.phase == Phase.STORAGE
        on_nodeadm = self._joiner == image.NODEADM
        return not self.interrupted and slots.takes(self._job.slot, step, on_nodeadm=on_nodeadm)

    def _forget_input(self) -> None:
        name = self._forget
        if name is None:
            return
        known = [*self._saved.names, *self._refused]
        matches = {
            each for each in known if each == name or name == CALLS == each.partition(":")[0]
        }
        for each in matches or {name}:
            if not self._refused.pop(each, None) or each in self._saved.names:
                self._saved.forget(each)

    def _accept(self) -> tuple[Wanted, list[Step]]:
        for given in self._given:
            self._add(given)
        return self._assemble(read_standing(self._host, self._job.slot))

    def _add(self, given: Input) -> None:
        if given.problem:
            raise given.problem
        self._refused.pop(given.name, None)
        if not given.is_call:
            self._saved.put(given)
            return
        from nodeprep.node import calls

        self._notices += calls.save(self._host, self._saved, given)
        for name in list(filter(calls.is_call_name, self._refused)):
            if calls.corrects(given.name, name):
                del self._refused[name]

    def _assemble(self, standing: list[Input]) -> tuple[Wanted, list[Step]]:
        context = self.context
        wanted = Wanted([*standing, *self._saved.all()])
        self._standing = [each for each in standing if each in wanted.speaking]
        context.request = wanted.request
        context.needs.environment.update(wanted.passed_on)
        if wanted.request:
            context.redact.add(wanted.request.secrets())
        steps = self._settle_disks(wanted.steps)
        if self._job.slot == slots.DISKS:
            return wanted, steps
        return wanted, [*steps, *joiners.steps(context, self._refused)]

    def _settle_disks(self, steps: list[Step]) -> list[Step]:
        files = self._host.files
        settled, notices = local_disks.settle(
            self.context, steps, hooked=partial(hook.is_hooked, files, local_disks.SCRIPT_PATHS)
        )
        self._notices += notices
        return list(settled)

    def _refuse(self, error: NodeprepError) -> tuple[Wanted, list[Step]]:
        """Raises the error, unless this is a joined node's boot, which the last good input gets."""
        context = self.context
        if context.planning:
            raise error
        if self._queue.names and self._is_queue_at_fault():
            self._drop_queue()
        if not self._can_join:
            raise error
        from nodeprep.node import refusal

        reason = context.redact(describe(error))
        slot = self._job.slot
        at_boot = slot in (*SLOTS, slots.DISKS) and not any(each.problem for each in self._given)
        if gate.notice_join(context) and at_boot:
            text = f"{reason}; the last good input stays in force"
            if self._gated:
                refusal.tell_console(context, text)
            self._notices.append(text)
            last_good = SavedInputs(self._records, _LAST_GOOD).all()
            return self._assemble(as_fallback(self._host, last_good, slot))
        if not self._gated:
            self._save_if_blameless()
            raise error
        report = Report(planned=False)
        report.steps.append(StepResult("input:refused", FAILED, reason))
        history.record(context, self._job.command, report)
        if gate.has_joined(context) or self._may_have_no_input(error):
            raise error
        blamed = [] if self._save_if_blameless() else [each.name for each in self._given]
        self._refused.update(dict.fromkeys(blamed, reason))
        refusal.close_gate(context, reason, self._refused)
        kind = InputError if isinstance(error, InputError) else StepError
        raise kind(f"{reason}\n{refusal.advice(blamed)}") from error

    def _may_have_no_input(self, error: NodeprepError) -> bool:
        """An early slot that can't get the user-data must not keep a stock node down."""
        unread = self._job.slot == EARLY and not isinstance(error, InputError)
        return unread and not (self._saved.names or self._host.files.names(CONFIG_DIRECTORY))

    def _is_sound(self, added: Sequence[Input] = ()) -> bool:
        """Whether the node's own inputs are accepted, with these added."""
        saved = SavedInputs(self._records)
        for each in added:
            saved.put(each)
        try:
            Wanted([*read_standing(self._host, self._job.slot), *saved.all()])
        except NodeprepError:
            return False
        return True

    def _is_queue_at_fault(self) -> bool:
        """A once-only command's call must outlast a refusal that it didn't cause."""
        return self._is_sound() and not (self._job.given and self._is_sound(self._queue.all()))

    def _save_if_blameless(self) -> bool:
        """A call that cloud-init makes only once must not be lost to a typo in another input."""
        self._saved = SavedInputs(self._records)
        if self._is_sound():
            return False
        try:
            for given in self._given:
                self._add(given)
            Wanted(self._saved.all())
        except NodeprepError:
            return False
        gate.close(self.context, gate.UNFINISHED)
        self._saved.commit()
        return True

    def _commit(self, wanted: Wanted) -> None:
        """The gate closes before the inputs are saved, so that a kill leaves it closed."""
        if not self._gated:
            self._saved.commit()
            self._drop_queue()
            return
        context = self.context
        last_good = SavedInputs(self._records, _LAST_GOOD)
        last_good.replace_all(self._standing)
        if gate.notice_join(context):
            self._refused.clear()
            gate.open(context)
        elif (
            self._was_closed
            or last_good.changed
            or self._saved.changed
            or (self._job.slot == EARLY and wanted.speaking)
        ):
            gate.close(context, gate.UNFINISHED, self._refused)
        last_good.commit()
        self._saved.commit()
        self._drop_queue()

    def _drop_queue(self) -> None:
        if self._queue.names:
            self._queue.replace_all([])
            self._queue.commit()

    def _stop_for_queue(self) -> None:
        self._queue = nesting.queue(self._records)
        if self.context.planning or not self._queue.names:
            return
        applied = [(each.name, each.files) for each in [*self._saved.all(), *self._given]]
        if all((each.name, each.files) in applied for each in self._queue.all()):
            self._drop_queue()
        elif self._last:
            raise StepError(
                f"commands still call nodeprep with new input after {_MOST_PASSES} passes; "
                "give each such command a `creates` or `once`"
            )
        else:
            self.interrupted = True

    def _conclude(self, report: Report) -> None:
        context = self.context
        failures = report.with_status(FAILED)
        if not failures:
            waits = self._job.slot == EARLY and self._joiner == image.SCRIPT
            if waits and gate.read(self._records):
                hold.limit_wait_for_late_slot(context)
            return
        from nodeprep.node import refusal

        reason = f"{failures[0].id} failed: {failures[0].detail}"
        if gate.has_joined(context):
            if self._job.slot in SLOTS:
                refusal.tell_console(context, reason)
            return
        hold.end(context)
        if self._refused and failures[0].id == joiners.REQUEST_STEP:
            reason = next(iter(self._refused.values()))
        refusal.close_gate(context, reason)
        self._notices.append("kubelet will not start until a run succeeds: `nodeprep apply`")


class _Queued(Step):
    phase = Phase.RESTARTS - 1
    quiet = True

    def __init__(self, look: Callable[[], None]) -> None:
        super().__init__("nested:calls")
        self._look = look

    def observe(self, context: Context) -> Iterable[Change]:
        self._look()
        return ()
