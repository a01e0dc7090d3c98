"""What each step has made, so that a setting which leaves the input can leave the node.

A claim is `{"undo": <module of steps/>, ...}`: that module's `undo(context, claim)` returns the
changes that take the resource away. A step holds the resources that it still wants each time it
observes. The rest are undone after it, and all of them once the step itself is gone.
Content that undoing needs is stored with `keep`, and lasts while a claim lists it under `kept`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, Dict, Iterable, Iterator

from nodeprep.config.errors import StepError
from nodeprep.engine.ledger import Ledger
from nodeprep.engine.records import Records, digest
from nodeprep.engine.step import Change, Phase, Step, Use
from nodeprep.host.paths import is_within

if TYPE_CHECKING:
    from nodeprep.engine.context import Context

Claim = Dict[str, Any]
Undo = Callable[["Context", Claim], Iterable[Change]]
_SECTION = "owned"
SHELF = "replaced"


class Ownership:
    def __init__(self, ledger: Ledger, records: Records, undo: Undo) -> None:
        self._records = records
        self._writers: dict[str, tuple[str, bool]] = {}
        self._planned_content: dict[str, bytes] = {}
        self._ledger = ledger
        self._undo = undo
        self._step = ""
        self._claimed_paths: set[str] | None = None
        self._held: set[str] = set()

    def begin(self, step_id: str) -> None:
        self._step = step_id
        self._held = set()

    def hold(self, resource: str) -> Claim | None:
        """Says that the observing step still wants the resource, and gives its claim, if any."""
        self._held.add(resource)
        return self._claims(self._step).get(resource)

    def record(self, resource: str, claim: Claim | None) -> None:
        self._held.add(resource)
        self._set(self._step, resource, claim)

    def reserve(self, path: str, *, whole: bool) -> None:
        """Catches two steps that reach one file by different links, which the input can't show."""
        other, other_whole = self._writers.setdefault(path, (self._step, whole))
        if other != self._step and (whole or other_whole):
            raise StepError(f"{other} writes {path} too, and each would undo the other; keep one")

    def keep(self, content: bytes) -> str:
        if self._records.files.mutations.allowed:
            return self._records.keep_content(SHELF, content)
        self._planned_content[digest(content)] = content
        return digest(content)

    def kept(self, name: str) -> bytes:
        planned = self._planned_content.get(name)
        return self._records.content(SHELF, name) if planned is None else planned

    def can_restore(self, claim: Claim) -> bool:
        """False once someone has removed what it kept, which is the way out of damage."""
        return all(
            name in self._planned_content or self._records.has_content(SHELF, name)
            for name in claim.get("kept", ())
        )

    def sweep(self) -> None:
        """Drops the content that no claim needs. The ledger must be on disk."""
        needed = {name for claim in self.all_claims() for name in claim.get("kept", ())}
        self._records.drop_content(SHELF, keep=needed)

    def was_claimed(self, path: str) -> bool:
        """Whether a claim named the path when this run first asked about any."""
        if self._claimed_paths is None:
            self._claimed_paths = {claim["path"] for claim in self.all_claims() if "path" in claim}
        return path in self._claimed_paths

    def all_claims(self) -> list[Claim]:
        return [
            claim for claims in self._ledger.section(_SECTION).values() for claim in claims.values()
        ]

    def release_unheld(self, context: Context) -> Iterator[Change]:
        for resource, claim in reversed(list(self._claims(self._step).items())):
            if resource not in self._held:
                yield from self._release(context, self._step, resource, claim)

    def release_within(self, context: Context, directory: str) -> Iterator[Change]:
        """Undoes every step's claims there. The steps must come later, to make them anew."""
        for owner in reversed(list(self._ledger.section(_SECTION))):
            for resource, claim in reversed(list(self._claims(owner).items())):
                if is_within(claim.get("path", ""), directory):
                    yield from self._release(context, owner, resource, claim)

    def removals(self, steps: Iterable[Step]) -> list[Step]:
        """A step for each owner that has left the input, latest first."""
        present = {step.id for step in steps}
        owners = reversed(list(self._ledger.section(_SECTION).items()))
        return [_Removal(owner, claims) for owner, claims in owners if owner not in present]

    def _release(
        self, context: Context, owner: str, resource: str, claim: Claim
    ) -> Iterator[Change]:
        if self.can_restore(claim):
            yield from self._undo(context, claim)
        else:
            context.note(f"{claim.get('path', resource)} stays: what it replaced is lost")
        self._set(owner, resource, None)
        self._ledger.flush()

    def _set(self, owner: str, resource: str, claim: Claim | None) -> None:
        claims = {**self._claims(owner), resource: claim}
        remaining = {name: each for name, each in claims.items() if each is not None}
        self._ledger.set(_SECTION, owner, remaining or None, flush=False)

    def _claims(self, owner: str) -> dict[str, Claim]:
        claims: dict[str, Claim] = self._ledger.section(_SECTION).get(owner, {})
        return claims


class _Removal(Step):
    """Holds nothing, so all that its id has claimed is undone."""

    phase = Phase.REMOVAL
    quiet = True
    placed_by_path = True

    def __init__(self, step_id: str, claims: dict[str, Claim]) -> None:
        super().__init__(step_id)
        self.paths = {claim["path"]: Use.REMOVAL for claim in claims.values() if "path" in claim}

    def observe(self, context: Context) -> Iterable[Change]:
        return ()
