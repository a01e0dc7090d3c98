"""What each step has made, so that a setting which leaves the input can leave the node.

A claim is `{"undo": <module of steps/>, ...}`: that module's `undo(context, claim)` returns the
changes that take the resource away. A step holds the resources that it still wants each time it
observes. The rest are undone after it, and all of them once the step itself is gone.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, Dict, Iterable, Iterator

from nodeprep.engine.ledger import Ledger
from nodeprep.engine.step import Change, Phase, Step

if TYPE_CHECKING:
    from nodeprep.engine.context import Context

Claim = Dict[str, Any]
Undo = Callable[["Context", Claim], Iterable[Change]]
_SECTION = "owned"


class Ownership:
    def __init__(self, ledger: Ledger, undo: Undo) -> None:
        self._ledger = ledger
        self._undo = undo
        self._step = ""
        self._held: set[str] = set()

    def begin(self, step_id: str) -> None:
        self._step = step_id
        self._held = set()

    def hold(self, resource: str) -> Claim | None:
        """Says that the observing step still wants the resource, and gives its claim, if any."""
        self._held.add(resource)
        return self._claims().get(resource)

    def record(self, resource: str, claim: Claim | None) -> None:
        self._held.add(resource)
        claims = {**self._claims(), resource: claim}
        remaining = {name: each for name, each in claims.items() if each is not None}
        self._ledger.set(_SECTION, self._step, remaining or None, flush=False)

    def all_claims(self) -> list[Claim]:
        return [
            claim for claims in self._ledger.section(_SECTION).values() for claim in claims.values()
        ]

    def release_unheld(self, context: Context) -> Iterator[Change]:
        for resource, claim in reversed(list(self._claims().items())):
            if resource not in self._held:
                yield from self._undo(context, claim)
                self.record(resource, None)
                self._ledger.flush()

    def removals(self, steps: Iterable[Step]) -> list[Step]:
        """A step for each owner that has left the input, latest first."""
        present = {step.id for step in steps}
        owners = reversed(list(self._ledger.section(_SECTION)))
        return [_Removal(owner) for owner in owners if owner not in present]

    def _claims(self) -> dict[str, Claim]:
        claims: dict[str, Claim] = self._ledger.section(_SECTION).get(self._step, {})
        return claims


class _Removal(Step):
    """Holds nothing, so all that its id has claimed is undone."""

    phase = Phase.REMOVAL
    quiet = True

    def observe(self, context: Context) -> Iterable[Change]:
        return ()
