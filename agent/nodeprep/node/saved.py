"""This instance's records, and in them the inputs of `apply -c`, `bootstrap` and `disks`."""

from __future__ import annotations

from typing import Sequence

from nodeprep.config.errors import InputError, NodeprepError, suggestion
from nodeprep.engine.records import Records, digest
from nodeprep.handoff import origin
from nodeprep.handoff.slots import EARLY
from nodeprep.host import identity
from nodeprep.host.machine import Host

# The one file of an input that is a call of bootstrap.sh has this name.
CALL = "bootstrap://call"
# The name of every such input starts with this.
CALLS = "bootstrap"


def open_records(host: Host, slot: str = "") -> Records:
    instance = identity.current_instance_id(host.files)
    # Only where cloud-init will tell the later runs the same, or they would disown each other.
    if not instance and slot == EARLY and origin.has_cloud_init(host) and host.metadata.enabled:
        instance = host.metadata.get("meta-data/instance-id") or ""
    return Records(host.files, instance or identity.last_known_instance_id(host.files))


class Input:
    """`files` are each file's name, for messages, and its content as it was given.

    With a `problem` it could not be read. The run refuses it, so that the gate learns of it too.
    """

    def __init__(
        self, name: str, files: Sequence[tuple[str, bytes]], problem: NodeprepError | None = None
    ) -> None:
        self.name = name
        self.files = files
        self.problem = problem

    @property
    def is_call(self) -> bool:
        return [source for source, _ in self.files] == [CALL]


class SavedInputs:
    """An input keeps its place when it is replaced, so that a replay can't change who wins.

    `shelf` names both the record and the folder of contents.
    """

    def __init__(self, records: Records, shelf: str = "inputs") -> None:
        self._records = records
        self._shelf = shelf
        self._index: dict[str, list[list[str]]] = dict(records.load(shelf) or [])
        self._committed = list(self._index.items())
        self._known: dict[str, Input] = {}

    @property
    def names(self) -> list[str]:
        return list(self._index)

    @property
    def changed(self) -> bool:
        return list(self._index.items()) != self._committed

    def put(self, given: Input) -> None:
        self._known[given.name] = given
        self._index[given.name] = [[source, digest(content)] for source, content in given.files]

    def move_last(self, name: str) -> None:
        self._index[name] = self._index.pop(name)

    def replace_all(self, inputs: Sequence[Input]) -> None:
        self._index = {}
        for given in inputs:
            self.put(given)

    def forget(self, name: str) -> None:
        if name not in self._index:
            hint = suggestion(name, self._index) if self._index else "none is saved"
            raise InputError(f"no saved input is named {name!r}; {hint}")
        del self._index[name]

    def all(self) -> list[Input]:
        for name in self._index.keys() - self._known.keys():
            files = self._index[name]
            contents = [(source, self._records.content(self._shelf, at)) for source, at in files]
            self._known[name] = Input(name, contents)
        return [self._known[name] for name in self._index]

    def commit(self) -> None:
        for name in self._index.keys() & self._known.keys():
            for _, content in self._known[name].files:
                self._records.keep_content(self._shelf, content)
        if self._index:
            self._records.save(self._shelf, list(self._index.items()))
        else:
            self._records.remove(self._shelf)
        kept = {name for files in self._index.values() for _, name in files}
        self._records.drop_content(self._shelf, keep=kept)
        self._committed = list(self._index.items())
