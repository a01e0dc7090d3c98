"""What a run will do to the disks, and the rule for when a disk may be written."""

from __future__ import annotations

import os
from typing import NoReturn, Sequence

from nodeprep.config.errors import StepError
from nodeprep.config.fields import Entry
from nodeprep.host.disks.devices import Device
from nodeprep.host.disks.signatures import ARRAY_MEMBER, PHYSICAL_VOLUME
from nodeprep.host.locks import RUN_DIRECTORY
from nodeprep.host.paths import is_within
from nodeprep.steps.storage.facts import Facts, Memory

_SPENT = "spent"


class Filesystem:
    """`device` is None while what it goes on is still to be made, or is inactive."""

    def __init__(self, title: str, entry: Entry, device: Device | None, size: int) -> None:
        self.title = title
        self.kind: str = entry["filesystem"]
        self.device = device
        self.size = size
        # Where a logical volume will appear. An array's name is known only once it is made.
        self.path = device.path if device else ""
        self.uuid = ""
        self.make = False
        self.grow = False
        # What is in the way is nodeprep's own, so mkfs need not look.
        self.overwrite = False


class Mount:
    """A whole filesystem, or with `parent` one directory of another mount."""

    def __init__(
        self, path: str, filesystem: Filesystem, entry: Entry, parent: Mount | None = None
    ) -> None:
        self.path = path
        self.filesystem = filesystem
        self.options: str = entry["mountOptions"]
        self.services: Sequence[str] = entry["services"]
        self.parent = parent
        self.source = ""
        self.mounted = False
        # Mounted as asked by a unit or an fstab line that isn't nodeprep's, which is left alone.
        self.adopted = False
        # What the directory holds now may be copied onto it.
        self.takes_content = False
        # Its filesystem has not been mounted here before.
        self.is_new = False


class NewArray:
    def __init__(self, level: str, uuid: str, disks: Sequence[Device]) -> None:
        self.level = level
        self.uuid = uuid
        self.disks = disks


class Plan:
    """`memory` is recorded before the first write, and has these keys:

    store, type   the instance store's serials, and the instance type that had them
    named         the disk that each kernel name in the input first meant
    array, group  the UUIDs chosen for the array and for the physical volumes
    filesystems   the UUID chosen for each; like those two, with `ready` once it is complete
    numbers       each separate disk's place under the mount directory
    sizes         each logical volume's size as last asked for
    wipes         for each disk with `wipe: true`, what is being erased, or that its turn is over
    """

    def __init__(self, facts: Facts, earlier: Memory) -> None:
        self.facts = facts
        self.earlier = earlier
        self.memory: Memory = {"filesystems": {}, "wipes": {}}
        self.notes: list[str] = []
        # These come first, and the plan is then made again, since they show what is inside.
        self.assemble: NewArray | None = None
        self.activate_group = False
        self.remove_unfinished_volume = False
        self.unmount: list[str] = []
        self.deactivate: list[Device] = []
        # Each with what it holds, or with nothing if that is nodeprep's own unfinished work.
        self.erase: dict[Device, str] = {}
        self.written: list[Device] = []
        self.array: NewArray | None = None
        self.group = ""
        self.create_group = False
        self.new_physical_volumes: dict[Device, str] = {}
        # Each with its stripes and extents.
        self.new_logical_volumes: list[tuple[Entry, int, int]] = []
        self.extend: dict[str, int] = {}
        self.sizes: dict[str, str] = {}
        self.filesystems: list[Filesystem] = []
        self.mounts: list[Mount] = []
        # nodeprep's mounts that the input no longer has, and that stay because they are mounted.
        self.kept: list[str] = []

    def finished_memory(self) -> Memory:
        """The memory once all that was to be made is complete."""
        memory = {**self.memory, "wipes": dict.fromkeys(self.memory["wipes"], _SPENT)}
        ready = {key: {**each, "ready": True} for key, each in memory["filesystems"].items()}
        memory.update(filesystems=ready, sizes=self.sizes)
        for key in {"array", "group"} & set(memory):
            memory[key] = {**memory[key], "ready": True}
        return memory

    def admit(self, disk: Device, entry: Entry) -> None:
        """Every disk passes through here first, whatever it holds."""
        inventory = self.facts.inventory
        root = inventory.mounted_at("/")
        uses = [(root.number, "the root filesystem")] if root else []
        for number, use in uses + [(number, "swap") for number in inventory.swap]:
            used = inventory.numbered(number)
            if used and set(inventory.disks_under(used)) & set(inventory.disks_under(disk)):
                refuse(entry, f"{disk} is on the disk that holds {use}; name another")
        if entry["wipe"]:
            self.memory["wipes"][disk.identity] = _SPENT

    def may_wipe(self, disk: Device, entry: Entry) -> bool:
        """An erasure that was cut short goes on, if the disk still holds the same."""
        turn = self.earlier.get("wipes", {}).get(disk.identity)
        signature = self.facts.signatures[disk.name]
        # Xen hands out new disks under the old names after a stop and start, formatted as ext3.
        is_new = disk in self.facts.store and disk.name[:3] == "xvd" and signature.kind == "ext3"
        return bool(entry["wipe"]) and (is_new or turn in (None, str(signature)))

    def take(self, disk: Device, entry: Entry, purpose: str) -> None:
        """Arranges for the disk to be blank and unused, or refuses."""
        stack = self.facts.inventory.above(disk)
        mounts = self.mounts_of([*stack, disk], entry)
        for upper in stack:
            if not (upper.is_array or upper.is_logical_volume or upper.is_partition):
                refuse(entry, f"{disk} is in use by {upper}; release it, or name another disk")
        if disk.read_only:
            refuse(entry, f"{disk} is read-only, so it can't be used for {purpose}")
        signature = self.facts.signatures[disk.name]
        if (signature or stack) and not mounts and self._is_unfinished_work(disk):
            self.erase[disk] = ""
        elif signature or stack:
            found = self.describe(disk)
            if not self.may_wipe(disk, entry):
                refuse(entry, f"{disk} holds {found}, not {purpose}; {wipe_advice(entry)}")
            self.memory["wipes"][disk.identity] = str(signature)
            self.erase[disk] = found
        self.unmount += [path for path in mounts if path not in self.unmount]
        self.deactivate += [e for e in stack if not e.is_partition and e not in self.deactivate]
        self.written.append(disk)

    def mounts_of(self, devices: Sequence[Device], entry: Entry) -> list[str]:
        """Where nodeprep or setup-local-disks mounted them. Anyone else's mount is refused."""
        paths = []
        for mount in self.facts.inventory.mounts:
            device = next((each for each in devices if each.number == mount.number), None)
            if device and not is_within(mount.path, RUN_DIRECTORY):
                if not self.facts.installed.is_managed(mount.path):
                    advice = "drain the node" if "/kubelet/" in mount.path else "unmount it"
                    refuse(entry, f"{device} is in use: it is mounted on {mount.path}; {advice}")
                paths.append(mount.path)
        return paths

    def describe(self, disk: Device) -> str:
        signature = self.facts.signatures[disk.name]
        for group in self.facts.groups:
            if disk.name in group.extents:
                return f"{signature} of the volume group {group.name!r}"
        stack = self.facts.inventory.above(disk)
        return str(signature) if signature else ", ".join(map(str, stack))

    def _is_unfinished_work(self, disk: Device) -> bool:
        """It has a UUID that a run chose and did not see through, and can't hold any data."""
        signature = self.facts.signatures[disk.name]
        stack = self.facts.inventory.above(disk)
        if signature.kind == ARRAY_MEMBER:
            array = self.earlier.get("array", {})
            if array.get("uuid") != signature.uuid or array["ready"]:
                return False
            inside = [self.facts.signatures[e.name] for e in stack if e.is_array and e.size]
            if inside:
                return all(not each or each.unfinished for each in inside)
            members = [e for e in self.facts.signatures.values() if e.uuid == signature.uuid]
            return len(members) < signature.members
        if signature.kind == PHYSICAL_VOLUME:
            group = self.earlier.get("group", {})
            used = any(disk.name in each.extents and each.volumes for each in self.facts.groups)
            chosen = group.get("disks", {}).get(disk.identity)
            return chosen == signature.uuid and not (group["ready"] or used or stack)
        filesystem = self.earlier.get("filesystems", {}).get(disk.identity, {})
        is_chosen = filesystem.get("uuid") == signature.uuid and not filesystem["ready"]
        return is_chosen and signature.unfinished


def wipe_advice(entry: Entry) -> str:
    if entry.get("wipe"):
        return (
            "`wipe: true` has had its one turn for this disk. To give it another, apply what the "
            "disk has now without `wipe`, or erase the disk yourself with wipefs"
        )
    return "nothing was changed. Add `wipe: true` to destroy what it holds"


def refuse(entry: Entry, problem: str) -> NoReturn:
    raise StepError(f"{entry.where}: {problem}")


def new_uuid() -> str:
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"


def in_words(size: int) -> str:
    return f"{size / 1024**3:.1f} GiB" if size >= 1024**3 else f"{size // 1024**2} MiB"
