"""After bootstrap.sh: the restarts that it leaves out, and kubelet's one start."""

from __future__ import annotations

from functools import partial
from typing import Iterator

from nodeprep.config.errors import StepError
from nodeprep.engine.context import Context
from nodeprep.engine.step import Change
from nodeprep.handoff import gate, hold, origin
from nodeprep.handoff.script import paths
from nodeprep.host.systemd import Unit


def start_mark(context: Context, unit: Unit) -> str:
    """Differs after each start; empty while the unit is stopped."""
    since = unit.properties.get("ActiveEnterTimestampMonotonic")
    return f"{context.boot} {since}" if unit.started else ""


def hold_back(context: Context, kubelet: str, awaited: str) -> Iterator[Change]:
    """What can be done while the cloud-init script `awaited` may still add to the request."""
    restarts, systemd = context.restarts, context.host.systemd
    if systemd.unit(kubelet).started:
        if not {kubelet, *paths.RUNTIMES} & set(restarts.owed()):
            return
        verb = "restart"
    else:
        verb = "start"
        yield from restarts.changes(paths.RUNTIMES)
    hold.begin(context, origin.find(context.host), awaited)
    context.note(
        f"kubelet's {verb} is held back, because cloud-init's script {awaited} may add to the "
        f"request; it follows that script's call, cloud-init's end, or {hold.SECONDS} seconds"
    )


def bring_up(context: Context, kubelet: str, *, recognised: bool) -> Iterator[Change]:
    """Only Amazon's script is known to want kubelet enabled."""
    systemd = context.host.systemd
    unit = systemd.unit(kubelet)
    gate.open(context)
    yield from context.restarts.changes([*paths.RUNTIMES, kubelet])
    if recognised and not unit.enabled:
        yield Change(f"enable {kubelet}", partial(systemd.control, "enable", kubelet))
    if recognised or unit.enabled:
        now = systemd.unit(kubelet) if unit.started else unit
        if not now.active and not now.has_job:
            yield Change(f"start {kubelet}", partial(_start, context, kubelet, now))
        elif not now.active and not context.planning:
            systemd.control("start", kubelet)  # only waits for the start that is under way
    hold.end(context)


def _start(context: Context, kubelet: str, unit: Unit) -> None:
    systemd = context.host.systemd
    # Between the tries of a failing service, `start` would only wait for the next one.
    waited = systemd.control("restart" if unit.started else "start", kubelet)
    if waited and not systemd.unit(kubelet).started:
        raise StepError(f"{kubelet} did not start; see `systemctl status {kubelet}`")
