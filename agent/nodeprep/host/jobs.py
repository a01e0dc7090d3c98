"""Which of systemd's jobs to wait for, and which would be waiting for nodeprep itself."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Iterable

if TYPE_CHECKING:
    from nodeprep.host.systemd import Systemd

# These run users' scripts, so they may be waiting for this run or for its lock.
_CLOUD_INIT = ("cloud-init.service", "cloud-init-network.service", "cloud-final.service")
_PULLS_IN = ("Wants", "Requires", "BindsTo")
# The units that stop and restart with a unit.
DEPENDENTS = ("RequiredBy", "BoundBy", "ConsistsOf")
_POLL_SECONDS = 0.05


def own_unit() -> str:
    """The service that this process belongs to, if any."""
    with open("/proc/self/cgroup") as groups:
        for line in groups:
            _, controllers, path = line.strip().split(":", 2)
            services = [name for name in path.split("/") if name.endswith(".service")]
            if controllers in ("", "name=systemd") and services:
                return services[-1]
    return ""


def would_deadlock(systemd: Systemd, names: Iterable[str]) -> bool:
    """Follows After= through every unit that has a job, or that the start would give one."""
    pending = systemd.units_with_jobs()
    waiting = _callers(pending)
    reached, frontier = set(names), sorted(names)
    pulled_in: set[str] = set()
    earlier: set[str] = set()
    while waiting and frontier:
        units = systemd.show(frontier, ",".join(["Id", "ActiveState", "After", *_PULLS_IN]))
        for name, unit in units.items():
            if name in pending or name in names or not unit.active:
                earlier.update(unit.related("After"))
                pulled_in.update(unit.related(*_PULLS_IN))
        if earlier & waiting:
            return True
        frontier = sorted((earlier & (pending | pulled_in)) - reached)
        reached.update(frontier)
    return False


def await_dependents(systemd: Systemd, names: Iterable[str], seconds: float) -> None:
    """A restart takes along the units that require it, and systemctl returns before they are up."""
    pending = systemd.units_with_jobs()
    reached, frontier = set(names), sorted(names)
    while pending and frontier:
        units = systemd.show(frontier, ",".join(["Id", *DEPENDENTS])).values()
        frontier = sorted({name for unit in units for name in unit.related(*DEPENDENTS)} - reached)
        reached.update(frontier)
    others = (reached & pending) - _callers(pending)
    awaited = {name for name in others if not would_deadlock(systemd, [name])}
    deadline = time.monotonic() + seconds
    while awaited and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        awaited &= systemd.units_with_jobs()


def _callers(pending: set[str]) -> set[str]:
    """Those of these units that may be waiting for this run."""
    callers = (own_unit(), *_CLOUD_INIT)
    return {name for name in pending if name in callers or name.startswith("nodeprep")}
