"""Marks every change to the machine, so that a test can stop a run at each one."""

from __future__ import annotations

from typing import Callable

# Each is called with "before" or "after", and what the mutation does.
observers: list[Callable[[str, str], None]] = []
# A change to nodeprep's own records outdates nothing that a run has observed.
_OWN_PATHS = (" /var/lib/nodeprep", " /run/nodeprep/")
# Except for this one, which decides whether kubelet can start.
_GATE = "/gate.json"


class Mutations:
    """One host's changes: `with mutations("write /etc/x"): ...`."""

    def __init__(self, *, allowed: bool) -> None:
        self.allowed = allowed
        # What was observed under one count is stale under the next.
        self.count = 0
        # True while a plan acts a change out in memory.
        self.rehearsing = False
        # The descriptor of the run lock, while it is held.
        self.lock: int | None = None

    def __call__(self, description: str) -> _Mutation:
        if not self.allowed:
            raise RuntimeError(f"a read-only run tried to {description}")
        return _Mutation(self, description)


class _Mutation:
    def __init__(self, mutations: Mutations, description: str) -> None:
        self._mutations = mutations
        self._description = description

    def __enter__(self) -> None:
        for observer in observers:
            observer("before", self._description)

    def __exit__(self, kind: object, *_: object) -> None:
        text = self._description
        is_record = any(path in text for path in _OWN_PATHS) and not text.endswith(_GATE)
        if not is_record or text.startswith("run "):
            self._mutations.count += 1
        if kind is None:
            for observer in observers:
                observer("after", self._description)
