"""Tells whether waiting for a unit to start would be waiting for nodeprep itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterable

if TYPE_CHECKING:
    from nodeprep.host.systemd import Systemd

# These run users' scripts, so they may be waiting for this run or for its lock.
_CLOUD_INIT = ("cloud-init.service", "cloud-init-network.service", "cloud-final.service")
_PULLS_IN = ("Wants", "Requires", "BindsTo")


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
    caller = own_unit()
    waiting = {n for n in pending if n in (caller, *_CLOUD_INIT) or n.startswith("nodeprep")}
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
