"""The system console, which `aws ec2 get-console-output` shows for a node that nobody can reach."""

from __future__ import annotations

import os
from contextlib import suppress

_LONGEST_LINE = 600


def write_line(text: str) -> None:
    """Never blocks or fails: a machine need not have a console."""
    words = "".join(c if c.isprintable() else " " for c in text).split()
    line = " ".join(words)[:_LONGEST_LINE] + "\n"
    with suppress(OSError):
        descriptor = os.open(
            "/dev/console", os.O_WRONLY | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK
        )
        try:
            os.write(descriptor, line.encode(errors="replace"))
        finally:
            os.close(descriptor)
