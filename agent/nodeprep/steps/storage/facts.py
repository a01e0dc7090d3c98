"""All that the decision about disks rests on, gathered without changing anything."""

from __future__ import annotations

import time
from typing import Any, Callable, Dict, Mapping, Sequence

from nodeprep.config.errors import StepError
from nodeprep.config.fields import Entry
from nodeprep.host.disks import naming
from nodeprep.host.disks.devices import INSTANCE_STORE_MODEL, Device, Inventory, read_inventory
from nodeprep.host.disks.groups import Group, read_groups
from nodeprep.host.disks.signatures import PHYSICAL_VOLUME, Signature, filesystem_size, probe
from nodeprep.host.machine import Host
from nodeprep.steps.storage import units
from nodeprep.steps.storage.layout import Layout

# What earlier runs on this instance chose and did; `plan.Plan` describes its keys.
Memory = Dict[str, Any]
_POLL_SECONDS = 0.25
_GROWN = ("xfs", "ext4")


class NotAttached(StepError):
    """A volume that the input names has not appeared."""


class Facts:
    def __init__(
        self,
        inventory: Inventory,
        signatures: Mapping[str, Signature],
        *,
        store: Sequence[Device] = (),
        volumes: Sequence[Device] = (),
        groups: Sequence[Group] = (),
        installed: units.Installed | None = None,
        filesystem_sizes: Mapping[str, int] | None = None,
        instance_type: str = "",
    ) -> None:
        self.inventory = inventory
        self.signatures = signatures
        self.store = store
        # The device for each of the layout's volumes, in order.
        self.volumes = volumes
        self.groups = groups
        self.installed = installed or units.Installed()
        # By device name, for the filesystems that are mounted.
        self.filesystem_sizes = filesystem_sizes or {}
        self.instance_type = instance_type


def gather(
    host: Host, layout: Layout, memory: Memory, waiting: Callable[[str], None] | None
) -> Facts:
    """Waits for a volume only if there is a `waiting` to tell."""
    inventory, volumes = _find_volumes(layout.volumes, memory.get("named", {}), waiting)
    store = naming.instance_store(host, inventory) if layout.store else []
    probed = {disk.name: disk for disk in [*store, *volumes]}
    for disk in list(probed.values()):
        for upper in inventory.above(disk):
            # Other people's logical volumes can be many, and suspended.
            if upper.size and (upper.is_array or upper.mapper_name in layout.mapper_names):
                probed[upper.name] = upper
    signatures = probe(host, list(probed.values()))
    has_lvm = any(signature.kind == PHYSICAL_VOLUME for signature in signatures.values())
    asks_lvm = (has_lvm or (layout.group and store)) and host.processes.which("lvm")
    sizes = {}
    for name, device in probed.items():
        for mount in filter(None, map(inventory.mounted_at, layout.paths)):
            if mount.number == device.number and signatures[name].kind in _GROWN:
                sizes[name] = filesystem_size(device, signatures[name].kind, mount.path)
    return Facts(
        inventory,
        signatures,
        store=store,
        volumes=volumes,
        groups=read_groups(host, inventory) if asks_lvm else (),
        installed=units.read_installed(host),
        filesystem_sizes=sizes,
        instance_type=naming.instance_type(),
    )


def _find_volumes(
    volumes: Sequence[Entry], named: Mapping[str, str], waiting: Callable[[str], None] | None
) -> tuple[Inventory, list[Device]]:
    started = time.monotonic()
    told = set()
    while True:
        inventory = read_inventory()
        found = [_find(inventory, volume["device"], named) for volume in volumes]
        absent = [volume for volume, device in zip(volumes, found) if device is None]
        if not absent:
            return inventory, [device for device in found if device]
        for volume in absent:
            name, seconds = volume["device"], volume["waitSeconds"]
            shown = f"{name} (which was {named[name]})" if name in named else name
            if not waiting or time.monotonic() - started >= seconds:
                waited = f" after {seconds} seconds" if waiting else ""
                raise NotAttached(
                    f"{volume.where}: no block device {shown} is attached{waited}; attach it, "
                    "raise waitSeconds, or take it out of the input"
                )
            if name not in told:
                told.add(name)
                waiting(f"waiting up to {seconds} seconds for {shown}")
        time.sleep(_POLL_SECONDS)


def _find(inventory: Inventory, name: str, named: Mapping[str, str]) -> Device | None:
    """A kernel name keeps to the disk that it first meant, whatever that is called now."""
    meant = named.get(name, "")
    found = next((each for each in inventory.devices.values() if each.identity == meant), None)
    if found or meant.startswith("vol-"):
        return found
    device = naming.find(inventory, name)
    if not meant or (device and device.model == INSTANCE_STORE_MODEL):
        return device
    # A stop and start has replaced an instance-store disk, and a volume may have its name now.
    store = [each for each in inventory.devices.values() if each.model == INSTANCE_STORE_MODEL]
    return store[0] if len(store) == 1 and "-part" not in meant else None
