"""Structured journal entries: through systemd-python, or else by the journal's own protocol.

Without systemd-python, and where no journal listens, each message goes to standard error too.
"""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from typing import Mapping

ERROR, WARNING, INFO = 3, 4, 6
SOCKET = "/run/systemd/journal/socket"
# An entry must fit into one datagram.
_LONGEST_VALUE = 48 * 1024
_SEND_SECONDS = 5.0


class Journal:
    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled

    def send(self, message: str, priority: int, fields: Mapping[str, str]) -> None:
        if not self._enabled:
            return
        entry = {"MESSAGE": message, "PRIORITY": str(priority), "SYSLOG_IDENTIFIER": "nodeprep"}
        encoded = {
            name.encode(): value.encode(errors="replace")[:_LONGEST_VALUE]
            for name, value in {**entry, **fields}.items()
        }
        if _send_by_module(encoded) or (_send_by_socket(encoded) and _stderr_is_journal()):
            return
        shown = "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in message)
        with suppress(OSError):
            os.write(2, f"nodeprep: {shown}\n".encode(errors="replace"))


def _send_by_module(entry: Mapping[bytes, bytes]) -> bool:
    try:
        # systemd.journal wraps this call, and importing it costs a quarter of a replay.
        from systemd._journal import sendv

        sendv(*(name + b"=" + value for name, value in entry.items()))
    except (ImportError, OSError):
        return False
    return os.path.exists(SOCKET)  # the library takes a missing journal for success


def _send_by_socket(entry: Mapping[bytes, bytes]) -> bool:
    import socket

    # In this form a value has a length, so a newline in it can't start another field.
    datagram = b"".join(
        name + b"\n" + len(value).to_bytes(8, "little") + value + b"\n"
        for name, value in entry.items()
    )
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal:
            journal.settimeout(_SEND_SECONDS)
            journal.sendto(datagram, SOCKET)
    except OSError:
        return False
    return True


def _stderr_is_journal() -> bool:
    """systemd 219 doesn't set JOURNAL_STREAM, so the socket itself is asked."""
    import socket

    with suppress(OSError):
        if stat.S_ISSOCK(os.fstat(2).st_mode):
            with socket.socket(fileno=os.dup(2)) as stream:
                return str(stream.getpeername()).startswith(os.path.dirname(SOCKET))
    return False
