"""Restarts that changes have made necessary: recorded first, and done once a run."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Callable, Iterable, Iterator

from nodeprep.engine.ledger import PER_INSTANCE, Ledger
from nodeprep.engine.step import Change, Phase, Step
from nodeprep.host.machine import Host

if TYPE_CHECKING:
    from nodeprep.engine.context import Context
    from nodeprep.host.systemd import Unit

_SECTION = PER_INSTANCE + "owed"
# Marks a restart that has begun: a failed or killed one may be why its unit isn't running.
_BEGUN = _SECTION + ".running"
_RELOAD = "daemon-reload"  # no unit has this name: it lacks a suffix


class Restarts:
    """A debt is tagged with its boot, since a reboot settles it."""

    def __init__(self, host: Host, ledger: Ledger, boot: str, note: Callable[[str], None]) -> None:
        self._note = note
        self._host = host
        self._ledger = ledger
        self._boot = boot
        # Units that the hand-off restarts itself, after its own changes.
        self.deferred: set[str] = set()

    def owe(self, units: Iterable[str], *, reload: bool = False) -> None:
        if self._host.has_systemd:
            for name in [*units, *([_RELOAD] if reload else [])]:
                self._ledger.set(_SECTION, name, self._boot, flush=False)
        self._ledger.flush()

    def owed(self) -> list[str]:
        debts = self._ledger.section(_SECTION)
        return [name for name, boot in debts.items() if boot == self._boot and name != _RELOAD]

    def is_owed(self, name: str) -> bool:
        return self._ledger.section(_SECTION).get(name) == self._boot

    @property
    def reload_owed(self) -> bool:
        return self.is_owed(_RELOAD)

    def settled(self, *units: str) -> None:
        """Says that these have started, or will start, with what is now on disk."""
        for name in units:
            self._ledger.set(_SECTION, name, None, flush=False)
            self._ledger.set(_BEGUN, name, None, flush=False)
        self._ledger.flush()

    def settle_idle(self, units: Iterable[str]) -> None:
        """A unit that isn't running will read the new files whenever something starts it."""
        idle = []
        for name in units:
            unit = self._host.systemd.unit(name)
            if unit.exists and not unit.started and name not in self._ledger.section(_BEGUN):
                idle.append(name)
        self.settled(*idle)

    def reload_if_owed(self) -> None:
        if self.reload_owed:
            self._host.systemd.reload()
            self.settled(_RELOAD)

    def changes(self, units: Iterable[str]) -> Iterator[Change]:
        """Reloads, and restarts those of `units` that are owed it and running."""
        if self.reload_owed:
            yield Change("reload systemd's units", self.reload_if_owed)
            self.settled(_RELOAD)
        owed = [name for name in dict.fromkeys(units) if self.is_owed(name)]
        self._host.systemd.expect(owed)
        due = {}
        for name in owed:
            unit = self._host.systemd.unit(name)
            if self._can_restart(name, unit):
                due[name] = unit
            else:
                self.settled(name)
        # systemd restarts a running unit along with one that it requires, and once is enough.
        carriers = {
            name: unit.related("Requires", "BindsTo", "PartOf") & due.keys()
            for name, unit in due.items()
        }
        restarted: set[str] = set()
        for name in sorted(due, key=lambda name: _depth(name, carriers, set())):
            carried = due[name].started and carriers[name] & restarted
            verb = "start" if carried else "restart"
            yield Change(f"restart {name}", partial(self._restart, name, verb))
            if due[name].started:
                restarted.add(name)
            self.settled(name)

    def _can_restart(self, name: str, unit: Unit) -> bool:
        from nodeprep.host.jobs import own_unit

        if not unit.exists or unit.masked:
            self._note(f"{name} is not restarted: it is {unit.properties['LoadState']}")
        elif unit.started and name == own_unit():
            self._note(f"{name} is not restarted: nodeprep itself runs in it")
        elif unit.started and unit.properties.get("RefuseManualStop") == "yes":
            self._note(f"{name} refuses a restart; the change counts from the next boot")
        else:
            return unit.started or self._ledger.section(_BEGUN).get(name) == self._boot
        return False

    def _restart(self, name: str, verb: str) -> None:
        # Starting a unit that is up would run the one-shot services that it requires once more.
        if verb == "start" and self._host.systemd.unit(name, fresh=True).active:
            return
        self._ledger.set(_BEGUN, name, self._boot)
        if not self._host.systemd.control(verb, name):
            self._note(f"{name} is queued, and starts when the boot reaches it")


def _depth(name: str, carriers: dict[str, set[str]], seen: set[str]) -> int:
    unseen = carriers[name] - seen
    return max((1 + _depth(each, carriers, seen | unseen) for each in unseen), default=0)


class RestartStep(Step):
    phase = Phase.RESTARTS
    quiet = True

    def __init__(self) -> None:
        super().__init__("restart:services")

    def observe(self, context: Context) -> Iterable[Change]:
        restarts = context.restarts
        return restarts.changes([name for name in restarts.owed() if name not in restarts.deferred])
