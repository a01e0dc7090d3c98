"""Finds a disk by what EC2 calls it, since the kernel's names change between boots."""

from __future__ import annotations

import os
import re

from nodeprep.host.disks.devices import (
    EBS_MODEL,
    INSTANCE_STORE_MODEL,
    Device,
    Inventory,
    attribute,
    number_of,
)
from nodeprep.host.machine import Host

_NVME_ADMIN_COMMAND = 0xC0484E41
_IDENTIFY = 0x06
_IDENTIFY_CONTROLLER = 1
_IDENTIFY_BYTES = 4096
_AMAZON_VENDOR = b"\x0f\x1d"


def instance_type() -> str:
    """As Nitro's firmware gives it."""
    return attribute("/sys/devices/virtual/dmi/id/product_name")


def instance_store(host: Host, inventory: Inventory) -> list[Device]:
    disks = [
        device
        for device in inventory.devices.values()
        if device.model == INSTANCE_STORE_MODEL and not device.is_partition
    ]
    if not disks and "xvda" in inventory.devices and host.metadata.enabled:
        disks = _xen_instance_store(host, inventory)
    return sorted(disks, key=lambda disk: disk.identity)


def _xen_instance_store(host: Host, inventory: Inventory) -> list[Device]:
    """Xen's disks have no model. Metadata may list some that the instance doesn't have."""
    folder = "meta-data/block-device-mapping/"
    keys = [key for key in (host.metadata.get(folder) or "").split() if key.startswith("ephemeral")]
    names = {f"xvd{_letters(host.metadata.get(folder + key) or '')}" for key in keys}
    return [inventory.devices[name] for name in names if name in inventory.devices]


def find(inventory: Inventory, name: str) -> Device | None:
    """The device for a volume id, a mapping name in either spelling, or a path."""
    devices = inventory.devices.values()
    if name.startswith("vol-"):
        return next((device for device in devices if device.identity == name), None)
    letters = _letters(name)
    for path in [name, *([f"/dev/xvd{letters}", f"/dev/sd{letters}"] if letters else [])]:
        number = number_of(path)
        if number:
            return inventory.numbered(number)
    # Not every image has the udev rule that links mapping names.
    for device in devices if letters else ():
        is_volume = device.model == EBS_MODEL and not device.is_partition
        if is_volume and _letters(mapping_name(_identify(device.path))) == letters:
            return device
    return None


def _letters(name: str) -> str:
    """What `/dev/sdb` and `xvdb` have in common."""
    match = re.fullmatch(r"(?:/dev/)?(?:sd|xvd)([a-z]+\d*)", name.strip())
    return match[1] if match else ""


def mapping_name(identify_reply: bytes) -> str:
    if not identify_reply.startswith(_AMAZON_VENDOR):
        return ""
    return identify_reply[3072:3104].decode(errors="replace").strip(" \0")


def _identify(path: str) -> bytes:
    import array
    import fcntl
    import struct

    reply = array.array("B", bytes(_IDENTIFY_BYTES))
    address = reply.buffer_info()[0]
    # struct nvme_admin_cmd: opcode, data address, data length and command dword 10.
    command = struct.pack("=B23xQ4xII28x", _IDENTIFY, address, len(reply), _IDENTIFY_CONTROLLER)
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            fcntl.ioctl(descriptor, _NVME_ADMIN_COMMAND, bytearray(command))
        finally:
            os.close(descriptor)
    except OSError:
        return b""
    return reply.tobytes()
