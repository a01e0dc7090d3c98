"""Runs steps in the order of their phases: observe, then perform or only describe."""

from __future__ import annotations

import time
from collections import deque
from itertools import chain
from typing import Callable, Sequence

from nodeprep.config.errors import NodeprepError, describe
from nodeprep.engine.context import Context
from nodeprep.engine.ordering import arrange
from nodeprep.engine.report import CHANGED, FAILED, SKIPPED, UNCHANGED, UNKNOWN, Report, StepResult
from nodeprep.engine.restarts import RestartStep
from nodeprep.engine.step import Change, Missing, Phase, Skipped, Step, Unknown
from nodeprep.host import journal

# Their changes may bring any file, user or unit, so a plan can't rehearse them.
_UNFORESEEABLE = (Phase.PACKAGES, Phase.BEFORE_STORAGE, Phase.STORAGE)


def run_steps(
    context: Context,
    steps: Sequence[Step],
    *,
    selects: Callable[[Step], bool] = lambda _: True,
    debug: bool = False,
) -> Report:
    """`steps` are all that the inputs ask for; a boot slot `selects` those that it runs."""
    everything = [*context.owned.removals(steps), *steps, RestartStep()]
    ordered, mounted_by = arrange(everything, context.host.files)
    for step in steps:
        context.redact.add(step.secrets)
        context.host.systemd.expect(step.units)
    report = Report(planned=context.planning)
    queue = deque(ordered)
    # What lacks a user or a file gets a second turn after the commands that may make it.
    may_wait = any(step.phase == Phase.BEFORE_STORAGE for step in ordered)
    waiting: list[Step] = []
    while queue:
        if may_wait and queue[0].phase > Phase.BEFORE_STORAGE:
            queue.extendleft(reversed(waiting))
            may_wait = False
        step = queue.popleft()
        if not selects(step):
            continue
        try:
            waits = may_wait and step.phase == Phase.PATHS
            result = _run_step(context, step, mounted_by.get(step.id, []), debug, waits)
        except Missing:
            waiting.append(step)
            continue
        if result.status == FAILED:
            context.failed.append(step.id)
        elif result.status in (CHANGED, UNKNOWN):
            context.changed.append(step.id)
            if context.planning and step.phase in _UNFORESEEABLE:
                context.unforeseeable.append(step.id)
        if not step.quiet or (result.detail and result.status != SKIPPED):
            report.steps.append(result)
            _log(context, result)
    context.step_id = ""
    if report.ok and not context.planning:
        _tidy(context, report)
    return report


def _tidy(context: Context, report: Report) -> None:
    try:
        context.ledger.close()
        context.owned.sweep()
    except OSError as error:
        report.steps.append(StepResult("records:ledger", FAILED, describe(error)))
        _log(context, report.steps[-1])


def _run_step(
    context: Context, step: Step, mounted_by: list[str], debug: bool, may_wait: bool
) -> StepResult:
    context.step_id = step.id
    if context.failed and not step.survives_failure:
        return StepResult(step.id, SKIPPED, f"not run, because {context.failed[0]} failed")
    if step.needs_running_system and not context.host.live:
        return StepResult(step.id, SKIPPED, "needs a running system")
    for storage in mounted_by:
        if storage in context.unforeseeable:
            return StepResult(step.id, UNKNOWN, f"lies on {storage}, which is not ready yet")
    started = time.monotonic()
    context.notes = []
    context.owned.begin(step.id)
    made: list[Change] = []
    status, reason = UNCHANGED, ""
    try:
        for change in chain(step.observe(context), context.owned.release_unheld(context)):
            _make(context, change)
            made.append(change)
            status = CHANGED
            if step.phase == Phase.HANDOFF and not context.planning:
                context.joiner_edits.record()
    except Skipped as skipped:
        status, reason = CHANGED if made else SKIPPED, str(skipped)
    except Unknown as unknown:
        status, reason = CHANGED if made else UNKNOWN, str(unknown)
    except Exception as error:
        waits = may_wait and isinstance(error, Missing) and not made
        if waits or (debug and not isinstance(error, NodeprepError)):
            raise
        status, reason = FAILED, describe(error)
    said = [*map(_title, made), *context.notes]
    said = [reason, *said] if status == FAILED else [*said, reason]
    return StepResult(
        step.id,
        status,
        context.redact("; ".join(filter(None, said))),
        time.monotonic() - started,
        context.redact("".join(change.diff for change in made)),
    )


def _make(context: Context, change: Change) -> None:
    if change.claim:
        context.owned.record(*change.claim)
    context.restarts.owe(change.restarts, reload=change.reload)
    if not context.planning:
        change.perform()
    elif change.rehearse:
        context.host.mutations.rehearsing = True
        try:
            change.rehearse()
        finally:
            context.host.mutations.rehearsing = False


def _title(change: Change) -> str:
    return f"DESTRUCTIVE: {change.description}" if change.destructive else change.description


def _log(context: Context, result: StepResult) -> None:
    if result.status != UNCHANGED:
        context.log(
            f"{result.id} {result.status}: {result.detail}",
            journal.ERROR if result.status == FAILED else journal.INFO,
            NODEPREP_STATUS=result.status,
            NODEPREP_SECONDS=f"{result.seconds:.3f}",
        )
