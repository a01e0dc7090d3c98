"""A read-only look at the gate, the saved inputs and the merged request, for status and doctor."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nodeprep.config.errors import NodeprepError, describe
from nodeprep.engine.ledger import Ledger
from nodeprep.engine.redaction import Redactor
from nodeprep.engine.step import Step
from nodeprep.handoff import gate, hold, hook, image
from nodeprep.host.machine import Host
from nodeprep.node.inputs import Wanted, read_standing
from nodeprep.node.saved import SavedInputs, open_records

if TYPE_CHECKING:
    from nodeprep.cluster.request import Request


class NodeState:
    """Takes no lock, starts no process and asks no metadata. Damaged records raise StepError."""

    def __init__(self, host: Host) -> None:
        files = host.files
        self.records = open_records(host)
        self.joiner = image.joiner(files)
        self.kubelet_unit = image.kubelet_unit(files)
        self.hooked = hook.is_hooked(files, [image.SCRIPT])
        self.gate = gate.read(self.records)
        self.held_for: str = (hold.read(files) or {}).get("script", "")
        facts = Ledger(self.records, in_memory=True).section(gate.NODE_SECTION)
        self.joined = bool(facts.get("joined"))
        saved = SavedInputs(self.records)
        self.saved_inputs = saved.names
        # Why the inputs, as they are now, would be refused.
        self.input_error = ""
        self.request: Request | None = None
        self.steps: list[Step] = []
        try:
            wanted = Wanted([*read_standing(host, ""), *saved.all()])
            self.request, self.steps = wanted.request, wanted.steps
        except NodeprepError as error:
            self.input_error = Redactor()(describe(error))
