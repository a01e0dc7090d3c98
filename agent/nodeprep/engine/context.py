"""All that a step can reach during one run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable

from nodeprep.engine.joiner_edits import JoinerEdits
from nodeprep.engine.ledger import Ledger
from nodeprep.engine.ownership import Ownership, Undo
from nodeprep.engine.records import Records
from nodeprep.engine.redaction import Redactor
from nodeprep.engine.restarts import Restarts
from nodeprep.engine.step import Missing, Needs, Unknown
from nodeprep.host import identity, journal
from nodeprep.host.machine import Host

if TYPE_CHECKING:
    from nodeprep.cluster.request import Request


class Context:
    def __init__(
        self,
        host: Host,
        records: Records,
        undo: Undo,
        *,
        slot: str = "",
        show_progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.host = host
        self.records = records
        self.planning = not host.mutations.allowed
        # The boot slot that started this run; empty when a person or a script did.
        self.slot = slot
        self.boot = identity.boot_id(host.files)
        self.ledger = Ledger(records, in_memory=self.planning)
        self.restarts = Restarts(host, self.ledger, self.boot, self.note)
        self.owned = Ownership(self.ledger, records, undo)
        self.joiner_edits = JoinerEdits(host.files, self.ledger)
        self.needs = Needs()
        self.redact = Redactor()
        # The merged join request, where the inputs describe a cluster.
        self.request: Request | None = None
        # Ids of the steps so far that changed something, or in a plan would or might.
        self.changed: list[str] = []
        self.failed: list[str] = []
        # In a plan, the steps so far that may bring any file, user or unit.
        self.unforeseeable: list[str] = []
        self.step_id = ""
        self.notes: list[str] = []
        self._show_progress = show_progress

    def note(self, text: str) -> None:
        """Adds to what the report says of the present step."""
        self.notes.append(text)

    def missing(self, problem: str) -> Exception:
        """What to raise for something that a package, a disk or a command could still bring."""
        if self.unforeseeable:
            return Unknown(f"depends on {self.unforeseeable[-1]}; without it, {problem}")
        return Missing(problem)

    def progress(self, text: str) -> None:
        """Tells whoever is watching about a long step."""
        self._show_progress(self.redact(text))

    def log(self, message: str, priority: int = journal.INFO, **fields: str) -> None:
        fields = {"NODEPREP_STEP": self.step_id, **fields}
        self.host.journal.send(self.redact(message), priority, fields)
