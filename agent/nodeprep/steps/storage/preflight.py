"""The checks that only a run with work to do needs. All come before its first write."""

from __future__ import annotations

import os
from typing import Sequence

from nodeprep.config.errors import StepError
from nodeprep.engine.context import Context
from nodeprep.host.disks import copying, tools, users
from nodeprep.host.disks.devices import number_of
from nodeprep.steps.storage import units
from nodeprep.steps.storage.decision import DRAIN
from nodeprep.steps.storage.plan import Mount, Plan, in_words

_PACKAGES = {
    "mdadm": "mdadm",
    "lvm": "lvm2",
    "dmsetup": "lvm2",
    "mkfs.xfs": "xfsprogs",
    "xfs_growfs": "xfsprogs",
    "mkfs.ext4": "e2fsprogs",
    "resize2fs": "e2fsprogs",
    "wipefs": "util-linux",
}
# These look at every new disk for a moment.
_PROBING_SERVICES = ("systemd-udevd.", "lvm", "mdmon", "udisks2.", "multipathd.")
# The rest goes to the filesystem's own structures.
_USABLE_SHARE = 0.9


def check(context: Context, plan: Plan) -> list[str]:
    """Refuses, or returns the services found to be using a directory that is to be mounted on."""
    _check_tools(context, plan)
    _check_fstab(context, plan)
    for mount in plan.mounts:
        if not mount.mounted:
            _check_place(context, plan, mount)
    for disk in [*plan.written, *plan.deactivate]:
        stacked = plan.facts.inventory.above(disk)
        is_mounted = any(mount.number == disk.number for mount in plan.facts.inventory.mounts)
        if not stacked and not is_mounted and tools.is_held(disk):
            raise StepError(f"{disk} is in use, perhaps mounted in a container; release it")
    _check_room(context, plan)
    return _check_users(plan)


def missing_tools(context: Context, programs: Sequence[str]) -> Exception:
    packages = ", ".join(sorted({_PACKAGES[program] for program in programs}))
    return context.missing(
        f"this image lacks {', '.join(programs)}, so no disk was written; install {packages}, "
        f"for one with `packages: [{packages}]`"
    )


def _check_tools(context: Context, plan: Plan) -> None:
    needed = {"mdadm" if device.is_array else "dmsetup" for device in plan.deactivate}
    needed |= {"mdadm"} if plan.array else set()
    needed |= {"wipefs"} if plan.erase else set()
    for filesystem in plan.filesystems:
        if filesystem.make:
            needed.add(f"mkfs.{filesystem.kind}")
        elif filesystem.grow:
            needed.add("xfs_growfs" if filesystem.kind == "xfs" else "resize2fs")
    lacking = [program for program in sorted(needed) if not context.host.processes.which(program)]
    if lacking:
        raise missing_tools(context, lacking)


def _check_fstab(context: Context, plan: Plan) -> None:
    """A line for a filesystem that is gone ends the next boot in emergency mode."""
    above = plan.facts.inventory.above
    erased = {each.number for disk in plan.erase for each in [disk, *above(disk)]}
    for line in (context.host.files.read_text("/etc/fstab") or "").splitlines() if erased else ():
        fields = line.split()
        options = set("".join(fields[3:4]).split(","))
        if len(fields) < 3 or fields[0].startswith("#") or options & {"nofail", "noauto"}:
            continue
        tag, _, value = fields[0].replace('"', "").partition("=")
        if number_of(f"/dev/disk/by-{tag.lower()}/{value}" if value else tag) in erased:
            raise StepError(
                f"/etc/fstab needs {fields[0]} for {fields[1]}, and the node would not boot once "
                "that is erased; remove the line"
            )


def _check_place(context: Context, plan: Plan, mount: Mount) -> None:
    path, filesystem = mount.path, mount.filesystem
    resolved = context.host.files.resolve(path)
    if resolved != path:
        raise StepError(f"{path} leads through a symbolic link; name {resolved} instead")
    if os.path.lexists(path) and not os.path.isdir(path):
        raise StepError(f"{path} is not a directory; move it away, or choose another path")
    if context.host.files.read_link(units.unit_path(path)) == "/dev/null":
        raise StepError(f"{units.unit_name(path)} is masked; unmask it, or choose another path")
    twin = plan.facts.inventory.numbered(number_of(f"/dev/disk/by-uuid/{filesystem.uuid}"))
    if twin and filesystem.device and twin is not filesystem.device:
        raise StepError(
            f"{filesystem.device} and {twin} have the same filesystem UUID; detach one, or give "
            "it a new UUID with xfs_admin -U or tune2fs -U"
        )


def _check_room(context: Context, plan: Plan) -> None:
    """A copy that ran out of room would leave the node's services stopped."""
    for filesystem in plan.filesystems:
        mounts = [mount for mount in plan.mounts if mount.filesystem is filesystem]
        top = mounts[0]
        if not (filesystem.make or top.mounted):
            continue
        sources = [
            mount.path
            for mount in mounts
            if mount.takes_content
            and not mount.mounted
            and mount.path not in plan.unmount
            and copying.has_content(mount.path)
            and not (top.mounted and copying.has_content(mount.source))
        ]
        room = copying.free_bytes(top.path) if top.mounted else filesystem.size * _USABLE_SHARE
        if sources and max(map(copying.used_bytes, sources)) > room:
            size = copying.size_of(context.host, sources)
            if size > room:
                raise StepError(
                    f"{', '.join(sources)} holds {in_words(size)}, and {filesystem.title} has room "
                    f"for {in_words(int(room))}; use a larger disk, or clear the directory"
                )


def covered_paths(plan: Plan) -> list[str]:
    """The directories whose content is about to be another."""
    return [*plan.unmount, *(mount.path for mount in plan.mounts if not mount.mounted)]


def _check_users(plan: Plan) -> list[str]:
    paths = covered_paths(plan)
    disks = [disk.path for disk in [*plan.written, *plan.deactivate]]
    if not paths and not disks:
        return []
    live = [path for path in paths if units.services_using(path) or copying.has_content(path)]
    own, services = users.own_service(), []
    for process in users.scan([*paths, *disks]):
        if process.in_pod and (live or plan.unmount):
            moved = ", ".join(dict.fromkeys(live or plan.unmount))
            raise StepError(f"pods are running, so {moved} can't be moved; {DRAIN}")
        for path in process.paths:
            if path in disks and process.service.startswith(_PROBING_SERVICES):
                continue
            if path in disks or process.service in ("", own):
                raise StepError(f"{path} is in use by {process}; end that, and run this again")
            services.append(process.service)
    return services
