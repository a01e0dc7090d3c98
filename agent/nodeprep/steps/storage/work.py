"""Puts a plan's changes in the one order in which any of them may be the last before a crash.

The UUIDs are recorded before a disk is written. The guards are in force before a service stops,
so nothing changes a directory once its copy has begun. A unit can't mount a filesystem that is
still being filled.
"""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial
from typing import Iterator, Sequence

from nodeprep.config.errors import StepError
from nodeprep.engine.context import Context
from nodeprep.engine.step import Change
from nodeprep.host.disks import copying, pause, tools, users
from nodeprep.host.disks.devices import number_of
from nodeprep.host.machine import Host
from nodeprep.host.paths import is_within
from nodeprep.host.systemd import UNIT_DIRECTORY
from nodeprep.steps.storage import making, mounting, preflight, services, units
from nodeprep.steps.storage.layout import CONTAINERD, escape
from nodeprep.steps.storage.plan import Mount, Plan
from nodeprep.steps.storage.step import SECTION, WATCH_SECTION


def changes(context: Context, plan: Plan, files: dict[str, str]) -> Iterator[Change]:
    host = context.host
    found_users = preflight.check(context, plan)
    work = _begin(context, plan, files)
    yield from _try_new_options(host, plan, work)
    if host.files.names(copying.STAGING_DIRECTORY) and plan.written:
        yield Change("unmount an earlier run's copy", partial(copying.unstage_all, host))
    if plan.unmount:
        yield from _stop_users(context, plan, work, found_users)
        names = [units.unit_name(path) for path in plan.unmount]
        unmount = partial(host.systemd.control, "stop", *names)
        yield Change(f"unmount {', '.join(plan.unmount)}", unmount)
    yield from making.take_apart(host, plan)
    filling = mounting.to_fill(plan)
    yield from _write_units(context, plan, files, filling)
    yield from making.make(host, plan)
    context.ledger.set(SECTION, "memory", plan.finished_memory())
    if not plan.unmount:
        yield from _stop_users(context, plan, work, found_users)
    yield from mounting.changes(context, plan, filling)
    yield from _adjust(context, plan, work)
    yield from services.supply_pause_image(context, work)
    yield from services.start_again(context, work)
    guards = [path for path in [*plan.facts.installed.files, *files] if ".service.d/" in path]
    guarded = [path.split("/")[-2][: -len(".d")] for path in guards]
    yield from services.release(context, work, guarded)
    work.end()


def _begin(context: Context, plan: Plan, files: dict[str, str]) -> services.Work:
    work = services.Work(context)
    for mount in plan.mounts:
        path = units.unit_path(mount.path)
        before, after = (
            units.setting(each.get(path, ""), "Options")
            for each in (plan.facts.installed.files, files)
        )
        if mount.mounted and before not in ("", after) and mount.path not in work.remount:
            work.remount.append(mount.path)
        if mount.is_new and mount.takes_content and is_within(CONTAINERD, mount.path):
            as_it_is = not mount.filesystem.make
            work.check_pause |= as_it_is and context.host.files.exists(pause.ARCHIVE)
    context.ledger.set(SECTION, "memory", plan.memory, flush=False)
    context.ledger.set(WATCH_SECTION, "units", True, flush=False)
    work.record()
    return work


def _try_new_options(host: Host, plan: Plan, work: services.Work) -> Iterator[Change]:
    """Before the unit is written, since a typo in it would fail the mount at the next boot."""
    for mount in plan.mounts:
        if mount.path in work.remount and mount.mounted and not mount.parent:
            argv = ["mount", "-o", f"remount,{mount.options}", mount.path]
            yield Change(f"try {mount.options} on {mount.path}", partial(tools.run, host, *argv))


def _stop_users(
    context: Context, plan: Plan, work: services.Work, found: Sequence[str]
) -> Iterator[Change]:
    paths = preflight.covered_paths(plan)
    known = [service for path in paths for service in units.services_using(path)]
    listed = [service for mount in plan.mounts if not mount.mounted for service in mount.services]
    yield from services.stop(context, work, [*known, *listed, *found])
    # A socket may have started one again, or a child may have outlived it.
    if set(found) - set(known) and not context.planning:
        for process in users.scan(paths):
            for path in process.paths:
                raise StepError(f"{path} is still in use by {process}; end it, and run this again")


def _write_units(
    context: Context, plan: Plan, files: dict[str, str], filling: Sequence[Mount]
) -> Iterator[Change]:
    installed = plan.facts.installed
    flags = {mount.filesystem.uuid for mount in filling}
    writes = {units.FILLING + uuid: "" for uuid in sorted(flags - installed.filling)}
    writes.update((path, text) for path, text in files.items() if installed.files.get(path) != text)
    removals = [path for path in installed.files if path not in files]
    # Left in place, the script's unit would make every boot wait for a filesystem that is gone.
    by_script = map(units.unit_path, installed.by_script & set(plan.unmount))
    removals += [path for path in by_script if path not in files]
    removals += [units.FILLING + uuid for uuid in installed.filling - flags]
    if writes or removals:
        named = {"write": _names(list(writes)), "remove": _names(removals)}
        titles = [f"{verb} {names}" for verb, names in named.items() if names]
        perform = partial(_replace_files, context.host, writes, removals)
        yield Change("; ".join(titles) or "note the copy under way", perform, reload=True)
    yield from context.restarts.changes([])
    yield from _cancel_stale_waits(context.host, installed.files, files)


def _names(paths: Sequence[str]) -> str:
    shown = (path for path in paths if not path.startswith(units.FILLING))
    return ", ".join(path[len(UNIT_DIRECTORY) + 1 :] for path in shown)


def _replace_files(host: Host, writes: dict[str, str], removals: Sequence[str]) -> None:
    for path, text in writes.items():
        host.files.write(path, text)
    for path in removals:
        host.files.remove(path)
        if path.endswith(units.DROP_IN):
            with suppress(OSError):
                host.files.remove(os.path.dirname(path))


def _cancel_stale_waits(host: Host, old: dict[str, str], new: dict[str, str]) -> Iterator[Change]:
    """After a stop and start, the boot is still waiting for the filesystems that are gone."""
    before, after = ({units.setting(text, "What") for text in e.values()} for e in (old, new))
    gone = [each for each in before - after if each.startswith("/dev/") and not number_of(each)]
    if gone:
        argv = ["systemctl", "stop", "--no-block", *(f"{escape(what)}.device" for what in gone)]
        cancel = partial(host.processes.run, argv, check=False)
        yield Change("stop waiting for the filesystems that are gone", cancel)


def _adjust(context: Context, plan: Plan, work: services.Work) -> Iterator[Change]:
    host = context.host
    if plan.group and (plan.create_group or not host.files.exists(units.GROUP_ACTIVE)):
        yield Change(f"start {units.GROUP_SERVICE}", partial(_start_group_service, host))
    for mount in (each for each in plan.mounts if not each.parent):
        filesystem = mount.filesystem
        if mount.path in work.remount:
            remount = partial(host.systemd.control, "reload", units.unit_name(mount.path))
            yield Change(f"remount {mount.path} with {mount.options}", remount)
        if filesystem.grow or (not context.planning and mounting.has_grown(mount, mount.path)):
            grow = partial(
                tools.grow_filesystem, host, filesystem.path, filesystem.kind, mount.path
            )
            yield Change(f"grow {mount.path} to fill {filesystem.title}", grow)


def _start_group_service(host: Host) -> None:
    host.systemd.control("start", units.GROUP_SERVICE)
    if not host.files.exists(units.GROUP_ACTIVE):
        host.systemd.control("restart", units.GROUP_SERVICE)
