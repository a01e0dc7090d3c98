"""What several checks need to know, each found once although the checks run side by side."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from typing import Any, Callable, Mapping, TypeVar

from nodeprep.cluster.request import Request
from nodeprep.config.errors import NodeprepError
from nodeprep.diagnose.doctor.kubelet_view import KubeletView
from nodeprep.diagnose.doctor.scrubbing import scrub
from nodeprep.engine.redaction import Redactor
from nodeprep.handoff import image
from nodeprep.handoff.slots import LATE_UNIT
from nodeprep.host import vitals
from nodeprep.host.machine import Host
from nodeprep.host.systemd import Unit
from nodeprep.node import history
from nodeprep.node.inputs import CLOUD_INIT_USER_DATA, Wanted, read_standing
from nodeprep.node.saved import Input, SavedInputs, open_records
from nodeprep.userdata.parts import UserData, read_user_data

T = TypeVar("T")

CONTAINERD = "containerd.service"
DOCKER = "docker.service"
_UNITS = (
    CONTAINERD,
    DOCKER,
    LATE_UNIT,
    "sandbox-image.service",
    "nodeadm-config.service",
    "nodeadm-run.service",
)
_PROPERTIES = (
    "Id,LoadState,ActiveState,SubState,UnitFileState,MainPID,NRestarts,Requires,Environment"
)
_LONGEST_QUOTE = 300


class Facts:
    def __init__(self, environ: Mapping[str, str], seconds: float) -> None:
        self._environ = environ
        self.seconds = seconds
        self.deadline = time.monotonic() + seconds
        # For one program or one stage of a connection, so that a later check still has its turn.
        self.stage_seconds = seconds * 0.3
        self.host = self.new_host()
        self.redact = Redactor()
        self._locks: dict[str, threading.Lock] = {}
        self._known: dict[str, Any] = {}

    def new_host(self) -> Host:
        """A plan rehearses its changes in its host's memory, so it needs one of its own."""
        return Host(read_only=True, environ=self._environ)

    def once(self, name: str, find: Callable[[], T]) -> T:
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self._known:
                self._known[name] = find()
        found: T = self._known[name]
        return found

    @property
    def joiner(self) -> str | None:
        return image.joiner(self.host.files)

    @property
    def kubelet_unit(self) -> str:
        return image.kubelet_unit(self.host.files)

    def units(self) -> dict[str, Unit]:
        names = [self.kubelet_unit, *_UNITS]
        return self.once("units", lambda: self.host.systemd.show(names, _PROPERTIES))

    @property
    def kubelet_runs(self) -> bool:
        return self.units()[self.kubelet_unit].active

    def kubelet(self) -> KubeletView:
        return self.once("kubelet", lambda: KubeletView(self.host, self.units()[self.kubelet_unit]))

    def raw_user_data(self) -> bytes:
        return self.host.files.read(CLOUD_INIT_USER_DATA) or b""

    def user_data(self) -> UserData:
        return self.once("user-data", lambda: read_user_data(self.raw_user_data(), "user-data"))

    def inputs(self) -> list[Input]:
        return [*read_standing(self.host, ""), *SavedInputs(open_records(self.host)).all()]

    def wanted(self) -> Wanted:
        return self.once("wanted", lambda: Wanted(self.inputs()))

    def request(self) -> Request | None:
        """None also where the input is refused, which has a check of its own."""
        try:
            return self.wanted().request
        except NodeprepError:
            return None

    def latest_run(self) -> history.Run | None:
        return self.once("run", lambda: history.latest(open_records(self.host)))

    def last_words(self, unit: str) -> str:
        """The line of a failed unit's log that most likely says why, after a colon."""
        lines = vitals.journal(self.host, f"--unit={unit}", 60, self.stage_seconds)
        systemds = (unit, "Start", "Stop", "Failed to start", "Dependency failed", "Unit ")
        own = [line for line in lines if line.strip() and not line.startswith(systemds)]
        signs = ("error", "fatal", "fail", "invalid", "unknown flag")
        errors = [line for line in own if any(sign in line.lower() for sign in signs)]
        return f": {self.quote((errors or own)[-1])}" if own else ""

    def quote(self, text: str) -> str:
        """Another program's words. Secrets go first, since a cut could leave half of one."""
        self.learn_secrets()
        return scrub(text.strip(), self.redact)[:_LONGEST_QUOTE]

    def learn_secrets(self) -> None:
        self.once("secrets", self._learn_secrets)

    def _learn_secrets(self) -> None:
        inputs: list[Input] = []
        with suppress(NodeprepError, OSError):
            inputs += read_standing(self.host, "")
        with suppress(NodeprepError, OSError):
            inputs += SavedInputs(open_records(self.host)).all()
        # One at a time, so that a refused input doesn't hide the secrets of the others.
        for given in inputs:
            with suppress(NodeprepError):
                wanted = Wanted([given])
                self.redact.add(secret for step in wanted.steps for secret in step.secrets)
                self.redact.add(wanted.request.secrets() if wanted.request else ())
        request = self.request()
        self.redact.add(request.secrets() if request else ())
