"""Which steps a run takes when one of nodeprep's units or hooks, not a person, has started it."""

from __future__ import annotations

from nodeprep.engine.step import Phase, Step
from nodeprep.handoff.slots import EARLY, LATE

# A hooked setup-local-disks, which a joiner may be the one to call.
DISKS = "disks"


def takes(slot: str, step: Step, *, on_nodeadm: bool) -> bool:
    if slot == EARLY and step.phase == Phase.REMOVAL:
        # nodeadm's first request must not go to a proxy that has left the input.
        return step.id.startswith("proxy:")
    if slot == EARLY:
        return Phase.LOCK_FILES <= step.phase <= Phase.CERTIFICATES or step.phase == Phase.RESTARTS
    if slot == DISKS:
        return Phase.REMOVAL < step.phase <= Phase.STORAGE
    # There kubelet starts only after the late slot has ended.
    return not (slot == LATE and on_nodeadm and step.phase >= Phase.AFTER_JOIN)
