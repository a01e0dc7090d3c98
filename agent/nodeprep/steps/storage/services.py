"""Stops the services that use a directory, and afterwards starts those that should run."""

from __future__ import annotations

from functools import partial
from typing import Any, Iterable, Iterator

from nodeprep.engine.context import Context
from nodeprep.engine.step import Change
from nodeprep.host.disks import pause
from nodeprep.host.jobs import DEPENDENTS
from nodeprep.host.systemd import Unit
from nodeprep.steps.storage.step import SECTION

CONTAINERD = "containerd.service"
_PROPERTIES = (
    "Id,LoadState,ActiveState,UnitFileState,AssertResult,AssertTimestampMonotonic,"
    f"InactiveExitTimestampMonotonic,{','.join(DEPENDENTS)}"
)


class Work:
    """What a run has begun and must see through, even if it takes another run."""

    def __init__(self, context: Context) -> None:
        self._context = context
        earlier: dict[str, Any] = context.ledger.section(SECTION).get("work", {})
        # containerd's directory came from elsewhere, and may lack the pause image.
        self.check_pause: bool = earlier.get("check_pause", False)
        # A reboot settles the rest.
        same_boot = earlier if earlier.get("boot") == context.boot else {}
        self.stopped: dict[str, bool] = dict(same_boot.get("stopped", {}))
        self.remount: list[str] = list(same_boot.get("remount", []))
        self.borrowed_containerd: bool = same_boot.get("borrowed_containerd", False)
        # Services that this run has found the image not to have.
        self.absent: set[str] = set()

    def record(self) -> None:
        work = {
            "boot": self._context.boot,
            "check_pause": self.check_pause,
            "stopped": dict(self.stopped),
            "remount": list(self.remount),
            "borrowed_containerd": self.borrowed_containerd,
        }
        self._context.ledger.set(SECTION, "work", work)

    def end(self) -> None:
        self._context.ledger.set(SECTION, "work", None, flush=False)


def stop(context: Context, work: Work, names: Iterable[str]) -> Iterator[Change]:
    found = _with_dependents(context, names)
    work.absent.update(name for name, unit in found.items() if not unit.exists)
    running = {name: unit for name, unit in found.items() if unit.started}
    if running:
        # One that was still failing to start is started again without a wait for it.
        work.stopped = {**{name: unit.active for name, unit in running.items()}, **work.stopped}
        work.record()
        control = context.host.systemd.control
        yield Change(f"stop {', '.join(running)}", partial(control, "stop", *running))


def start_again(context: Context, work: Work) -> Iterator[Change]:
    for wait in (True, False):
        names = [name for name, was_active in work.stopped.items() if was_active is wait]
        if names:
            start = partial(context.host.systemd.control, "start", *names, wait=wait)
            yield Change(f"start {', '.join(names)} again", start)


def release(context: Context, work: Work, names: Iterable[str]) -> Iterator[Change]:
    """Starts the services that the boot wanted, and that a missing mount held back."""
    found = _with_dependents(context, set(names) - work.absent - set(work.stopped))
    idle = {name: unit for name, unit in found.items() if not unit.started}
    held = [name for name, unit in idle.items() if _failed_an_assertion(unit)]
    if held:
        # One that requires a held service never got as far as its own assertions.
        held += [name for name, unit in idle.items() if name not in held and _never_ran(unit)]
        start = partial(context.host.systemd.control, "start", *held, wait=False)
        yield Change(f"start {', '.join(held)}, which waited for the disks", start)


def supply_pause_image(context: Context, work: Work) -> Iterator[Change]:
    if work.check_pause:
        description = f"import {pause.ARCHIVE}, unless containerd has the pause image"
        yield Change(description, partial(_supply_pause_image, context, work))


def _supply_pause_image(context: Context, work: Work) -> None:
    systemd = context.host.systemd
    unit = systemd.show([CONTAINERD], _PROPERTIES + ",Job")[CONTAINERD]
    if not unit.active:
        queued = unit.properties.get("Job", "0") not in ("", "0")
        wanted = unit.started or queued or CONTAINERD in work.stopped or _failed_an_assertion(unit)
        work.borrowed_containerd |= not wanted
        work.record()
        systemd.control("start", CONTAINERD)
    pause.ensure_pause_image(context.host)
    if work.borrowed_containerd:
        systemd.control("stop", CONTAINERD)
    work.check_pause = work.borrowed_containerd = False
    work.record()


def _with_dependents(context: Context, names: Iterable[str]) -> dict[str, Unit]:
    """systemd stops the services that require a stopped one, and doesn't start them with it."""
    found: dict[str, Unit] = {}
    asked = sorted(set(names))
    while asked:
        found.update(context.host.systemd.show(asked, _PROPERTIES))
        listed = {each for name in asked for each in found[name].related(*DEPENDENTS)}
        asked = sorted({name for name in listed if name.endswith(".service")} - set(found))
    return found


def _failed_an_assertion(unit: Unit) -> bool:
    tried = unit.properties.get("AssertTimestampMonotonic", "0") != "0"
    return tried and unit.properties.get("AssertResult") == "no"


def _never_ran(unit: Unit) -> bool:
    return unit.enabled and unit.properties.get("InactiveExitTimestampMonotonic") == "0"
