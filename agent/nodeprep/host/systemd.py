"""Asks and tells systemd, with only what version 219 understands."""

from __future__ import annotations

import os
from typing import Iterable

from nodeprep.config.errors import StepError
from nodeprep.host.mutations import Mutations
from nodeprep.host.processes import Processes

UNIT_DIRECTORY = "/etc/systemd/system"
# Longer than systemd's own limits on stopping and then starting, so that it reports first.
JOB_SECONDS = 600.0
_PROPERTIES = (
    "Id,LoadState,ActiveState,SubState,UnitFileState,MainPID,Result,"
    "ConditionResult,FragmentPath,DropInPaths,ActiveEnterTimestampMonotonic,Job,Type,"
    "RemainAfterExit,ExecMainExitTimestampMonotonic,RefuseManualStop,Requires,BindsTo,PartOf,"
    "InactiveExitTimestampMonotonic"
)
# How many units one process is asked about, once a change has made the first answer stale.
_BATCH = 100


class Unit:
    def __init__(self, properties: dict[str, str]) -> None:
        self.properties = properties
        self.exists = properties.get("LoadState") != "not-found"
        self.active = properties.get("ActiveState") in ("active", "reloading")
        # Also true between the tries of a service that keeps failing.
        self.started = self.active or properties.get("ActiveState") == "activating"
        self.enabled = properties.get("UnitFileState") == "enabled"
        self.masked = properties.get("LoadState") == "masked"
        self.failed = properties.get("ActiveState") == "failed"
        self.has_job = properties.get("Job", "") not in ("", "0")

    def related(self, *relations: str) -> set[str]:
        """The units that properties such as Requires name."""
        words = " ".join(self.properties.get(each, "") for each in relations).split()
        # Newer versions quote a name that holds a backslash.
        return {w[1:-1].replace("\\\\", "\\") if w.startswith('"') else w for w in words}


class Systemd:
    def __init__(self, processes: Processes, mutations: Mutations) -> None:
        self._processes = processes
        self._mutations = mutations
        self._expected: dict[str, None] = {}
        self._known: dict[str, Unit] = {}
        self._known_at = -1
        self._rehearsed: dict[str, dict[str, str]] = {}

    def expect(self, names: Iterable[str]) -> None:
        """Names units that the run will ask about, so that one process answers for all."""
        self._expected.update(dict.fromkeys(names))

    def rehearse(self, name: str, **properties: str) -> None:
        """Makes the rest of a plan see these properties."""
        self._rehearsed.setdefault(name, {}).update(properties)

    def unit(self, name: str, *, fresh: bool = False) -> Unit:
        self._expected.pop(name, None)
        stale = self._known_at != self._mutations.count
        if stale or fresh or name not in self._known:
            others = [*self._expected]
            if self._known_at >= 0:
                # Just after one change another is likely, and would waste a longer answer.
                others = [] if stale or fresh else others[:_BATCH]
            if stale:
                self._known = {}
            self._known.update(self.show([name, *others]))
            self._known_at = self._mutations.count
        self._known[name] = self._with_init_script(name, self._known[name])
        if name in self._rehearsed:
            return Unit({**self._known[name].properties, **self._rehearsed[name]})
        return self._known[name]

    def units(self, names: list[str]) -> dict[str, Unit]:
        """With at most one process for all."""
        if self._known_at != self._mutations.count:
            self._known, self._known_at = {}, self._mutations.count
        unknown = [name for name in names if name not in self._known]
        if unknown:
            self._known.update(self.show(unknown))
        return {name: self._known[name] for name in names}

    def _with_init_script(self, name: str, unit: Unit) -> Unit:
        """Only `is-enabled` knows about a service that is a SysV init script."""
        generated = unit.properties.get("UnitFileState", "") in ("", "bad", "generated")
        stem, _, kind = name.rpartition(".")
        has_script = generated and kind == "service" and os.path.exists(f"/etc/init.d/{stem}")
        if not (has_script and unit.exists):
            return unit
        enabled = self._processes.query(["systemctl", "is-enabled", "--", name], check=False).ok
        return Unit({**unit.properties, "UnitFileState": "enabled" if enabled else "disabled"})

    def units_with_jobs(self) -> set[str]:
        listing = self._processes.query(["systemctl", "list-jobs", "--no-legend", "--full"])
        rows = (line.split() for line in listing.stdout.splitlines())
        return {row[1] for row in rows if len(row) > 1 and row[0].isdigit()}

    def show(self, names: list[str], properties: str = _PROPERTIES) -> dict[str, Unit]:
        blocks: list[str] = []
        while len(blocks) < len(names):
            argv = ["systemctl", "show", f"--property={properties}", "--", *names[len(blocks) :]]
            finished = self._processes.query(argv, check=False)
            # Red Hat's 219 stops with status 1, and no message, after a unit that lacks a property.
            if not finished.ok and (finished.stderr.strip() or not finished.stdout.strip()):
                raise finished.failure()
            blocks += finished.stdout.strip().split("\n\n")
            if finished.ok:
                break
        if len(blocks) != len(names):
            raise StepError(f"systemd did not describe all of {', '.join(names)}")
        return {
            name: Unit(dict(line.partition("=")[::2] for line in block.splitlines()))
            for name, block in zip(names, blocks)
        }

    def reload(self) -> None:
        self._processes.run(["systemctl", "daemon-reload"], seconds=JOB_SECONDS)

    def control(self, verb: str, *names: str, wait: bool = True) -> bool:
        """`verb` is start, stop, restart, enable, disable and the like. False: it is only queued.

        A start that has to follow whatever is waiting for this run is queued, never waited for.
        """
        from nodeprep.host import jobs

        starts = verb in ("start", "restart")
        if starts and wait:
            wait = not jobs.would_deadlock(self, names)
        argv = ["systemctl", verb, *([] if wait else ["--no-block"]), "--", *names]
        if starts and not all(map(self._never_started, names)):
            # A service that kept failing on its old settings may have used up its starts.
            self._processes.run(["systemctl", "reset-failed", "--", *names], check=False)
        finished = self._processes.run(argv, check=False, seconds=JOB_SECONDS)
        if not finished.ok:
            raise finished.failure(f"failed for {', '.join(names)}")
        if verb == "restart" and wait:
            jobs.await_dependents(self, names, JOB_SECONDS)
        return wait

    def _never_started(self, name: str) -> bool:
        """As far as is known without asking."""
        unit = self._known.get(name) if self._known_at == self._mutations.count else None
        return unit is not None and unit.properties.get("InactiveExitTimestampMonotonic") == "0"
