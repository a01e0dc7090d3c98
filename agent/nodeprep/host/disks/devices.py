"""The kernel's block devices, how they are stacked, and what is mounted from them."""

from __future__ import annotations

import os
import stat
from typing import Iterable, Sequence

INSTANCE_STORE_MODEL = "Amazon EC2 NVMe Instance Storage"
EBS_MODEL = "Amazon Elastic Block Store"
MEBIBYTE = 1024 * 1024
_SYSFS = "/sys/class/block"
_SECTOR = 512


class Device:
    """`name` is the kernel's, and changes between boots. `identity` doesn't."""

    def __init__(
        self,
        name: str,
        number: str,
        size: int,
        identity: str,
        *,
        model: str = "",
        lower: Sequence[str] = (),
        is_partition: bool = False,
        mapper_name: str = "",
        read_only: bool = False,
    ) -> None:
        self.name = name
        self.path = f"/dev/{name}"
        self.number = number
        self.size = size
        self.identity = identity
        self.model = model
        # What it is made of: a partition's disk, an array's members, a loop's backing device.
        self.lower = lower
        self.is_partition = is_partition
        self.mapper_name = mapper_name
        self.read_only = read_only

    @property
    def is_array(self) -> bool:
        return self.name.startswith("md") and not self.is_partition

    @property
    def is_logical_volume(self) -> bool:
        return self.identity.startswith("LVM-")

    def __str__(self) -> str:
        if self.mapper_name:
            return f"/dev/mapper/{self.mapper_name}"
        return self.path if self.identity == self.name else f"{self.path} ({self.identity})"


class Mounted:
    """`root` is the directory of the filesystem that shows at `path`: "/" unless it is a bind."""

    def __init__(self, path: str, number: str, root: str = "/") -> None:
        self.path = path
        self.number = number
        self.root = root


class Inventory:
    def __init__(
        self, devices: Iterable[Device], mounts: Sequence[Mounted], swap: Sequence[str] = ()
    ) -> None:
        self.devices = {device.name: device for device in devices}
        self.mounts = mounts
        self.swap = swap

    def numbered(self, number: str) -> Device | None:
        return next((each for each in self.devices.values() if each.number == number), None)

    def mounted_at(self, path: str) -> Mounted | None:
        return next((mount for mount in reversed(self.mounts) if mount.path == path), None)

    def above(self, device: Device) -> list[Device]:
        """All that is made of the device. Each comes before what it is made of."""
        found: list[Device] = []
        for upper in self.devices.values():
            if device.name in upper.lower:
                found += [each for each in [*self.above(upper), upper] if each not in found]
        return found

    def disks_under(self, device: Device) -> list[Device]:
        lower = [self.devices[name] for name in device.lower if name in self.devices]
        return [disk for each in lower for disk in self.disks_under(each)] or [device]


def read_inventory() -> Inventory:
    devices = filter(None, map(_read_device, sorted(_names(_SYSFS))))
    swap = [_unescape(line.split()[0]) for line in attribute("/proc/swaps").splitlines()[1:]]
    return Inventory(devices, read_mounts(), list(filter(None, map(number_of, swap))))


def read_mounts() -> list[Mounted]:
    mounts = []
    with open("/proc/self/mountinfo", errors="surrogateescape") as table:
        for line in table:
            fields = line.split(" ")
            number, source = fields[2], fields[-2]
            # btrfs reports a number of its own, not its device's.
            if number.startswith("0:") and source.startswith("/dev/"):
                number = number_of(_unescape(source)) or number
            mounts.append(Mounted(_unescape(fields[4]), number, _unescape(fields[3])))
    return mounts


def number_of(path: str) -> str:
    """ "major:minor" of the block device at a path, or nothing."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    if not stat.S_ISBLK(status.st_mode):
        return ""
    return f"{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}"


def attribute(path: str) -> str:
    """One of the kernel's small files; nothing where it is absent."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""


def _read_device(name: str) -> Device | None:
    folder = f"{_SYSFS}/{name}"
    size = int(attribute(f"{folder}/size") or 0) * _SECTOR
    lower = _names(f"{folder}/slaves")
    if not size and not lower:
        return None
    number = attribute(f"{folder}/dev")
    if not number:
        return None
    partition = attribute(f"{folder}/partition")
    disk = os.path.dirname(os.path.realpath(folder)) if partition else folder
    if partition:
        lower = [os.path.basename(disk)]
    elif name.startswith("loop"):
        backing = number_of(attribute(f"{folder}/loop/backing_file"))
        lower = [os.path.basename(os.readlink(f"/sys/dev/block/{backing}"))] if backing else []
    return Device(
        name,
        number,
        size,
        _identity(disk) + (f"-part{partition}" if partition else ""),
        model=attribute(f"{disk}/device/model"),
        lower=lower,
        is_partition=bool(partition),
        mapper_name=attribute(f"{folder}/dm/name") if name.startswith("dm-") else "",
        read_only=attribute(f"{folder}/ro") == "1",
    )


def _identity(folder: str) -> str:
    name = os.path.basename(folder)
    if name.startswith("nvme"):
        serial = attribute(f"{folder}/device/serial")
        namespace = name.rpartition("n")[2]
        if serial.startswith("vol") and not serial.startswith("vol-"):
            serial = f"vol-{serial[3:]}"
        return (serial or name) + ("" if namespace == "1" else f"-ns{namespace}")
    places = ("dm/uuid", "loop/backing_file", "serial", "device/wwid")
    return next(filter(None, (attribute(f"{folder}/{place}") for place in places)), name)


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _unescape(field: str) -> str:
    first, *escaped = field.split("\\")
    return first + "".join(chr(int(part[:3], 8)) + part[3:] for part in escaped)
