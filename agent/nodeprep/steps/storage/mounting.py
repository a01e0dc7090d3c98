"""The changes that copy a directory's content onto its filesystem, and mount that in its place."""

from __future__ import annotations

import os
from functools import partial
from typing import Callable, Iterator, Sequence

from nodeprep.config.errors import StepError
from nodeprep.engine.context import Context
from nodeprep.engine.step import Change
from nodeprep.host.disks import copying, tools
from nodeprep.host.disks.devices import number_of, read_mounts
from nodeprep.host.disks.signatures import filesystem_size
from nodeprep.host.paths import is_within
from nodeprep.steps.storage import units
from nodeprep.steps.storage.filesystems import has_room_to_grow, is_read_only
from nodeprep.steps.storage.plan import Mount, Plan, in_words


def to_fill(plan: Plan) -> list[Mount]:
    """The whole filesystems that get their directory's content, if they prove to be empty."""

    def has_something_to_give(mount: Mount) -> bool:
        if any(mount is not other and is_within(mount.path, other.path) for other in plan.mounts):
            return True
        # A new filesystem takes even an empty directory's owner, mode and label.
        return (os.path.isdir if mount.filesystem.make else copying.has_content)(mount.path)

    return [
        mount
        for mount in plan.mounts
        if mount.takes_content and not (mount.parent or mount.mounted)
        if mount.filesystem.uuid in plan.facts.installed.filling
        or ((mount.is_new or mount.filesystem.make) and has_something_to_give(mount))
    ]


def changes(context: Context, plan: Plan, filling: Sequence[Mount]) -> Iterator[Change]:
    """In rounds, since a mount must wait for the one that it is in or comes from."""
    waiting = [mount for mount in plan.mounts if not mount.mounted]
    while waiting:
        ready = [mount for mount in waiting if not any(_follows(mount, e) for e in waiting)]
        waiting = [mount for mount in waiting if mount not in ready]
        copied = [mount for mount in ready if mount in filling or _lacks_source(context, mount)]
        if copied:
            description = ", ".join(map(_copy_title, copied))
            yield Change(f"copy {description}", partial(_copy, context, copied))
        paths = ", ".join(mount.path for mount in ready)
        yield Change(f"mount {paths}", partial(_mount, context, ready))


def has_grown(mount: Mount, mounted_at: str) -> bool:
    """For one that has only now been mounted, and so can only now be measured."""
    device = mount.filesystem.device
    if device is None or mount.mounted or mount.filesystem.make or is_read_only(mount.options):
        return False
    return has_room_to_grow(device, filesystem_size(device, mount.filesystem.kind, mounted_at))


def _follows(mount: Mount, other: Mount) -> bool:
    return other is not mount and (other is mount.parent or is_within(mount.path, other.path))


def _lacks_source(context: Context, mount: Mount) -> bool:
    if not mount.parent:
        return False
    if mount.filesystem.make:
        return True
    if context.planning and not mount.parent.mounted:
        return mount.is_new
    # One that was in use may have been emptied since, and must not get old content back.
    return not (copying.has_content if mount.is_new else os.path.isdir)(mount.source)


def _copy_title(mount: Mount) -> str:
    unless = "" if mount.parent or mount.filesystem.make else " unless that holds data"
    return f"{mount.path} to {mount.source or mount.filesystem.title}{unless}"


def _copy(context: Context, mounts: Sequence[Mount]) -> None:
    host = context.host
    jobs: list[Callable[[], object]] = []
    # The bytes that each receiving filesystem held at the start, by a directory on it.
    before = {}
    for mount in mounts:
        filesystem = mount.filesystem
        if mount.parent:
            top = mount.parent.path
            jobs.append(partial(copying.copy_to_directory, host, mount.path, mount.source))
        else:
            top = copying.stage(host, filesystem.path, filesystem.kind, filesystem.uuid)
            # The volume may have been enlarged because this copy didn't fit.
            if has_grown(mount, top):
                tools.grow_filesystem(host, filesystem.path, filesystem.kind, top)
            jobs.append(partial(copying.fill_filesystem, host, mount.path, top))
        before[top] = copying.used_bytes(top)

    def show_progress() -> None:
        done = sum(max(copying.used_bytes(top) - used, 0) for top, used in before.items())
        context.progress(f"copying {', '.join(e.path for e in mounts)}: {in_words(done)} so far")

    tools.in_parallel(jobs, show_progress)
    copying.unstage_all(host)
    for mount in mounts:
        if not mount.parent:
            host.files.remove(units.FILLING + mount.filesystem.uuid)


def _mount(context: Context, mounts: Sequence[Mount]) -> None:
    """systemd waits for udev's link, for as long as its own limit on devices allows."""
    # These units follow no service, so the checks that a service's start needs are spared.
    tools.run(context.host, "systemctl", "start", "--", *(units.unit_name(e.path) for e in mounts))
    numbers = {each.path: each.number for each in read_mounts()}
    for mount in mounts:
        if numbers.get(mount.path) != number_of(mount.filesystem.path):
            raise StepError(
                f"{mount.path} is not mounted from {mount.filesystem.title}, though its unit "
                f"started; see `systemctl status {units.unit_name(mount.path)}`"
            )
