"""Runs steps in the order of their phases: observe, then perform or only describe."""

from __future__ import annotations

import time
from itertools import chain
from typing import Callable, Sequence

from nodeprep.config.errors import NodeprepError, describe
from nodeprep.engine.context import Context
from nodeprep.engine.report import CHANGED, FAILED, SKIPPED, UNCHANGED, UNKNOWN, Report, StepResult
from nodeprep.engine.restarts import RestartStep
from nodeprep.engine.step import Change, Skipped, Step, Unknown
from nodeprep.host import journal


def run_steps(
    context: Context,
    steps: Sequence[Step],
    *,
    selects: Callable[[Step], bool] = lambda _: True,
    debug: bool = False,
) -> Report:
    """`steps` are all that the inputs ask for; a boot slot `selects` those that it runs."""
    ordered = [*context.owned.removals(steps), *steps, RestartStep()]
    ordered.sort(key=lambda step: step.phase)
    for step in steps:
        context.redact.add(step.secrets)
        context.host.systemd.expect(step.units)
    report = Report(planned=context.planning)
    for step in filter(selects, ordered):
        result = _run_step(context, step, debug)
        if result.status == FAILED:
            context.failed.append(step.id)
        elif result.status in (CHANGED, UNKNOWN):
            context.changed.append(step.id)
        if not step.quiet or (result.detail and result.status != SKIPPED):
            report.steps.append(result)
            _log(context, result)
    context.step_id = ""
    if report.ok:
        context.ledger.close()
    return report


def _run_step(context: Context, step: Step, debug: bool) -> StepResult:
    context.step_id = step.id
    if context.failed and not step.survives_failure:
        return StepResult(step.id, SKIPPED, f"not run, because {context.failed[0]} failed")
    if step.needs_running_system and not context.host.live:
        return StepResult(step.id, SKIPPED, "needs a running system")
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
    except Skipped as skipped:
        status, reason = CHANGED if made else SKIPPED, str(skipped)
    except Unknown as unknown:
        status, reason = CHANGED if made else UNKNOWN, str(unknown)
    except Exception as error:
        if debug and not isinstance(error, NodeprepError):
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
