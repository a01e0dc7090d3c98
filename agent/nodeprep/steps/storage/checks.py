"""What is wrong with the storage that nodeprep set up, for `doctor`. It changes nothing."""

from __future__ import annotations

from nodeprep.engine.records import Records
from nodeprep.host.disks.devices import attribute, number_of, read_inventory
from nodeprep.host.machine import Host
from nodeprep.host.systemd import UNIT_DIRECTORY
from nodeprep.steps.storage import units


def problems(host: Host, records: Records | None = None) -> list[str]:
    if not host.live:
        return []
    installed, inventory = units.read_installed(host), read_inventory()
    found = []
    for path, text in sorted(installed.ours.items()):
        mounted = inventory.mounted_at(path)
        what = units.setting(text, "What")
        device = inventory.numbered(mounted.number) if mounted else None
        if mounted is None:
            gone = what.startswith("/dev/") and not number_of(what)
            cause = f", because {what} is not attached" if gone else ""
            found.append(f"{path} is not mounted{cause}, so kubelet can't start")
        elif number_of(what) not in ("", mounted.number):
            found.append(
                f"{path} is mounted from {device or 'another filesystem'}, not from {what}"
            )
        elif device and mounted.root == "/" and _is_degraded(device.name):
            found.append(f"the array under {path} has lost a disk")
    has_group = f"{UNIT_DIRECTORY}/{units.GROUP_SERVICE}" in installed.files
    if has_group and not host.files.exists(units.GROUP_ACTIVE):
        found.append("the volume group is not active, so kubelet can't start")
    return found


def _is_degraded(name: str) -> bool:
    return attribute(f"/sys/class/block/{name}/md/degraded") not in ("", "0")
