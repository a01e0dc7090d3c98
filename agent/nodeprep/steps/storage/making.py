"""The changes that take disks apart, and that make arrays, groups and filesystems of them."""

from __future__ import annotations

from functools import partial
from typing import Iterator, Sequence

from nodeprep.config.errors import StepError
from nodeprep.config.fields import Entry
from nodeprep.engine.context import Context
from nodeprep.engine.step import Change
from nodeprep.host.disks import tools
from nodeprep.host.disks.devices import Device
from nodeprep.host.machine import Host
from nodeprep.steps.storage import arrays, preflight
from nodeprep.steps.storage.plan import Filesystem, NewArray, Plan


def activate(context: Context, plan: Plan) -> Iterator[Change]:
    host, array = context.host, plan.assemble
    if array:
        if not host.processes.which("mdadm"):
            raise preflight.missing_tools(context, ["mdadm"])
        assemble = partial(tools.assemble_array, host, arrays.NAME, array.uuid, array.disks)
        yield Change(f"assemble the array on {_listed(array.disks)}", assemble)
    if plan.remove_unfinished_volume:
        remove = partial(tools.remove_unfinished_volume, host, plan.group)
        yield Change(f"remove an unfinished logical volume from {plan.group}", remove)
    if plan.activate_group:
        description = f"activate the volume group {plan.group}"
        yield Change(description, partial(tools.activate_group, host, plan.group))


def take_apart(host: Host, plan: Plan) -> Iterator[Change]:
    for device in plan.deactivate:
        yield Change(f"deactivate {device}", partial(tools.deactivate, host, device))
    for disk, found in plan.erase.items():
        yield Change(
            f"erase {found} from {disk}" if found else f"clear unfinished work from {disk}",
            partial(tools.erase, host, disk),
            destructive=bool(found),
        )


def make(host: Host, plan: Plan) -> Iterator[Change]:
    if plan.array:
        description = f"make a {plan.array.level} array of {_listed(plan.array.disks)}"
        yield Change(description, partial(_create_array, host, plan, plan.array))
    if plan.new_physical_volumes:
        verb = "make the volume group {} of" if plan.create_group else "extend the group {} with"
        description = f"{verb.format(plan.group)} {_listed(list(plan.new_physical_volumes))}"
        yield Change(description, partial(_build_group, host, plan))
    for volume, stripes, extents in plan.new_logical_volumes:
        create = partial(
            tools.create_logical_volume, host, plan.group, volume["name"], extents, stripes
        )
        yield Change(f"make the logical volume {_title(plan, volume)}", create)
    for name, extents in plan.extend.items():
        extend = partial(tools.extend_logical_volume, host, plan.group, name, extents)
        yield Change(f"extend the logical volume {plan.group}/{name}", extend)
    new = [filesystem for filesystem in plan.filesystems if filesystem.make]
    if new:
        jobs = [partial(_make_filesystem, host, filesystem) for filesystem in new]
        description = ", ".join(f"{each.kind} on {each.title}" for each in new)
        yield Change(f"make {description}", partial(tools.in_parallel, jobs))


def _create_array(host: Host, plan: Plan, array: NewArray) -> None:
    tools.create_array(host, arrays.NAME, array.level, array.uuid, array.disks)
    path = tools.array_path(array.disks[0])
    if not path:
        raise StepError("mdadm made the array, but the kernel doesn't show it; see `dmesg`")
    for filesystem in plan.filesystems:
        filesystem.path = filesystem.path or path


def _build_group(host: Host, plan: Plan) -> None:
    disks = plan.new_physical_volumes
    tools.in_parallel([partial(tools.create_physical_volume, host, *e) for e in disks.items()])
    tools.add_to_group(host, plan.group, list(disks), create=plan.create_group)


def _make_filesystem(host: Host, filesystem: Filesystem) -> None:
    tools.make_filesystem(
        host, filesystem.path, filesystem.kind, filesystem.uuid, overwrite=filesystem.overwrite
    )


def _title(plan: Plan, volume: Entry) -> str:
    return f"{plan.group}/{volume['name']} ({volume['size']})"


def _listed(disks: Sequence[Device]) -> str:
    return ", ".join(map(str, disks))
