"""Inputs that `apply -c`, `bootstrap` and `disks` were given, kept under their names."""

from __future__ import annotations

from typing import Sequence

from nodeprep.config.errors import InputError, suggestion
from nodeprep.engine.records import Records, digest

_RECORD = "inputs"
_SHELF = "inputs"


class Input:
    """`files` are each file's name, for messages, and its content as it was given."""

    def __init__(self, name: str, files: Sequence[tuple[str, bytes]]) -> None:
        self.name = name
        self.files = files


class SavedInputs:
    """An input keeps its place when it is replaced, so that a replay can't change who wins."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._index: dict[str, list[list[str]]] = dict(records.load(_RECORD) or [])
        self._given: dict[str, Input] = {}

    def put(self, given: Input) -> None:
        self._given[given.name] = given
        self._index[given.name] = [[source, digest(content)] for source, content in given.files]

    def forget(self, name: str) -> None:
        if name not in self._index:
            hint = suggestion(name, self._index) if self._index else "none is saved"
            raise InputError(f"no saved input is named {name!r}; {hint}")
        del self._index[name]

    def all(self) -> list[Input]:
        return [self._given.get(name) or self._load(name) for name in self._index]

    def commit(self) -> None:
        for given in self._given.values():
            for _, content in given.files:
                self._records.keep_content(_SHELF, content)
        if self._index:
            self._records.save(_RECORD, list(self._index.items()))
        else:
            self._records.remove(_RECORD)
        kept = {name for files in self._index.values() for _, name in files}
        self._records.drop_content(_SHELF, keep=kept)

    def _load(self, name: str) -> Input:
        files = self._index[name]
        return Input(name, [(source, self._records.content(_SHELF, at)) for source, at in files])
