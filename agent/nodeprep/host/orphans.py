"""A program that a killed run left running must end before the next run looks at the machine.

Each program that changes the machine names itself in the lock file before it starts. Until then
it shares the run's lock, so there is no moment at which it is both unlocked and unnamed.
"""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from typing import Callable

from nodeprep.config.errors import StepError

_POLL_SECONDS = 0.02
_GRACE_SECONDS = 3.0


def name_self(lock: int, deadline: float) -> None:
    """Called between fork and exec, so it takes no lock that another thread could hold."""
    with suppress(OSError):  # a full /run must not stop the program
        os.write(lock, f"{os.getpid()} {_start_time(os.getpid())} {deadline}\n".encode())


def outwait(lock: int, give_up: float, waiting: Callable[[str], None]) -> None:
    """Waits for each named program until its own time limit, then ends its process group."""
    for line in os.pread(lock, os.fstat(lock).st_size, 0).decode(errors="replace").splitlines():
        with suppress(ValueError):
            pid, started, deadline = line.split()
            _outwait(int(pid), started, float(deadline), give_up, waiting)


def _outwait(
    pid: int, started: str, deadline: float, give_up: float, waiting: Callable[[str], None]
) -> None:
    # That program may itself have called nodeprep.
    if pid == os.getsid(0):
        return

    def ends_by(moment: float) -> bool:
        while _start_time(pid) == started:
            if time.monotonic() > moment:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    if not ends_by(0):
        waiting(f"waiting for process {pid}, which an interrupted run left behind")
        if not ends_by(min(deadline, give_up)) and deadline <= give_up:
            for each in (signal.SIGTERM, signal.SIGKILL):
                with suppress(ProcessLookupError):
                    os.killpg(pid, each)
                ends_by(time.monotonic() + _GRACE_SECONDS)
        if not ends_by(0):
            raise StepError(
                f"process {pid}, which an interrupted run left behind, is still at work; "
                "let it end, then run this again"
            )


def _start_time(pid: int) -> str | None:
    """Tells a process from a later one with its number. None when it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as status:
            fields = status.read().rpartition(b")")[2].decode().split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if not fields or fields[0] in "ZX" else fields[19]
