"""Read-only looks at the running system, for `doctor`."""

from __future__ import annotations

import os

from nodeprep.host.machine import Host


def free_share(path: str) -> float | None:
    """The smaller of the free shares of space and of inodes; None where there is no such path."""
    try:
        usage = os.statvfs(path)
    except OSError:
        return None
    pairs = ((usage.f_bavail, usage.f_blocks), (usage.f_favail, usage.f_files))
    return min((free / total for free, total in pairs if total), default=None)


def process_words(host: Host, pid: str, name: str) -> list[str]:
    """A process's `cmdline` or `environ`; nothing once it has ended."""
    try:
        return (host.files.read_text(f"/proc/{pid}/{name}") or "").split("\0")[:-1]
    except OSError:
        return []


def journal(host: Host, match: str, count: int, seconds: float, form: str = "cat") -> list[str]:
    """This boot's last entries. `match` is an option such as --unit=kubelet.service."""
    argv = ["journalctl", "--boot", "--quiet", "--no-pager", f"--output={form}", f"--lines={count}"]
    return host.processes.query([*argv, match], check=False, seconds=seconds).stdout.splitlines()
