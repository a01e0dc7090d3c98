"""Decides for the instance store's md array: reuse it, make it, or refuse."""

from __future__ import annotations

from typing import Sequence

from nodeprep.config.fields import Entry
from nodeprep.host.disks.devices import Device
from nodeprep.host.disks.signatures import ARRAY_MEMBER
from nodeprep.steps.storage import filesystems
from nodeprep.steps.storage.layout import RAID10_MINIMUM
from nodeprep.steps.storage.plan import Filesystem, NewArray, Plan, new_uuid, refuse, wipe_advice

# The name that setup-local-disks gives it. md stores it as "host:name".
NAME = "kubernetes"


def decide(plan: Plan, store: Entry, disks: Sequence[Device]) -> Filesystem | None:
    """None while an existing array is inactive, so that what it holds can't be seen."""
    members = _usable_members(plan, store, disks)
    if not members:
        return _create(plan, store, disks)
    signature = plan.facts.signatures[members[0].name]
    array = next((e for e in plan.facts.inventory.above(members[0]) if e.is_array and e.size), None)
    known = plan.earlier.get("array", {})
    ready = known["ready"] if known.get("uuid") == signature.uuid else True
    plan.memory["array"] = {"uuid": signature.uuid, "ready": ready}
    if array is None:
        plan.assemble = NewArray(store["layout"], signature.uuid, members)
        return None
    inside = plan.facts.signatures[array.name]
    differs = inside and inside.kind != store["filesystem"] and not inside.unfinished
    if differs and all(plan.may_wipe(disk, store) for disk in disks):
        return _create(plan, store, disks)
    if len(array.lower) < signature.members:
        plan.notes.append(
            f"{array.path} is degraded: it has {len(array.lower)} of its {signature.members} disks"
        )
    return filesystems.on_stack(plan, signature.uuid, array, store, wipe_advice(store))


def _usable_members(plan: Plan, store: Entry, disks: Sequence[Device]) -> list[Device]:
    """The disks of the array that is asked for, if it is there."""
    signatures = plan.facts.signatures
    members = [disk for disk in disks if signatures[disk.name].kind == ARRAY_MEMBER]
    if len({signatures[disk.name].uuid for disk in members}) != 1:
        return []
    signature = signatures[members[0].name]
    if signature.label.rpartition(":")[2] != NAME or signature.level != store["layout"]:
        return []
    if len(members) == len(disks) == signature.members:
        return members
    everywhere = [disk for disk in plan.facts.store if signatures[disk.name].uuid == signature.uuid]
    unfinished = plan.earlier.get("array") == {"uuid": signature.uuid, "ready": False}
    if unfinished or len(everywhere) == signature.members or plan.may_wipe(members[0], store):
        return []
    if signature.level != "raid10":
        refuse(
            store,
            f"only {len(members)} of the {signature.members} disks of the array {signature.uuid} "
            f"are present; stop and start the instance, or replace it. Otherwise, "
            f"{wipe_advice(store)}",
        )
    return members


def _create(plan: Plan, store: Entry, disks: Sequence[Device]) -> Filesystem:
    level = store["layout"]
    if level == "raid10" and len(disks) < RAID10_MINIMUM:
        has = f"this instance has {len(disks)}"
        refuse(store, f"raid10 needs {RAID10_MINIMUM} disks, and {has}; use raid0")
    for disk in disks:
        plan.take(disk, store, f"a member of a {level} array of {len(disks)} named {NAME!r}")
    known = plan.earlier.get("array", {"ready": True})
    uuid = new_uuid() if known["ready"] or any(plan.erase.values()) else known["uuid"]
    plan.array = NewArray(level, uuid, disks)
    plan.memory["array"] = {"uuid": uuid, "ready": False}
    size = sum(disk.size for disk in disks) // (2 if level == "raid10" else 1)
    return filesystems.on_new_stack(plan, uuid, "the array", size, store)
