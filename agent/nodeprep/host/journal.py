"""Structured journal entries, or lines for standard error where there is no way to send one."""

from __future__ import annotations

import os
from typing import Mapping

ERROR, WARNING, INFO = 3, 4, 6


class Journal:
    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled

    def send(self, message: str, priority: int, fields: Mapping[str, str]) -> None:
        if not self._enabled:
            return
        entry = {"MESSAGE": message, "PRIORITY": str(priority), "SYSLOG_IDENTIFIER": "nodeprep"}
        entry.update(fields)
        try:
            # systemd.journal wraps this call, and importing it costs a quarter of a replay.
            from systemd._journal import sendv

            sendv(*(f"{name}={value}".encode(errors="replace") for name, value in entry.items()))
        except (ImportError, OSError):
            os.write(2, f"nodeprep: {message}\n".encode(errors="replace"))
