"""How reports and errors look: colour on a terminal only, and users' text kept as text."""

from __future__ import annotations

import json
import os
import sys
from typing import TYPE_CHECKING, Any, TextIO

from nodeprep.engine.redaction import Redactor

if TYPE_CHECKING:
    from nodeprep.engine.report import Report

_COLOURS = {"red": 31, "green": 32, "yellow": 33, "cyan": 36, "dim": 2}
_STATUS_COLOURS = {
    "unchanged": "dim",
    "changed": "yellow",
    "failed": "red",
    "skipped": "cyan",
    "unknown": "cyan",
}


def coloured(text: str, colour: str, stream: TextIO | None = None) -> str:
    if not (stream or sys.stdout).isatty() or os.environ.get("NO_COLOR"):
        return text
    return f"\033[{_COLOURS[colour]}m{text}\033[0m"


def printable(text: str) -> str:
    """Escapes control characters, which could otherwise drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def progress(text: str) -> None:
    print(f"nodeprep: {printable(text)}", file=sys.stderr, flush=True)


def error(text: str) -> None:
    print(f"{coloured('nodeprep:', 'red', sys.stderr)} {printable(text)}", file=sys.stderr)


def failure(text: str, *, as_json: bool) -> None:
    """For a command that ends without its usual result."""
    text = Redactor()(text)
    if as_json:
        show_json({"ok": False, "changed": 0, "steps": [], "error": text})
    error(text)


def show_report(report: Report, *, as_json: bool = False) -> int:
    """Prints the report, and returns the exit status that goes with it."""
    if as_json:
        show_json(report.as_json())
    else:
        print("\n".join(_report_lines(report)), flush=True)
    for step in report.with_status("failed"):
        error(f"{step.id} failed: {step.detail}")
    return 0 if report.ok else 1


def _report_lines(report: Report) -> list[str]:
    lines = []
    for step in report.steps:
        status = coloured(f"{step.status:<9}", _STATUS_COLOURS[step.status])
        detail = step.detail.splitlines()[0] if step.status == "failed" else step.detail
        lines.append(f"{status} {printable(step.id + (f'  {detail}' if detail else ''))}")
        lines += [f"    {printable(line)}" for line in step.diff.splitlines()]
    lines += [f"{coloured('notice   ', 'cyan')} {printable(text)}" for text in report.notices]
    counts = {status: len(report.with_status(status)) for status in _STATUS_COLOURS}
    summary = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    return [*lines, ("plan: " if report.planned else "") + (summary or "nothing to do")]
