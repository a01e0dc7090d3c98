"""The last runs, for `status`, `doctor` and the metrics.

Each run is a record of its own, so that a replay reads none of them and a damaged one stops
nothing. Each outcome has its own allowance, so that scheduled replays can't push out the run that
changed something or failed.
"""

from __future__ import annotations

import time
from typing import Any, Dict, Iterator

from nodeprep.config.errors import NodeprepError, describe
from nodeprep.engine.context import Context
from nodeprep.engine.records import DIRECTORY, Records
from nodeprep.engine.report import CHANGED, FAILED, UNCHANGED, Report
from nodeprep.handoff.slots import EARLY
from nodeprep.node import metrics
from nodeprep.node.slots import DISKS

Run = Dict[str, Any]

KEPT_OF_EACH_OUTCOME = 10
_FOLDER = "history"
_OUTCOMES = (CHANGED, FAILED, UNCHANGED)


def record(context: Context, command: str, report: Report) -> None:
    """A full or read-only disk costs the entry, not the run."""
    run = _describe(context, command, report)
    try:
        _save(context.records, run)
        if metrics.paths(context.host.files) and speaks_for_node(run):
            metrics.write(context.records, run, last_success(context.records))
    except (OSError, NodeprepError) as error:
        report.notices.append(f"this run's history or metrics were not saved: {describe(error)}")


def runs(records: Records, outcomes: tuple[str, ...] = _OUTCOMES) -> Iterator[Run]:
    """This instance's readable runs, the newest first."""
    for number, outcome in reversed(_entries(records)):
        try:
            run = records.load(_name(number, outcome)) if outcome in outcomes else None
        except NodeprepError:
            continue
        if run:
            yield run


def speaks_for_node(run: Run) -> bool:
    """A slot that runs only some steps can show that something is wrong, not that all is well."""
    return not run["ok"] or run["slot"] not in (EARLY, DISKS)


def latest(records: Records) -> Run | None:
    return next(filter(speaks_for_node, runs(records)), None)


def last_success(records: Records) -> Run | None:
    return next(filter(speaks_for_node, runs(records, (CHANGED, UNCHANGED))), None)


def _describe(context: Context, command: str, report: Report) -> Run:
    # Without diffs: they hold files' content.
    steps = [{k: v for k, v in step.as_json().items() if k != "diff"} for step in report.steps]
    winners = context.request.winners.values() if context.request else ()
    redact = context.redact
    return {
        "command": command,
        "slot": context.slot,
        "boot": context.boot,
        "ended": round(time.time(), 3),
        "seconds": round(sum(step.seconds for step in report.steps), 4),
        "ok": report.ok,
        "changed": report.changed,
        "steps": steps,
        "notices": list(report.notices),
        "settings": [
            {
                "setting": winner.setting,
                "value": redact(winner.value),
                "source": winner.source,
                "overrides": [
                    {"value": redact(value), "source": source}
                    for value, source in winner.overridden
                ],
            }
            for winner in winners
        ],
    }


def _save(records: Records, run: Run) -> None:
    outcome = FAILED if not run["ok"] else CHANGED if run["changed"] else UNCHANGED
    entries = _entries(records)
    records.files.make_directory(DIRECTORY, 0o700)
    records.save(_name(entries[-1][0] + 1 if entries else 1, outcome), run)
    alike = [number for number, each in entries if each == outcome]
    for number in alike[: 1 - KEPT_OF_EACH_OUTCOME]:
        records.remove(_name(number, outcome))


def _name(number: int, outcome: str) -> str:
    return f"{_FOLDER}/{number}-{outcome}"


def _entries(records: Records) -> list[tuple[int, str]]:
    """Numbered, since a booting node's clock may step."""
    names = records.files.names(f"{DIRECTORY}/{_FOLDER}")
    pairs = (name[: -len(".json")].partition("-")[::2] for name in names if name.endswith(".json"))
    return sorted(
        (int(n), outcome) for n, outcome in pairs if n.isdecimal() and outcome in _OUTCOMES
    )
