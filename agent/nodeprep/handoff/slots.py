"""The boot slots, and the units that run them."""

from __future__ import annotations

EARLY = "early"
LATE = "late"
JOINED = "joined"
SLOTS = (EARLY, LATE, JOINED)

LATE_UNIT = "nodeprep-late.service"
JOINED_UNIT = "nodeprep-joined.service"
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
