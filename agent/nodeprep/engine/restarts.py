"""Restarts that changes have made necessary: recorded first, and done once a run."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Iterable, Iterator

from nodeprep.engine.ledger import PER_INSTANCE, Ledger
from nodeprep.engine.step import Change, Phase, Step
from nodeprep.host.machine import Host

if TYPE_CHECKING:
    from nodeprep.engine.context import Context

_SECTION = PER_INSTANCE + "owed"
_RELOAD = "daemon-reload"  # no unit has this name: it lacks a suffix


class Restarts:
    """A debt is tagged with its boot, since a reboot settles it."""

    def __init__(self, host: Host, ledger: Ledger, boot: str) -> None:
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

    @property
    def reload_owed(self) -> bool:
        return self._ledger.section(_SECTION).get(_RELOAD) == self._boot

    def settled(self, *units: str) -> None:
        """Says that these have started, or will start, with what is now on disk."""
        for name in units:
            self._ledger.set(_SECTION, name, None, flush=False)
        self._ledger.flush()

    def reload_if_owed(self) -> None:
        if self.reload_owed:
            self._host.systemd.reload()
            self.settled(_RELOAD)

    def changes(self, units: Iterable[str]) -> Iterator[Change]:
        """Reloads, and restarts those of `units` that are owed it and running."""
        if self.reload_owed:
            yield Change("reload systemd's units", self.reload_if_owed)
            self.settled(_RELOAD)
        for name in units:
            if name in self.owed():
                # The mark says that a failed or killed restart may be why it isn't running.
                if self._host.systemd.unit(name).started or self._was_running(name):
                    yield Change(f"restart {name}", partial(self._restart, name))
                self._ledger.set(_SECTION + ".running", name, None, flush=False)
                self.settled(name)

    def _was_running(self, name: str) -> bool:
        return self._ledger.section(_SECTION + ".running").get(name) == self._boot

    def _restart(self, name: str) -> None:
        self._ledger.set(_SECTION + ".running", name, self._boot)
        self._host.systemd.control("restart", name)


class RestartStep(Step):
    phase = Phase.RESTARTS
    quiet = True

    def __init__(self) -> None:
        super().__init__("restart:services")

    def observe(self, context: Context) -> Iterable[Change]:
        restarts = context.restarts
        return restarts.changes([name for name in restarts.owed() if name not in restarts.deferred])
