"""What refused input and failed runs do to a node that hasn't joined, and how the node says so."""

from __future__ import annotations

from typing import Sequence

from nodeprep.engine.context import Context
from nodeprep.handoff import gate
from nodeprep.host import console, journal
from nodeprep.host.locks import RUN_DIRECTORY

_LAST_CONSOLE_LINE = f"{RUN_DIRECTORY}/console"


def close_gate(context: Context, reason: str, refused: dict[str, str] | None = None) -> None:
    shown = context.redact(reason)
    gate.close(context, shown, refused)
    tell_console(context, f"this node will not join: {shown}")


def tell_console(context: Context, text: str) -> None:
    """One line for one failure, however many calls and slots of this boot meet it."""
    line = f"nodeprep: {context.redact(text)}"
    files = context.host.files
    if files.read_text(_LAST_CONSOLE_LINE) != line:
        console.write_line(line)
        context.log(text, journal.ERROR)
        files.write(_LAST_CONSOLE_LINE, line, 0o600)


def advice(names: Sequence[str]) -> str:
    forget = "".join(f", or `nodeprep forget {name}` is run" for name in names)
    return f"kubelet will not start until this is corrected{forget}"
