"""Whether a unit is masked, enabled and running. `units` reads the entries."""

from __future__ import annotations

from functools import partial
from typing import Callable, Iterator

from nodeprep.config.errors import StepError
from nodeprep.config.fields import Entry
from nodeprep.engine.context import Context
from nodeprep.engine.ledger import PER_INSTANCE
from nodeprep.engine.ownership import Claim
from nodeprep.engine.step import Change, Phase, Skipped, Step, Unknown
from nodeprep.host.jobs import own_unit
from nodeprep.host.systemd import UNIT_DIRECTORY, Unit

# For each aspect, the verbs that turn it off and on.
_VERBS = {
    "masked": ("unmask", "mask"),
    "enabled": ("disable", "enable"),
    "state": ("stop", "start"),
}
_OUTCOMES = {
    "unmask": {"LoadState": "loaded", "UnitFileState": "disabled"},
    "mask": {"LoadState": "masked", "UnitFileState": "masked"},
    "disable": {"UnitFileState": "disabled"},
    "enable": {"UnitFileState": "enabled"},
    "stop": {"ActiveState": "inactive", "Job": ""},
    "start": {"ActiveState": "active"},
}
_STOCK_DIRECTORIES = ("/usr/lib/systemd/system", "/lib/systemd/system")
# Taking an entry out of the input must not take the node out of service.
_NEVER_UNDONE = ("kubelet.service", "containerd.service", "docker.service")
# systemd forgets a unit that has run to its end, so the boot in which it did is recorded.
_FINISHED = PER_INSTANCE + "units.finished"
# The [Install] section that each unit's links were made from.
_INSTALLED = "units.installed"


class ReloadStep(Step):
    """Reloads, then notes how units stand before one's start or stop takes others along."""

    phase = Phase.UNITS
    quiet = True

    def __init__(self, states: list[UnitStep]) -> None:
        super().__init__("reload:systemd")
        self._states = states

    def observe(self, context: Context) -> Iterator[Change]:
        restarts = context.restarts
        yield from restarts.changes([])
        if not context.host.has_systemd:
            return
        stated = {step.name for step in self._states if "state" in step.asked}
        others = [name for name in restarts.owed() if name not in stated]
        others = [name for name in others if name not in restarts.deferred]
        context.host.systemd.expect([*(step.name for step in self._states), *others])
        for step in self._states:
            step.look_ahead(context)
        restarts.settle_idle(others)


class UnitStep(Step):
    phase = Phase.UNITS
    needs_running_system = True

    def __init__(self, entry: Entry) -> None:
        self.name: str = entry["name"]
        super().__init__(f"unit:{self.name}", entry.where)
        self.units = [self.name]
        running = None if entry["state"] is None else entry["state"] == "started"
        asked = {"masked": entry["masked"], "enabled": entry["enabled"], "state": running}
        order = ["enabled", "state", "masked"] if entry["masked"] else list(asked)
        self.asked = {aspect: asked[aspect] for aspect in order if asked[aspect] is not None}
        # The unit before any start or stop of this run, if its state was wrong then.
        self._earlier: Unit | None = None

    def look_ahead(self, context: Context) -> None:
        wanted = self.asked.get("state")
        if wanted is not None:
            unit = _observed(context, self.name)
            due = _is_on(context, self.name, unit, "state", wanted) != wanted
            self._earlier = unit if due else None

    def observe(self, context: Context) -> Iterator[Change]:
        name = self.name
        if not context.host.has_systemd:
            raise Skipped("needs a running systemd")
        for aspect, wanted in self.asked.items():
            claim = context.owned.hold(aspect)
            unit = _observed(context, name)
            if wanted and aspect != "masked":
                _refuse_unusable(context, name, unit)
            elif not unit.exists and aspect != "masked" and context.unforeseeable:
                raise Unknown(f"depends on {context.unforeseeable[-1]}, which may bring {name}")
            due = _is_on(context, name, unit, aspect, wanted) != wanted
            earlier = self._earlier if aspect == "state" else None
            if wanted and aspect == "enabled" and _is_static(unit):
                context.note(f"{name} can't be enabled: it has no [Install] section of its own")
            elif due or earlier:
                has_run = wanted and earlier and _last_run(unit) not in ("", _last_run(earlier))
                first = {"undo": "unit_states", "unit": name, "aspect": aspect, "was": not wanted}
                taken_along = not due or bool(has_run and not unit.failed)
                yield from _switch(context, name, aspect, wanted, claim or first, taken_along)
            if wanted and aspect == "enabled":
                yield from _relink(context, name)
        if self.asked.get("state") is False:
            context.restarts.settled(name)


def undo(context: Context, claim: Claim) -> Iterator[Change]:
    name, aspect, was = claim["unit"], claim["aspect"], claim["was"]
    if not context.host.has_systemd:
        raise Skipped("needs a running systemd")
    unit = _observed(context, name)
    if aspect == "enabled":
        context.ledger.set(_INSTALLED, name, None, flush=False)
    elif aspect == "state":
        context.ledger.set(_FINISHED, name, None, flush=False)
    usable = aspect == "masked" or not was or (unit.exists and not unit.masked)
    if usable and _is_on(context, name, unit, aspect, was) != was:
        if name in _NEVER_UNDONE and not was:
            context.note(f"{name} stays as it is, because the node needs it")
        else:
            for change in _switch(context, name, aspect, was, None):
                change.perform = partial(_attempt, context, change.perform)
                yield change


def _attempt(context: Context, action: Callable[[], object]) -> None:
    """With its entry gone, no change of the input could get past a unit that won't start again."""
    try:
        action()
    except StepError as error:
        context.note(str(error))


def retire(context: Context, name: str) -> Iterator[Change]:
    """For a unit whose file in /etc is about to go."""
    if name in _NEVER_UNDONE or has_stock_file(context, name):
        return
    for aspect in ("state", "enabled"):
        if _is_on(context, name, _observed(context, name), aspect, False):
            yield from _switch(context, name, aspect, False, None)
    context.restarts.settled(name)


def has_stock_file(context: Context, name: str) -> bool:
    return any(context.host.files.exists(f"{each}/{name}") for each in _STOCK_DIRECTORIES)


def _observed(context: Context, name: str) -> Unit:
    """In a plan, systemd has not seen the unit files that earlier steps would write."""
    files = context.host.files
    unit = context.host.systemd.unit(name)
    if not context.planning:
        return unit
    paths = _files(name)
    if unit.masked or not any(map(files.is_rehearsed, paths)):
        return unit
    foreseen = {"LoadState": "loaded" if any(map(files.exists, paths)) else "not-found"}
    if not unit.enabled:
        foreseen["UnitFileState"] = "disabled" if _install_section(context, name) else "static"
    return Unit({**unit.properties, **foreseen})


def _files(name: str) -> list[str]:
    """Where the unit's file may be, first choice first."""
    prefix, at, instance = name.partition("@")
    names = [name, f"{prefix}@.{instance.rpartition('.')[2]}"] if at else [name]
    return [f"{each}/{file}" for file in names for each in (UNIT_DIRECTORY, *_STOCK_DIRECTORIES)]


def _install_section(context: Context, name: str) -> list[str]:
    texts = (context.host.files.read_text(path) for path in _files(name))
    section = next((text for text in texts if text is not None), "").partition("[Install]")[2]
    lines = (line.strip() for line in section.partition("\n[")[0].splitlines())
    return [line for line in lines if line and line[0] not in "#;"]


def _refuse_unusable(context: Context, name: str, unit: Unit) -> None:
    if not unit.exists:
        raise context.missing(f"{name} does not exist; give it content, or install its package")
    if unit.masked:
        raise StepError(f"{name} is masked; add `masked: false` to overrule that")


def _is_static(unit: Unit) -> bool:
    return unit.properties.get("UnitFileState") in ("static", "indirect", "generated", "transient")


def _is_on(context: Context, name: str, unit: Unit, aspect: str, wanted: bool) -> bool:
    if aspect != "state":
        return unit.masked if aspect == "masked" else unit.enabled
    stopping = unit.properties.get("ActiveState") == "deactivating"
    if unit.started or (unit.has_job and not stopping):
        return True
    if not wanted or unit.failed or context.restarts.is_owed(name):
        return False
    # A one-shot service that has done its job in this boot is not run on every replay.
    return bool(_last_run(unit)) or context.ledger.section(_FINISHED).get(name) == context.boot


def _is_one_shot(unit: Unit) -> bool:
    """Whether it is inactive once it has done its job."""
    properties = unit.properties
    return properties.get("Type") == "oneshot" and properties.get("RemainAfterExit") != "yes"


def _last_run(unit: Unit) -> str:
    """When a one-shot service last ended, if systemd still knows."""
    ended = unit.properties.get("ExecMainExitTimestampMonotonic", "0")
    return ended if _is_one_shot(unit) and ended != "0" else ""


def _switch(
    context: Context, name: str, aspect: str, on: bool, claim: Claim | None, done: bool = False
) -> Iterator[Change]:
    verb = _VERBS[aspect][on]
    yield Change(
        f"{verb} {name}",
        (lambda: None) if done else partial(_control, context, verb, name),
        rehearse=partial(context.host.systemd.rehearse, name, **_OUTCOMES[verb]),
        claim=(aspect, claim) if claim else None,
    )
    if verb == "start":
        context.restarts.settled(name)
    elif verb == "enable":
        context.ledger.set(_INSTALLED, name, _install_section(context, name), flush=False)


def _control(context: Context, verb: str, name: str) -> None:
    systemd = context.host.systemd
    if verb == "start":
        context.restarts.reload_if_owed()
    if verb == "stop" and name == own_unit():
        context.note(f"{name} is left to end by itself: nodeprep runs in it")
    elif not systemd.control(verb, name):
        context.note(f"{name} is queued, and starts when the boot reaches it")
    elif verb == "start":
        unit = systemd.unit(name)
        unmet = unit.properties.get("ConditionResult") == "no"
        finished = not unit.started and (_is_one_shot(unit) or unmet)
        context.ledger.set(_FINISHED, name, context.boot if finished else None)


def _relink(context: Context, name: str) -> Iterator[Change]:
    """systemd calls a unit enabled even when its links are those of an older [Install] section."""
    section = _install_section(context, name)
    if context.ledger.section(_INSTALLED).get(name, section) != section:
        yield Change(f"enable {name} anew", partial(context.host.systemd.control, "reenable", name))
        context.ledger.set(_INSTALLED, name, section, flush=False)
