"""Asks and tells systemd, with only what version 219 understands."""

from __future__ import annotations

from typing import Iterable

from nodeprep.config.errors import StepError
from nodeprep.host.mutations import Mutations
from nodeprep.host.processes import Processes

UNIT_DIRECTORY = "/etc/systemd/system"
# Longer than systemd's own limits on stopping and then starting, so that it reports first.
JOB_SECONDS = 600.0
_PROPERTIES = (
    "Id,LoadState,ActiveState,SubState,UnitFileState,NeedDaemonReload,MainPID,Result,"
    "ConditionResult,FragmentPath,DropInPaths,ActiveEnterTimestampMonotonic,Job"
)


class Unit:
    def __init__(self, properties: dict[str, str]) -> None:
        self.properties = properties
        self.exists = properties.get("LoadState") != "not-found"
        self.active = properties.get("ActiveState") in ("active", "reloading")
        # Also true between the tries of a service that keeps failing.
        self.started = self.active or properties.get("ActiveState") == "activating"
        self.enabled = properties.get("UnitFileState") == "enabled"
        self.needs_reload = properties.get("NeedDaemonReload") == "yes"


class Systemd:
    def __init__(self, processes: Processes, mutations: Mutations) -> None:
        self._processes = processes
        self._mutations = mutations
        self._expected: set[str] = set()
        self._known: dict[str, Unit] = {}
        self._known_at = -1

    def expect(self, names: Iterable[str]) -> None:
        """Names units that the run will ask about, so that one process answers for all."""
        self._expected.update(names)

    def unit(self, name: str, *, fresh: bool = False) -> Unit:
        if fresh or self._known_at != self._mutations.count or name not in self._known:
            names = sorted(self._expected | {name}) if self._known_at < 0 else [name]
            if self._known_at != self._mutations.count:
                self._known = {}
            self._known.update(self.show(names))
            self._known_at = self._mutations.count
        return self._known[name]

    def show(self, names: list[str], properties: str = _PROPERTIES) -> dict[str, Unit]:
        argv = ["systemctl", "show", f"--property={properties}", "--", *names]
        blocks = self._processes.query(argv).stdout.strip().split("\n\n")
        if len(blocks) != len(names):
            raise StepError(f"systemd did not describe all of {', '.join(names)}")
        return {
            name: Unit(dict(line.partition("=")[::2] for line in block.splitlines()))
            for name, block in zip(names, blocks)
        }

    def reload(self) -> None:
        self._processes.run(["systemctl", "daemon-reload"], seconds=JOB_SECONDS)

    def control(self, verb: str, *names: str, wait: bool = True) -> None:
        """`verb` is start, stop, restart, enable, disable and the like."""
        options = [] if wait else ["--no-block"]
        finished = self._processes.run(
            ["systemctl", verb, *options, "--", *names], check=False, seconds=JOB_SECONDS
        )
        if not finished.ok:
            raise finished.failure(f"failed for {', '.join(names)}")
