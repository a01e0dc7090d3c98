"""The boot slots: the units that run them, and the steps that each one runs."""

from __future__ import annotations

from nodeprep.engine.step import Phase, Step

EARLY = "early"
LATE = "late"
JOINED = "joined"
RELEASE = "release"
SLOTS = (EARLY, LATE, JOINED, RELEASE)

LATE_UNIT = "nodeprep-late.service"
JOINED_UNIT = "nodeprep-joined.service"
RELEASE_TIMER = "nodeprep-release.timer"
# `install` links these into multi-user.target.wants.
ENABLED_UNITS = ("nodeprep-early.service", LATE_UNIT, JOINED_UNIT)

PROXY_ENVIRONMENT = "EnvironmentFile=-/etc/nodeprep/proxy.env\n"
# `install` writes these on a nodeadm image. The file is read when the unit starts, so what the
# early slot puts there is in force without a reload.
NODEADM_DROP_INS = {
    f"/etc/systemd/system/nodeadm-{unit}.service.d/10-nodeprep-proxy.conf": (
        f"[Service]\n{PROXY_ENVIRONMENT}"
    )
    for unit in ("config", "run")
}


def runs_in(slot: str, step: Step) -> bool:
    """The early slot has no disks and no cloud-init yet. Every other slot runs every step."""
    if slot != EARLY:
        return True
    return Phase.LOCK_FILES <= step.phase <= Phase.CERTIFICATES or step.phase == Phase.RESTARTS
