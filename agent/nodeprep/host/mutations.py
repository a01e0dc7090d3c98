"""Marks every change to the machine, so that a test can stop a run at each one."""

from __future__ import annotations

from typing import Callable

# Each is called with "before" or "after", and what the mutation does.
observers: list[Callable[[str, str], None]] = []
# A change to nodeprep's own records outdates nothing that a run has observed.
_OWN_PATHS = (" /var/lib/nodeprep", " /run/nodeprep/")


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
        is_record = any(path in self._description for path in _OWN_PATHS)
        if not is_record or self._description.startswith("run "):
            self._mutations.count += 1
        if kind is None:
            for observer in observers:
                observer("after", self._description)
