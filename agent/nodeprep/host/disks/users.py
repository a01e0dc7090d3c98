"""Who is using a directory or a device, from one pass over /proc."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Sequence

from nodeprep.host.disks.devices import attribute


class Process:
    """`paths` are those of the paths asked about at or under which it has something open."""

    def __init__(self, pid: int, command: str, cgroups: str, paths: Sequence[str]) -> None:
        self.pid = pid
        self.command = command
        self.paths = paths
        self.in_pod = _is_container(command, cgroups)
        self.service = _service(cgroups)

    def __str__(self) -> str:
        return f"{self.command} (process {self.pid})"


def scan(paths: Sequence[str]) -> list[Process]:
    """The processes that use one of the paths or belong to a pod."""
    prefixes = tuple(f"{path}/" for path in paths)
    found = []
    for pid in _user_processes():
        cgroups = attribute(f"/proc/{pid}/cgroup")
        used = [each for each in _open_paths(pid) if each.startswith(prefixes)]
        command = attribute(f"/proc/{pid}/comm")
        if used or _is_container(command, cgroups):
            own = [path for path in paths if any(each.startswith(f"{path}/") for each in used)]
            found.append(Process(pid, command, cgroups, own))
    return found


def own_service() -> str:
    return _service(attribute("/proc/self/cgroup"))


def _is_container(command: str, cgroups: str) -> bool:
    return "kubepods" in cgroups or command.startswith("containerd-shim")


def _user_processes() -> list[int]:
    # Kernel threads are most of a large machine's processes, and all are children of one.
    is_kernel = attribute("/proc/2/comm") == "kthreadd"
    passed_over = attribute("/proc/2/task/2/children").split() if is_kernel else []
    pids = set(filter(str.isdigit, os.listdir("/proc"))) - {*passed_over, str(os.getpid())}
    return sorted(map(int, pids))


def _open_paths(pid: int) -> list[str]:
    """Each ends in a slash. A container's paths mean something else, and are left out."""
    paths = []
    with suppress(OSError):
        if not os.path.samefile(f"/proc/{pid}/root", "/"):
            return []
        for link in ["cwd", "exe", *(f"fd/{each}" for each in os.listdir(f"/proc/{pid}/fd"))]:
            try:
                paths.append(os.readlink(f"/proc/{pid}/{link}") + "/")
            except OSError:
                continue
    return paths


def _service(cgroups: str) -> str:
    for line in cgroups.splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "name=systemd") and path.startswith("/system.slice/"):
            return next((part for part in path.split("/") if part.endswith(".service")), "")
    return ""
