"""Gathers every input of a run: the baked folder, the user-data, then the saved inputs."""

from __future__ import annotations

import os
from typing import Iterable

from nodeprep.config.errors import InputError, Where
from nodeprep.host import sources
from nodeprep.host.machine import Host
from nodeprep.node.saved import Input
from nodeprep.userdata.documents import Document, find_documents

CONFIG_DIRECTORY = "/etc/nodeprep/config.d"
CLOUD_INIT_USER_DATA = "/var/lib/cloud/instance/user-data.txt"
METADATA_SOURCE = "imds://user-data"


def read_given(host: Host, source: str, name: str | None = None) -> Input:
    """The input that `-c SOURCE` names."""
    if source == METADATA_SOURCE:
        content = host.metadata.user_data()
        if content is None:
            raise InputError("this instance has no user-data", Where(source))
        return Input(name or source, [(source, content)])
    path = source if source == "-" else os.path.abspath(source)
    trusted = host.live and host.privileged
    return Input(name or path, sources.read_sources(path, must_be_trusted=trusted))


def gather(host: Host, saved: Iterable[Input], slot: str) -> tuple[list[Document], list[str]]:
    """The documents of all inputs, earliest first, and notices about them."""
    found = [find_documents(data, path, user_data=False) for path, data in _baked(host)]
    user_data = _user_data(host, slot)
    if user_data:
        found.append(find_documents(user_data, "user-data", user_data=True))
    for given in saved:
        for source, data in given.files:
            found.append(find_documents(data, source, user_data=source == METADATA_SOURCE))
    documents = [document for each in found for document in each.documents]
    return documents, [notice for each in found for notice in each.notices]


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


def _user_data(host: Host, slot: str) -> bytes | None:
    # In the early slot cloud-init's copy is absent, or that of an earlier boot.
    if slot == "early" and host.metadata.enabled:
        return host.metadata.user_data()
    return host.files.read(CLOUD_INIT_USER_DATA)
