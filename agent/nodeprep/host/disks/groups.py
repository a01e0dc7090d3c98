"""LVM's volume groups as they are, from one process that takes no lock and writes nothing."""

from __future__ import annotations

from nodeprep.host.disks.devices import Inventory, number_of
from nodeprep.host.machine import Host

# lvcreate lists a volume before it clears it, so a crash can leave old data showing in a new one.
# Each is made under this name, and gets its own once it is clear.
UNFINISHED_VOLUME = "nodeprep-unfinished"
_COLUMNS = "pv_name,vg_name,vg_uuid,vg_extent_size,pv_pe_count,pv_pe_alloc_count,lv_name,lv_size"


class Group:
    def __init__(self, name: str, extent_size: int) -> None:
        self.name = name
        self.extent_size = extent_size
        self.has_missing_disks = False
        # Counts of extents: in all and free by device name, and used by logical volume.
        self.extents: dict[str, int] = {}
        self.free: dict[str, int] = {}
        self.volumes: dict[str, int] = {}


def read_groups(host: Host, inventory: Inventory) -> list[Group]:
    argv = ["lvm", "pvs", "--readonly", "--noheadings", "--nosuffix", "--units", "b"]
    finished = host.processes.query([*argv, "--separator", "|", "-o", _COLUMNS], check=False)
    rows = [line.strip().split("|") for line in finished.stdout.splitlines() if "|" in line]
    if not finished.ok and not rows:
        raise finished.failure()
    groups: dict[str, Group] = {}
    for path, name, uuid, extent_size, extents, used, volume, volume_size in rows:
        if not name:
            continue
        group = groups.setdefault(uuid, Group(name, int(extent_size)))
        device = inventory.numbered(number_of(path))
        if device:
            group.extents[device.name] = int(extents)
            group.free[device.name] = int(extents) - int(used)
        else:
            group.has_missing_disks = True
        if volume:
            group.volumes[volume] = int(volume_size) // group.extent_size
    return list(groups.values())


def mapper_name(group: str, volume: str) -> str:
    return "-".join(name.replace("-", "--") for name in (group, volume))
