"""The last runs, for `status`."""

from __future__ import annotations

import time

from nodeprep.engine.context import Context
from nodeprep.engine.report import Report

_RECORD = "history"
_KEPT_RUNS = 10


def record(context: Context, command: str, report: Report) -> None:
    run = {"command": command, "ended": time.time(), "boot": context.boot, **report.as_json()}
    runs = [*(context.records.load(_RECORD) or []), run]
    context.records.save(_RECORD, runs[-_KEPT_RUNS:])
