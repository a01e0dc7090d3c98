"""What refused input and failed runs do to a node, and how the node says so.

Before the first join they close the gate. After it, a boot goes on with the last good input.
"""

from __future__ import annotations

from typing import Sequence

from nodeprep.config.errors import InputError, NodeprepError, StepError, describe
from nodeprep.engine.context import Context
from nodeprep.engine.report import FAILED, Report, StepResult
from nodeprep.engine.step import Step
from nodeprep.handoff import gate, hold, joiners
from nodeprep.handoff.slots import EARLY, SLOTS
from nodeprep.host import console, journal
from nodeprep.host.locks import RUN_DIRECTORY
from nodeprep.node import history
from nodeprep.node.inputs import CONFIG_DIRECTORY, Wanted, as_fallback, read_standing
from nodeprep.node.intake import Intake
from nodeprep.node.saved import Input, SavedInputs
from nodeprep.node.slots import DISKS

_LAST_CONSOLE_LINE = f"{RUN_DIRECTORY}/console"


def refuse(
    intake: Intake, error: NodeprepError, command: str, *, has_input: bool
) -> tuple[Wanted, list[Step]]:
    """Raises the error, unless this is a joined node's boot, which the last good input gets.

    `has_input` says whether the command itself was given input, which may be the one at fault.
    """
    context = intake.context
    if context.planning:
        raise error
    if intake.queue.names and _is_queue_at_fault(intake, has_input):
        intake.drop_queue()
    if not intake.can_join:
        raise error
    reason = context.redact(describe(error))
    at_boot = context.slot in (*SLOTS, DISKS) and not any(each.problem for each in intake.given)
    if gate.notice_join(context) and at_boot:
        return _fall_back(intake, reason)
    if not intake.gated:
        _save_if_blameless(intake)
        raise error
    report = Report(planned=False)
    report.steps.append(StepResult("input:refused", FAILED, reason))
    history.record(context, command, report)
    if gate.has_joined(context) or _may_have_no_input(intake, error):
        raise error
    blamed = [] if _save_if_blameless(intake) else [each.name for each in intake.given]
    intake.refused.update(dict.fromkeys(blamed, reason))
    _close_gate(context, reason, intake.refused)
    kind = InputError if isinstance(error, InputError) else StepError
    forget = "".join(f", or `nodeprep forget {name}` is run" for name in blamed)
    raise kind(f"{reason}\nkubelet will not start until this is corrected{forget}") from error


def after_failure(intake: Intake, failure: StepResult) -> None:
    context = intake.context
    reason = f"{failure.id} failed: {failure.detail}"
    if gate.has_joined(context):
        if context.slot in SLOTS:
            _tell_console(context, reason)
        return
    hold.end(context)
    if intake.refused and failure.id == joiners.REQUEST_STEP:
        reason = next(iter(intake.refused.values()))
    _close_gate(context, reason)
    intake.notices.append("kubelet will not start until a run succeeds: `nodeprep apply`")


def _fall_back(intake: Intake, reason: str) -> tuple[Wanted, list[Step]]:
    context = intake.context
    text = f"{reason}; the last good input stays in force"
    if intake.gated:
        _tell_console(context, text)
    intake.notices.append(text)
    return intake.assemble(as_fallback(context.host, intake.last_good().all(), context.slot))


def _may_have_no_input(intake: Intake, error: NodeprepError) -> bool:
    """An early slot that can't get the user-data must not keep a stock node down."""
    context = intake.context
    unread = context.slot == EARLY and not isinstance(error, InputError)
    return unread and not (intake.saved.names or context.host.files.names(CONFIG_DIRECTORY))


def _is_sound(context: Context, added: Sequence[Input] = ()) -> bool:
    """Whether the node's own inputs are accepted, with these added."""
    saved = SavedInputs(context.records)
    for each in added:
        saved.put(each)
    try:
        Wanted([*read_standing(context.host, context.slot), *saved.all()])
    except NodeprepError:
        return False
    return True


def _is_queue_at_fault(intake: Intake, has_input: bool) -> bool:
    """A once-only command's call must outlast a refusal that it didn't cause."""
    context = intake.context
    return _is_sound(context) and not (has_input and _is_sound(context, intake.queue.all()))


def _save_if_blameless(intake: Intake) -> bool:
    """A call that cloud-init makes only once must not be lost to a typo in another input."""
    intake.saved = SavedInputs(intake.context.records)
    if _is_sound(intake.context):
        return False
    try:
        intake.add_given()
        Wanted(intake.saved.all())
    except NodeprepError:
        return False
    gate.close(intake.context, gate.UNFINISHED)
    intake.saved.commit()
    return True


def _close_gate(context: Context, reason: str, refused: dict[str, str] | None = None) -> None:
    shown = context.redact(reason)
    gate.close(context, shown, refused)
    _tell_console(context, f"this node will not join: {shown}")


def _tell_console(context: Context, text: str) -> None:
    """One line for one failure, however many calls and slots of this boot meet it."""
    line = f"nodeprep: {context.redact(text)}"
    files = context.host.files
    if files.read_text(_LAST_CONSOLE_LINE) != line:
        console.write_line(line)
        context.log(text, journal.ERROR)
        files.write(_LAST_CONSOLE_LINE, line, 0o600)
