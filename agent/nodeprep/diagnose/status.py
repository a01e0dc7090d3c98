"""What nodeprep's records say of this node. Nothing else is looked at."""

from __future__ import annotations

from typing import Any

from nodeprep.config.errors import InputError
from nodeprep.engine.records import Records
from nodeprep.handoff import gate
from nodeprep.host.machine import Host
from nodeprep.node import history
from nodeprep.node.saved import SavedInputs, open_records
from nodeprep.version import VERSION


def records_of(host: Host) -> Records:
    if host.live and not host.privileged:
        raise InputError("only root can read nodeprep's records; use sudo")
    return open_records(host)


def status(records: Records) -> dict[str, Any]:
    """`ok` is None before the first run. `settings` are those of the last run that succeeded."""
    closed = gate.read(records)
    latest, success = history.latest(records), history.last_success(records)
    return {
        "ok": latest["ok"] if latest else None,
        "version": VERSION,
        "instance": records.instance,
        "gate": {"closed": closed is not None, "reason": closed.reason if closed else ""},
        "inputs": SavedInputs(records).names,
        "settings": success["settings"] if success else [],
        "runs": [
            {key: value for key, value in run.items() if key != "settings"}
            for run in history.runs(records)
        ],
    }
