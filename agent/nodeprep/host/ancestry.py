"""The processes that this one descends from, and when a process started."""

from __future__ import annotations

import os
import time
from typing import Iterator

_PARENT_FIELD, _START_FIELD = 1, 19  # of /proc/PID/stat, counted after the command's name


def ancestors() -> Iterator[int]:
    """The parent first. Process 1 is left out."""
    pid = os.getppid()
    while pid > 1:
        yield pid
        fields = _status_fields(pid)
        pid = int(fields[_PARENT_FIELD]) if fields else 0


def command_line(pid: int) -> list[str]:
    """Empty when the process has ended."""
    return os.fsdecode(_read(f"/proc/{pid}/cmdline")).split("\0")[:-1]


def started_at(pid: int) -> float | None:
    """In seconds of the clock that dates files; None when the process has ended."""
    fields = _status_fields(pid)
    if not fields:
        return None
    since_boot = int(fields[_START_FIELD]) / os.sysconf("SC_CLK_TCK")
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + since_boot


def has_open(pid: int, path: str) -> bool:
    directory = f"/proc/{pid}/fd"
    try:
        names = os.listdir(directory)
    except OSError:
        return False
    return any(_target(f"{directory}/{name}") == path for name in names)


def _target(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""


def _status_fields(pid: int) -> list[bytes]:
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
