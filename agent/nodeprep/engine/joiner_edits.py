"""Files that a step keeps and the joiner then fills in, such as containerd's template.

The joiner's edit is not drift. If it were, each replay would undo it and run the joiner again.
"""

from __future__ import annotations

from typing import Callable, Iterable

from nodeprep.config.errors import InputError
from nodeprep.engine.ledger import Ledger
from nodeprep.engine.records import digest
from nodeprep.engine.step import Step, Use
from nodeprep.host.files import Files
from nodeprep.host.paths import is_within

# For each path: the digest of what its step wants, and of what the joiner made of that.
_SECTION = "joiner-edits"
_FILLED_IN = (
    "/etc/eks",
    "/etc/docker/daemon.json",
    "/etc/systemd/system/kubelet.service",
    "/etc/systemd/system/kubelet.service.d",
)
# What the joiner makes from the request, and the NodeConfig field to use instead.
_GENERATED = {
    "/etc/kubernetes/kubelet/kubelet-config.json": "kubelet.config",
    "/etc/kubernetes/kubelet/config.json": "kubelet.config",
    "/etc/systemd/system/kubelet.service.d/10-kubelet-args.conf": "kubelet.flags",
    "/etc/eks/kubelet/environment": "kubelet.flags",
    "/etc/containerd/config.toml": "containerd.config",
    "/etc/kubernetes/pki/ca.crt": "cluster",
    "/var/lib/kubelet/kubeconfig": "cluster",
}


def refuse_generated_files(steps: Iterable[Step]) -> None:
    """For inputs that describe a cluster: a whole file of the user's would drop its settings."""
    for step in steps:
        for path, use in step.paths.items():
            if step.placed_by_path and use == Use.FILE and path in _GENERATED:
                problem = f"the hand-off writes {path}; set spec.{_GENERATED[path]} in a NodeConfig"
                raise InputError(f"{problem} instead", step.where)


class JoinerEdits:
    def __init__(self, files: Files, ledger: Ledger) -> None:
        self._files = files
        self._ledger = ledger
        self._watched: dict[str, str] = {}

    def watch(self, path: str, wanted: Callable[[], str]) -> bool:
        """Whether the file is what the joiner made of the content with the digest `wanted`."""
        if not any(is_within(path, each) for each in _FILLED_IN):
            return False
        self._watched[path] = wanted()
        known = self._ledger.section(_SECTION).get(path)
        return bool(known and known == [self._watched[path], self._digest(path)])

    def record(self) -> None:
        """Called once the hand-off has changed something."""
        for path, wanted in self._watched.items():
            found = self._digest(path)
            edit = [wanted, found] if found and found != wanted else None
            self._ledger.set(_SECTION, path, edit, flush=False)
        self._ledger.flush()

    def edited_digests(self, path: str) -> list[str]:
        return list(self._ledger.section(_SECTION).get(path, [])[1:])

    def forget(self, path: str) -> None:
        self._ledger.set(_SECTION, path, None, flush=False)

    def _digest(self, path: str) -> str | None:
        return digest(self._files.chunks(path)) if self._files.exists(path) else None
