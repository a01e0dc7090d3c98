"""Decides for one filesystem: reuse it, make it, or refuse."""

from __future__ import annotations

from nodeprep.config.fields import Entry
from nodeprep.host.disks.devices import EBS_MODEL, MEBIBYTE, Device
from nodeprep.steps.storage.plan import Filesystem, Plan, in_words, new_uuid, refuse

# A filesystem leaves a short tail of its device unused, which no growing would take up.
_GROWTH_SLACK = 32 * MEBIBYTE
_SMALLEST = {"xfs": 300 * MEBIBYTE, "ext4": 8 * MEBIBYTE}


def on_disk(plan: Plan, disk: Device, entry: Entry) -> Filesystem:
    filesystem = Filesystem(str(disk), entry, disk, disk.size)
    if _reuse(plan, filesystem, disk.identity, disk, entry):
        return filesystem
    # Only the instance store goes blank by itself.
    if disk.model == EBS_MODEL and not plan.may_wipe(disk, entry):
        _refuse_if_lost(plan, disk.identity, disk, entry)
    plan.take(disk, entry, f"the {filesystem.kind} filesystem that is asked for")
    return make(plan, filesystem, disk.identity, entry)


def on_stack(plan: Plan, key: str, device: Device, entry: Entry, advice: str) -> Filesystem:
    """On an array or a logical volume that exists."""
    filesystem = Filesystem(str(device), entry, device, device.size)
    signature = plan.facts.signatures[device.name]
    chosen = plan.earlier.get("filesystems", {}).get(key, {})
    pending = bool(chosen) and not chosen["ready"]
    # Someone else made it, or a power cut undid lvcreate's clearing of an erased volume's.
    suspect = pending and device.is_logical_volume and signature.uuid != chosen["uuid"]
    if not suspect and _reuse(plan, filesystem, key, device, entry):
        return filesystem
    _refuse_if_lost(plan, key, device, entry)
    is_ours = pending and signature.unfinished and signature.uuid == chosen["uuid"]
    if (signature and not is_ours) or plan.facts.inventory.above(device):
        found = plan.describe(device)
        refuse(entry, f"{device} holds {found}, not nodeprep's {filesystem.kind}; {advice}")
    plan.written.append(device)
    filesystem.overwrite = True
    return make(plan, filesystem, key, entry)


def on_new_stack(plan: Plan, key: str, title: str, size: int, entry: Entry) -> Filesystem:
    filesystem = Filesystem(title, entry, None, size)
    filesystem.overwrite = True
    return make(plan, filesystem, key, entry)


def make(plan: Plan, filesystem: Filesystem, key: str, entry: Entry) -> Filesystem:
    """A rebuilt filesystem gets a new UUID, so that no old unit mounts it before it is filled."""
    if filesystem.size < _SMALLEST[filesystem.kind]:
        least = in_words(_SMALLEST[filesystem.kind])
        has = f"{filesystem.title} has {in_words(filesystem.size)}"
        refuse(entry, f"{has}, and {filesystem.kind} needs {least}; make it larger")
    chosen = plan.earlier.get("filesystems", {}).get(key, {"ready": True})
    is_fresh = chosen["ready"] or any(plan.erase.values())
    filesystem.uuid = new_uuid() if is_fresh else chosen["uuid"]
    filesystem.make = True
    plan.memory["filesystems"][key] = {"uuid": filesystem.uuid, "ready": False}
    plan.filesystems.append(filesystem)
    return filesystem


def _reuse(plan: Plan, filesystem: Filesystem, key: str, device: Device, entry: Entry) -> bool:
    signature = plan.facts.signatures[device.name]
    if signature.kind != filesystem.kind or signature.table or signature.unfinished:
        return False
    for upper in plan.facts.inventory.above(device):
        refuse(entry, f"{device} is in use by {upper}; release it, or name another disk")
    for other in plan.filesystems:
        if other.uuid == signature.uuid:
            problem = f"{device} and {other.title} have the same filesystem UUID"
            refuse(entry, f"{problem}; give one a new UUID with xfs_admin -U or tune2fs -U")
    filesystem.uuid = signature.uuid
    size = plan.facts.filesystem_sizes.get(device.name, device.size)
    filesystem.grow = has_room_to_grow(device, size) and not is_read_only(entry["mountOptions"])
    plan.memory["filesystems"][key] = {"uuid": signature.uuid, "ready": True}
    plan.filesystems.append(filesystem)
    return True


def has_room_to_grow(device: Device, filesystem_size: int) -> bool:
    return device.size - filesystem_size >= _GROWTH_SLACK


def is_read_only(options: str) -> bool:
    return "ro" in options.split(",")


def _refuse_if_lost(plan: Plan, key: str, device: Device, entry: Entry) -> None:
    chosen = plan.earlier.get("filesystems", {}).get(key, {})
    if chosen.get("ready") and not plan.facts.signatures[device.name]:
        refuse(
            entry,
            f"{device} held the filesystem {chosen['uuid']} and now shows none, so it may be "
            "damaged; repair it, or run mkfs on it yourself to start afresh",
        )
