"""The gate: until the first join, kubelet starts only after a run over all inputs has succeeded.

The gate is closed while its record exists. A condition on kubelet's unit, and on nodeadm-run's,
names that file, so closing and opening need no reload, and a closed gate outlasts a reboot.
"""

from __future__ import annotations

from typing import Mapping

from nodeprep.engine.context import Context
from nodeprep.engine.ledger import PER_INSTANCE
from nodeprep.engine.records import DIRECTORY, Records
from nodeprep.handoff import image
from nodeprep.host.files import Files
from nodeprep.host.systemd import UNIT_DIRECTORY

_RECORD = "gate"
PATH = f"{DIRECTORY}/{_RECORD}.json"
DROP_IN = (
    "# nodeprep's gate. `nodeprep doctor` says why it is closed.\n"
    f"[Unit]\nConditionPathExists=!{PATH}\n"
)
NODE_SECTION = PER_INSTANCE + "node"
UNFINISHED = "the preparation has not finished"


class Closed:
    """Why the gate is closed, and each refused input's name with its error."""

    def __init__(self, reason: str, refused: Mapping[str, str]) -> None:
        self.reason = reason
        self.refused = dict(refused)


def read(records: Records) -> Closed | None:
    """None when the gate is open."""
    if not records.files.exists(PATH):
        return None
    data = records.load(_RECORD)
    if data is None:
        return Closed("it was closed on the instance that this image was taken from", {})
    return Closed(data["reason"], data["refused"])


def drop_in_paths(files: Files) -> list[str]:
    units = [image.kubelet_unit(files)]
    if image.joiner(files) == image.NODEADM:
        units.append("nodeadm-run.service")
    return [f"{UNIT_DIRECTORY}/{unit}.d/05-nodeprep-gate.conf" for unit in units]


def has_joined(context: Context) -> bool:
    """Whether kubelet has ever been seen running on this instance."""
    return bool(context.ledger.section(NODE_SECTION).get("joined"))


def notice_join(context: Context) -> bool:
    """`has_joined`, after a look at kubelet if that is still needed."""
    host = context.host
    if not has_joined(context) and host.systemd.unit(image.kubelet_unit(host.files)).active:
        context.ledger.set(NODE_SECTION, "joined", True)
    return has_joined(context)


def close(context: Context, reason: str, refused: Mapping[str, str] | None = None) -> None:
    """Without `refused`, the inputs that were refused earlier stay so."""
    if context.planning:
        return
    if refused is None:
        earlier = read(context.records)
        refused = earlier.refused if earlier else {}
    context.records.save(_RECORD, {"reason": reason, "refused": refused})
    files = context.host.files
    missing = [path for path in drop_in_paths(files) if files.read_text(path) != DROP_IN]
    if missing:
        context.restarts.owe((), reload=True)
    for path in missing:
        files.write(path, DROP_IN)
    context.restarts.reload_if_owed()


def open(context: Context) -> None:
    """For a joiner that is about to start kubelet. A run that fails later closes it again."""
    if not context.planning:
        context.records.remove(_RECORD)
