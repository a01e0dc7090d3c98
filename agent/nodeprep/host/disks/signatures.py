"""What a device holds, read from the device itself: udev's database can be stale."""

from __future__ import annotations

import fcntl
import os
from typing import Sequence

from nodeprep.config.errors import StepError
from nodeprep.host.disks.devices import Device
from nodeprep.host.machine import Host

ARRAY_MEMBER = "linux_raid_member"
PHYSICAL_VOLUME = "LVM2_member"
SEVERAL = "several"
_BLKID_AMBIVALENT = 8
_XFS_GEOMETRY = 0x80705864  # XFS_IOC_FSGEOMETRY_V1
_XFS_GEOMETRY_BYTES = 112
_EXT4_64BIT = 0x80


class Signature:
    """False for a blank device. `kind` is blkid's TYPE, and `table` its PTTYPE."""

    def __init__(
        self,
        kind: str = "",
        uuid: str = "",
        *,
        label: str = "",
        table: str = "",
        unfinished: bool = False,
        level: str = "",
        members: int = 0,
    ) -> None:
        self.kind = kind
        self.uuid = uuid
        self.label = label
        self.table = table
        # mkfs.xfs was cut short, so the kernel has never mounted this filesystem.
        self.unfinished = unfinished
        self.level = level
        self.members = members

    def __bool__(self) -> bool:
        return bool(self.kind or self.table)

    def __str__(self) -> str:
        kinds = {
            "": "",
            ARRAY_MEMBER: f"a member of the {self.level or 'md'} array",
            PHYSICAL_VOLUME: "an LVM physical volume",
            SEVERAL: "several conflicting signatures",
            "xfs": "an unfinished xfs filesystem" if self.unfinished else "an xfs filesystem",
            **{name: f"an {name} filesystem" for name in ("ext2", "ext3", "ext4")},
        }
        table = f"a {self.table} partition table" if self.table else ""
        what = " and ".join(filter(None, [kinds.get(self.kind, f"{self.kind} data"), table]))
        label = f" {self.label!r}" if self.label else ""
        return (what or "no signature") + label + (f" (UUID {self.uuid})" if self.uuid else "")


def probe(host: Host, devices: Sequence[Device]) -> dict[str, Signature]:
    """Signatures by device name, from one process. A device that can't be read is an error."""
    found = {}
    remaining = list(devices)
    while remaining:
        # With -i, blkid prints something for a blank device too, and goes on to the next.
        argv = ["blkid", "-p", "-i", "-o", "export", *(device.path for device in remaining)]
        finished = host.processes.query(argv, check=False)
        for block in filter(str.strip, finished.stdout.split("\n\n")):
            values = dict(line.partition("=")[::2] for line in block.splitlines())
            if values.get("DEVNAME") == remaining[0].path:
                device = remaining.pop(0)
                found[device.name] = _signature(device, values)
        if remaining and finished.status == _BLKID_AMBIVALENT:
            found[remaining.pop(0).name] = Signature(SEVERAL)
        elif remaining:
            raise finished.failure(f"could not read {remaining[0]}, so it was left alone")
    return found


def _signature(device: Device, values: dict[str, str]) -> Signature:
    signature = Signature(
        values.get("TYPE", ""),
        values.get("UUID") or values.get("PTUUID", ""),
        label=values.get("LABEL", "").replace("\\", ""),
        table=values.get("PTTYPE", ""),
    )
    # Always read: some versions of blkid take a read error for a blank device.
    head = _read(device, 8192)
    if signature.kind == "xfs":
        signature.unfinished = head[126] != 0  # sb_inprogress
    elif signature.kind == ARRAY_MEMBER and values.get("VERSION") == "1.2":
        signature.level = f"raid{_number(head, 4096 + 72)}"
        signature.members = _number(head, 4096 + 92)
    return signature


def filesystem_size(device: Device, kind: str, mount_path: str) -> int:
    """The bytes of its device that a mounted filesystem spans."""
    if kind == "xfs":
        # The superblock on the device lags behind a mounted XFS.
        descriptor = os.open(mount_path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            geometry = fcntl.ioctl(descriptor, _XFS_GEOMETRY, bytes(_XFS_GEOMETRY_BYTES))
        finally:
            os.close(descriptor)
        return _number(geometry, 0) * _number(geometry, 32, 8)
    superblock = _read(device, 2048)[1024:]
    high = _number(superblock, 0x150) if _number(superblock, 0x60) & _EXT4_64BIT else 0
    return (high << 32 | _number(superblock, 4)) * 1024 << _number(superblock, 24)


def _read(device: Device, count: int) -> bytes:
    try:
        with open(device.path, "rb", buffering=0) as file:
            return file.read(count).ljust(count, b"\0")
    except OSError as error:
        raise StepError(f"{device} can't be read, so it was left alone: {error.strerror}") from None


def _number(data: bytes, offset: int, size: int = 4) -> int:
    return int.from_bytes(data[offset : offset + size], "little")
