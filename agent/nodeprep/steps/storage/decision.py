"""Turns the layout, the facts and the memory into a plan, or refuses. It touches nothing."""

from __future__ import annotations

from typing import Sequence

from nodeprep.config.errors import StepError
from nodeprep.config.fields import Entry
from nodeprep.host.disks.devices import Device
from nodeprep.host.disks.signatures import ARRAY_MEMBER, PHYSICAL_VOLUME
from nodeprep.host.paths import is_within
from nodeprep.steps.storage import arrays, filesystems, groups
from nodeprep.steps.storage.facts import Facts, Memory
from nodeprep.steps.storage.layout import ARRAY_LAYOUTS, KUBELET, SOCI, Layout, name_on_array
from nodeprep.steps.storage.plan import Filesystem, Mount, Plan, refuse

DRAIN = "drain the node (kubectl drain), then run this again"


def decide(layout: Layout, facts: Facts, earlier: Memory) -> Plan:
    plan = Plan(facts, earlier)
    _admit_disks(plan, layout)
    wanted: list[tuple[Mount, Entry]] = []
    if layout.store:
        wanted += _instance_store(plan, layout, layout.store)
    for entry, disk in zip(layout.volumes, facts.volumes):
        wanted.append(_whole(filesystems.on_disk(plan, disk, entry), entry))
    _refuse_wider_damage(plan)
    plan.unmount.sort(reverse=True)
    for mount, entry in wanted:
        _settle(plan, mount, entry)
    if not (plan.assemble or plan.activate_group):
        _keep_dropped_mounts(plan)
    return plan


def _admit_disks(plan: Plan, layout: Layout) -> None:
    inventory = plan.facts.inventory
    uses = [(layout.store, disk) for disk in plan.facts.store if layout.store]
    taken: dict[str, Entry] = {}
    for entry, disk in [*uses, *zip(layout.volumes, plan.facts.volumes)]:
        plan.admit(disk, entry)
        for each in [disk, *inventory.above(disk)]:
            if taken.setdefault(each.name, entry) is not entry:
                refuse(entry, f"{each} is also used at {taken[each.name].where}; use it once")
        if entry.get("device", "").startswith("/dev/nvme"):
            plan.memory.setdefault("named", {})[entry["device"]] = disk.identity
            plan.notes.append(f"{entry['device']} means {disk.identity} after a reboot too")


def _instance_store(plan: Plan, layout: Layout, store: Entry) -> list[tuple[Mount, Entry]]:
    disks = list(plan.facts.store)
    missing = _missing_disks(plan, store)
    if not disks:
        if store["required"]:
            refuse(store, "this instance has no instance store, and the input requires it")
        plan.notes.append("this instance has no instance store, so instanceStore is not applied")
        return []
    plan.notes += layout.notes
    if store["layout"] == "mount":
        return _separate_disks(plan, store, disks)
    wanted: list[tuple[Mount, Entry]] = []
    if store["layout"] in ARRAY_LAYOUTS:
        count = store["arrayDisks"] - len(missing) if store["arrayDisks"] else len(disks)
        if store["arrayDisks"] and count >= len(disks):
            has = f"this instance has {len(disks)} disks"
            refuse(store, f"{has}, so arrayDisks: {count} leaves none for the group; lower it")
        # A disk keeps the role that it has, whatever the order of serials.
        ranks = {ARRAY_MEMBER: 0, PHYSICAL_VOLUME: 2}
        disks.sort(key=lambda disk: ranks.get(plan.facts.signatures[disk.name].kind, 1))
        filesystem = arrays.decide(plan, store, disks[:count])
        wanted += _array_mounts(plan, layout, store, filesystem) if filesystem else []
        disks = disks[count:]
    if layout.group:
        wanted += [_whole(*each) for each in groups.decide(plan, store, layout.group, disks)]
    return wanted


def _missing_disks(plan: Plan, store: Entry) -> list[str]:
    """Disks that have failed, as opposed to those that a stop and start has replaced."""
    facts = plan.facts
    present = [disk.identity for disk in facts.store]
    before = (
        plan.earlier.get("store", []) if plan.earlier.get("type") == facts.instance_type else []
    )
    survivors = [e for e in facts.store if e.identity in before and facts.signatures[e.name]]
    missing = [name for name in before if name not in present]
    if (present and not survivors) or any(plan.may_wipe(disk, store) for disk in survivors):
        missing = []
    if missing and (store["layout"] != "raid10" or not present):
        refuse(
            store,
            f"the instance store has lost {', '.join(missing)}; stop and start the instance, or "
            "replace it. To go on without the instance store, use layout none",
        )
    plan.memory.update(store=sorted(present + missing), type=facts.instance_type)
    return missing


def _separate_disks(plan: Plan, store: Entry, disks: Sequence[Device]) -> list[tuple[Mount, Entry]]:
    """A disk keeps its number, from where it is mounted or from the memory."""
    numbers: dict[str, int] = {}
    places = {f"{store['mountPath']}/{number}": number for number in range(1, len(disks) + 1)}
    for mount in plan.facts.inventory.mounts:
        for disk in disks:
            if mount.number == disk.number and mount.path in places:
                numbers[disk.identity] = places[mount.path]
    for disk in disks:
        remembered = plan.earlier.get("numbers", {}).get(disk.identity)
        if remembered in places.values() and remembered not in numbers.values():
            numbers.setdefault(disk.identity, remembered)
    for disk in disks:
        if disk.identity not in numbers:
            numbers[disk.identity] = min(set(places.values()) - set(numbers.values()))
    plan.memory["numbers"] = numbers
    paths = [f"{store['mountPath']}/{numbers[disk.identity]}" for disk in disks]
    made = [filesystems.on_disk(plan, disk, store) for disk in disks]
    return [(Mount(path, filesystem, store), store) for path, filesystem in zip(paths, made)]


def _array_mounts(
    plan: Plan, layout: Layout, store: Entry, filesystem: Filesystem
) -> list[tuple[Mount, Entry]]:
    array = Mount(f"{store['mountPath']}/0", filesystem, store)
    mounts = [array]
    by_script = array.path in plan.facts.installed.by_script and not filesystem.make
    for path in layout.directories:
        # Older versions of the script don't know SOCI, and adopting their work changes nothing.
        if path == SOCI and by_script and not plan.facts.installed.is_managed(SOCI):
            plan.notes.append(f"{SOCI} is not on the array, as setup-local-disks left it")
            continue
        mounts.append(Mount(path, filesystem, store, array))
        mounts[-1].source = f"{array.path}/{name_on_array(path)}"
        mounts[-1].takes_content = True
    return [(mount, store) for mount in mounts]


def _whole(filesystem: Filesystem, entry: Entry) -> tuple[Mount, Entry]:
    mount = Mount(entry["mountPath"], filesystem, entry)
    mount.takes_content = not filesystems.is_read_only(mount.options)
    return mount, entry


def _refuse_wider_damage(plan: Plan) -> None:
    for device in plan.deactivate:
        for disk in plan.facts.inventory.disks_under(device):
            partitions = [e for e in plan.facts.inventory.above(disk) if e.is_partition]
            if not any(each in plan.erase for each in [disk, *partitions]):
                raise StepError(
                    f"{device} also uses {disk}, which the input doesn't wipe; nothing was "
                    "changed. Take it apart yourself, or wipe all of its disks"
                )


def _settle(plan: Plan, mount: Mount, entry: Entry) -> None:
    """Compares one wanted mount with what is there."""
    inventory, installed = plan.facts.inventory, plan.facts.installed
    path, device = mount.path, mount.filesystem.device
    staying = [each for each in inventory.mounts if each.path not in plan.unmount]
    found = next((each for each in reversed(staying) if each.path == path), None)
    plan.mounts.append(mount)
    if found:
        root = mount.source[len(mount.parent.path) :] if mount.parent else "/"
        if not device or (found.number, found.root) != (device.number, root):
            other = inventory.numbered(found.number) or "another filesystem"
            refuse(entry, f"{other} is mounted on {path}; unmount it, or choose another path")
        if not mount.parent and mount.filesystem.uuid in installed.filling:
            refuse(entry, f"{path} was mounted before its copy was complete; unmount it")
        mount.mounted = True
        mount.adopted = path in installed.by_others or path in installed.by_script
        return
    if path in installed.by_others:
        problem = f"{installed.by_others[path]} mounts something else on {path}"
        refuse(entry, f"{problem}; remove that, or choose another path")
    for each in staying:
        if is_within(each.path, path):
            advice = DRAIN if is_within(path, KUBELET) else "unmount it first"
            refuse(entry, f"{path} can't be moved while {each.path} is mounted; {advice}")
    if device and not mount.parent:
        plan.mounts_of([device], entry)
    mount.is_new = mount.filesystem.uuid not in installed.ours.get(path, "")


def _keep_dropped_mounts(plan: Plan) -> None:
    wanted = {mount.path for mount in plan.mounts}
    for path in sorted(set(plan.facts.installed.ours) - wanted - set(plan.unmount)):
        if plan.facts.inventory.mounted_at(path):
            plan.kept.append(path)
            plan.notes.append(
                f"{path} stays mounted with its data, though the input no longer has it; "
                "unmount it and run this again to let it go"
            )
