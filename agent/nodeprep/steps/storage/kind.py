"""Instance store and volumes: prepared, mounted, and found again on every boot.

storage:
  instanceStore: {layout: raid0}
  volumes:
    - {device: /dev/xvdb, filesystem: xfs, mountPath: /var/lib/containerd}
"""

from __future__ import annotations

from typing import Sequence

from nodeprep.config.fields import Entry, Key, ListOf, Record
from nodeprep.engine.step import Step
from nodeprep.steps.storage import layout
from nodeprep.steps.storage.step import StorageStep

KEY = Key(
    Record(
        {
            "instanceStore": Key(layout.INSTANCE_STORE, "The instance's own disks."),
            "volumes": Key(ListOf(layout.VOLUME), "EBS volumes and other devices.", default=()),
        }
    ),
    "Disks to prepare and mount.",
)
# The source of a call of the hooked setup-local-disks, which yields to every other.
SCRIPT_SOURCE = "setup-local-disks"
_STORE = "storage:instanceStore"
_SCRIPT_STORE = f"storage:{SCRIPT_SOURCE}"


class _Part(Step):
    """One entry, under the id by which a later document overrides it."""

    def __init__(self, step_id: str, entry: Entry) -> None:
        super().__init__(step_id, entry.where)
        self.entry = entry


def steps(storage: Entry) -> list[Step]:
    parts: list[Step] = []
    store = storage["instanceStore"]
    if store:
        layout.check_store(store)
        parts.append(_Part(_SCRIPT_STORE if store.where.source == SCRIPT_SOURCE else _STORE, store))
    for volume in storage["volumes"]:
        layout.check_mount(volume)
        parts.append(_Part(f"storage:{volume['mountPath']}", volume))
    return parts


def combine(parts: Sequence[_Part]) -> list[Step]:
    """One step for all, since every disk is checked before any is written."""
    entries = {part.id: part.entry for part in parts}
    store, from_script = entries.pop(_STORE, None), entries.pop(_SCRIPT_STORE, None)
    return [StorageStep(store, list(entries.values()), implied=from_script)] if parts else []
