"""Decides for the instance store's volume group, and the logical volumes that the input lists."""

from __future__ import annotations

import os
from typing import Sequence

from nodeprep.config.fields import Entry
from nodeprep.host.disks.devices import MEBIBYTE, Device
from nodeprep.host.disks.groups import UNFINISHED_VOLUME, Group, mapper_name
from nodeprep.steps.storage import filesystems
from nodeprep.steps.storage.layout import extents_for
from nodeprep.steps.storage.plan import Filesystem, Plan, in_words, refuse, wipe_advice

# LVM's defaults, for judging sizes before the group exists.
_EXTENT_SIZE = 4 * MEBIBYTE
_METADATA_SIZE = MEBIBYTE


def decide(
    plan: Plan, store: Entry, name: str, disks: Sequence[Device]
) -> list[tuple[Filesystem, Entry]]:
    """The filesystem of each logical volume that has one, with its entry."""
    existing = _existing(plan, store, name, disks)
    group = Group(name, existing.extent_size if existing else _EXTENT_SIZE)
    if existing:
        group.extents, group.free = dict(existing.extents), dict(existing.free)
        group.volumes = existing.volumes
    plan.group, plan.create_group = name, existing is None
    known = plan.earlier.get("group", {"ready": True})
    uuids = {}
    for disk in disks:
        if disk.name in group.extents:
            uuids[disk.identity] = plan.facts.signatures[disk.name].uuid
            continue
        plan.take(disk, store, f"a physical volume of the group {name!r}")
        chosen = None if known["ready"] else known["disks"].get(disk.identity)
        uuids[disk.identity] = plan.new_physical_volumes[disk] = chosen or _new_uuid()
        extents = (disk.size - _METADATA_SIZE) // group.extent_size
        group.extents[disk.name] = group.free[disk.name] = extents
    plan.memory["group"] = {"disks": uuids, "ready": not plan.new_physical_volumes}
    plan.memory["sizes"] = {}
    if UNFINISHED_VOLUME in group.volumes:
        # What fits can be judged only once its extents are free again.
        plan.remove_unfinished_volume = plan.activate_group = True
        return []
    # A linear volume fills one disk first, and would leave a striped one no room there.
    volumes = sorted(store["logicalVolumes"], key=lambda volume: not volume["striped"])
    decided = [(_logical_volume(plan, group, volume), volume) for volume in volumes]
    return [(filesystem, volume) for filesystem, volume in decided if filesystem]


def _existing(plan: Plan, store: Entry, name: str, disks: Sequence[Device]) -> Group | None:
    found = None
    for group in (each for each in plan.facts.groups if each.name == name):
        if not set(group.extents) & {disk.name for disk in plan.facts.store}:
            refuse(store, f"a volume group {name!r} exists on other disks; choose another name")
        found = group
    if found is None or any(disk.name in found.extents for disk in plan.erase):
        return None
    if found.has_missing_disks:
        unfinished = not plan.earlier.get("group", {"ready": True})["ready"] and not found.volumes
        if unfinished or any(plan.may_wipe(disk, store) for disk in disks):
            return None
        refuse(store, f"the volume group {name!r} has lost a disk; {wipe_advice(store)}")
    return found


def _logical_volume(plan: Plan, group: Group, volume: Entry) -> Filesystem | None:
    name, key = volume["name"], f"{group.name}/{volume['name']}"
    stripes, extents = _geometry(group, volume)
    plan.memory["sizes"][name] = plan.sizes[name] = volume["size"]
    if name not in group.volumes:
        _allocate(group, volume, extents, stripes)
        plan.new_logical_volumes.append((volume, stripes, extents))
        if not volume["mountPath"]:
            return None
        filesystem = filesystems.on_new_stack(plan, key, key, extents * group.extent_size, volume)
        filesystem.path = f"/dev/mapper/{mapper_name(group.name, name)}"
        return filesystem
    _resize(plan, group, volume, extents, stripes)
    devices = [each for each in plan.facts.inventory.devices.values() if each.size]
    device = next((e for e in devices if e.mapper_name == mapper_name(group.name, name)), None)
    plan.activate_group |= device is None
    if device is None or not volume["mountPath"]:
        return None
    advice = f"remove it with `lvremove {key}` if its data may go"
    filesystem = filesystems.on_stack(plan, key, device, volume, advice)
    filesystem.grow |= name in plan.extend and not filesystem.make
    return filesystem


def _geometry(group: Group, volume: Entry) -> tuple[int, int]:
    """Its stripes and extents."""
    stripes = len(group.extents) if volume["striped"] else 1
    total = sum(group.extents.values())
    return stripes, extents_for(volume["size"], group.extent_size, total, stripes)


def _resize(plan: Plan, group: Group, volume: Entry, extents: int, stripes: int) -> None:
    """Only a changed size in the input counts: a person may have extended the volume since."""
    name = volume["name"]
    has, asked_before = group.volumes[name], plan.earlier.get("sizes", {}).get(name)
    if asked_before == volume["size"] or extents == has:
        return
    size = in_words(has * group.extent_size)
    if extents > has:
        _allocate(group, volume, extents - has, stripes)
        plan.extend[name] = extents
        plan.memory["sizes"][name] = asked_before
    elif asked_before and extents < _geometry(group, _sized(volume, asked_before))[1]:
        problem = f"{group.name}/{name} has {size}, and shrinking it would lose data"
        refuse(volume, f"{problem}; ask for {asked_before} again, or remove it with lvremove")
    else:
        plan.notes.append(f"{group.name}/{name} has {size}, more than asked for, and stays so")


def _sized(volume: Entry, size: str) -> Entry:
    return Entry(volume, size=size)


def _allocate(group: Group, volume: Entry, extents: int, stripes: int) -> None:
    free = min(group.free.values()) * stripes if stripes > 1 else sum(group.free.values())
    if not 0 < extents <= free:
        needs, has = (in_words(count * group.extent_size) for count in (extents, free))
        problem = f"{group.name}/{volume['name']} needs {needs}, and the group has {has} for it"
        refuse(volume, f"{problem}; change its size")
    for name, spare in group.free.items():
        taken = extents // stripes if stripes > 1 else min(extents, spare)
        group.free[name] -= taken
        extents -= 0 if stripes > 1 else taken


def _new_uuid() -> str:
    digits = os.urandom(16).hex()
    cuts = (0, 6, 10, 14, 18, 22, 26, 32)
    return "-".join(digits[start:end] for start, end in zip(cuts, cuts[1:]))
