"""Reads every input of a run: the baked folder, the user-data, then the saved inputs."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Iterable, Sequence

from nodeprep.config.errors import InputError, NodeprepError, Where
from nodeprep.engine.joiner_edits import refuse_generated_files
from nodeprep.engine.step import Step
from nodeprep.handoff.slots import EARLY
from nodeprep.host import sources
from nodeprep.host.machine import Host
from nodeprep.node.saved import Input
from nodeprep.steps.assembly import assemble
from nodeprep.userdata.documents import Document, find_documents

if TYPE_CHECKING:
    from nodeprep.cluster.request import Request, Source

CONFIG_DIRECTORY = "/etc/nodeprep/config.d"
CLOUD_INIT_USER_DATA = "/var/lib/cloud/instance/user-data.txt"
METADATA_SOURCE = "imds://user-data"
USER_DATA = "user-data"


def read_given(host: Host, source: str, name: str | None = None) -> Input:
    """The input that `-c SOURCE` names. If it can't be read, the run that gets it refuses it."""
    if not source:
        # An unset variable would otherwise stand for the working directory.
        problem = InputError("-c was given an empty value; name a file, a folder or -")
        return Input(name or "empty-source", [], problem)
    path = source if source in ("-", METADATA_SOURCE) else os.path.abspath(source)
    try:
        if source != METADATA_SOURCE:
            trusted = host.live and host.privileged
            return Input(name or path, sources.read_sources(path, must_be_trusted=trusted))
        content = host.metadata.user_data()
        if content is None:
            raise InputError("this instance has no user-data", Where(source))
        return Input(name or path, [(source, content)])
    except NodeprepError as error:
        return Input(name or path, [], error)


def under_one_name(name: str, given: Sequence[Input]) -> Input:
    problem = next((each.problem for each in given if each.problem), None)
    return Input(name, [file for each in given for file in each.files], problem)


def read_standing(host: Host, slot: str) -> list[Input]:
    """The inputs that nobody has to give: each baked file, then the user-data."""
    standing = [Input(path, [(path, content)]) for path, content in _baked(host)]
    user_data = _user_data(host, slot)
    return [*standing, Input(USER_DATA, [(USER_DATA, user_data)])] if user_data else standing


def as_fallback(host: Host, last_good: list[Input], slot: str) -> list[Input]:
    """User-data that the instance no longer has is renamed, since nodeadm won't find it itself."""
    try:
        present = _user_data(host, slot)
    except NodeprepError:
        return last_good
    return [
        Input(each.name, [(METADATA_SOURCE, each.files[0][1])])
        if each.name == USER_DATA and each.files[0][1] != present
        else each
        for each in last_good
    ]


def _user_data(host: Host, slot: str) -> bytes | None:
    # In the early slot cloud-init's copy is absent, or that of an earlier boot.
    if slot == EARLY and host.metadata.enabled:
        return host.metadata.user_data()
    return host.files.read(CLOUD_INIT_USER_DATA)


class Wanted:
    """What the inputs ask for together, the earliest first. Bad input raises InputError."""

    def __init__(self, inputs: Iterable[Input]) -> None:
        self.documents: list[Document] = []
        self.notices: list[str] = []
        # The inputs that say anything; most user-data holds no document.
        self.speaking: list[Input] = []
        # Variables of the callers' that the joiner's own requests need.
        self.passed_on: dict[str, str] = {}
        self._sources: list[Source] = []
        for given in inputs:
            self._read(given)
        self.steps: list[Step]
        self.steps, overrides = assemble(
            each.root for each in self.documents if each.kind == "NodePrep"
        )
        self.notices += overrides
        self.request = self._merge() if self._sources else None
        if self.request and self.request.name:
            refuse_generated_files(self.steps)

    def _read(self, given: Input) -> None:
        if given.problem:
            raise given.problem
        if given.is_call:
            from nodeprep.node.calls import SavedCall

            saved = SavedCall(given)
            self._sources.append(saved.call)
            self.passed_on.update(saved.passed_on)
            self.speaking.append(given)
            return
        before = len(self.documents)
        for source, data in given.files:
            found = find_documents(data, source, user_data=source in (USER_DATA, METADATA_SOURCE))
            self.notices += found.notices
            self.documents += found.documents
        for document in self.documents[before:]:
            if document.kind == "NodeConfig":
                from nodeprep.cluster.nodeconfig import parse_nodeconfig

                native = document.native and given.files[0][0] == USER_DATA
                self._sources.append(parse_nodeconfig(document.root, native=native))
        if self.documents[before:]:
            self.speaking.append(given)

    def _merge(self) -> Request:
        from nodeprep.cluster.request import merge

        request = merge(self._sources)
        self.notices += request.notices
        if not request.name:
            self.notices.append(
                f"{self._sources[0].source}: no input names a cluster yet, so this NodeConfig "
                "waits for one that does, or for a call of bootstrap.sh"
            )
        return request


def _baked(host: Host) -> Iterable[tuple[str, bytes]]:
    names = filter(sources.is_input, host.files.names(CONFIG_DIRECTORY))
    for path in (f"{CONFIG_DIRECTORY}/{name}" for name in names):
        content = host.files.read(path, sources.MAX_BYTES + 1)
        if content is None:
            raise InputError("can't be read: it is a link to nothing", Where(path))
        for checked in (CONFIG_DIRECTORY, path):
            status = host.files.stat(checked)
            if status and host.live and host.privileged:
                sources.refuse_if_others_can_write(checked, status)
        yield path, content
