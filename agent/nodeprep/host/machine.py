"""The machine that a run works on: the running system, or a directory tree."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Mapping

from nodeprep.config.errors import InputError
from nodeprep.host.files import Files
from nodeprep.host.journal import Journal
from nodeprep.host.mutations import Mutations
from nodeprep.host.processes import Processes
from nodeprep.host.systemd import Systemd

if TYPE_CHECKING:
    from nodeprep.host.metadata import Metadata


class Host:
    def __init__(
        self,
        root: str = "/",
        *,
        read_only: bool = False,
        environ: Mapping[str, str] | None = None,
    ) -> None:
        if not os.path.isdir(root):
            raise InputError(f"--root {root} is not a directory; make it first")
        self.root = os.path.realpath(root)
        # False for a tree, where no program may be run and there is no systemd to ask.
        self.live = self.root == "/"
        self.privileged = os.geteuid() == 0
        self.environ = os.environ if environ is None else environ
        self.mutations = Mutations(allowed=not read_only)
        self.files = _files(self.root, self.mutations)
        self.processes = Processes(self.environ, self.mutations)
        self.systemd = Systemd(self.processes, self.mutations)
        self.journal = Journal(enabled=self.live and not read_only)
        self._metadata: Metadata | None = None

    @property
    def has_systemd(self) -> bool:
        return self.live and os.path.isdir("/run/systemd/system")

    @property
    def metadata(self) -> Metadata:
        if self._metadata is None:
            from nodeprep.host.metadata import Metadata

            self._metadata = Metadata(self.environ)
        return self._metadata


def _files(root: str, mutations: Mutations) -> Files:
    if mutations.allowed:
        return Files(root, mutations)
    from nodeprep.host.rehearsal import RehearsedFiles

    return RehearsedFiles(root, mutations)
