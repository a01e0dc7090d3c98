"""What nodeadm's config phase has written, by meaning: its files differ from run to run."""

from __future__ import annotations

import json
from typing import Any, Iterable

from nodeprep.cluster.kubelet import KubeletArgs, render_flags
from nodeprep.cluster.quoting import read_flags_entry
from nodeprep.cluster.tables import Table, lookup
from nodeprep.config.errors import Where
from nodeprep.engine.records import digest
from nodeprep.host.files import Files
from nodeprep.host.locks import RUN_DIRECTORY

CONTAINERD = "containerd.service"
KUBELET = "kubelet.service"
DAEMONS = (CONTAINERD, KUBELET)
KUBELET_ENVIRONMENT = "/etc/eks/kubelet/environment"
_ARGUMENTS = "NODEADM_KUBELET_ARGS="
_KUBELET_DROP_INS = "/etc/kubernetes/kubelet/config.json.d"
_DEFAULT_ENVIRONMENT = "/etc/systemd/system.conf.d/environment.conf"
_RESOLVER = "/run/systemd/resolved.conf.d/40-eks.conf"
# With FastImagePull, on an instance large enough for it, this makes containerd require SOCI.
SOCI_DROP_IN = f"/etc/systemd/system/{CONTAINERD}.d/10-soci-snapshotter.conf"
# It describes this boot's daemons, so it ends with the boot.
_RECORD = f"{RUN_DIRECTORY}/nodeadm.json"


class Applied:
    """The configuration that nodeadm last wrote out, and what each daemon read as a result.

    `optional` lists the files that it wrote on request and would never remove.
    """

    def __init__(self, config: str, loaded: dict[str, str], optional: list[str]) -> None:
        self.config = config
        self.loaded = loaded
        self.optional = optional

    @classmethod
    def observe(cls, files: Files, document: Table) -> Applied:
        return cls(config_digest(document), daemon_digests(files), optional_paths(document))

    @classmethod
    def load(cls, files: Files) -> Applied | None:
        try:
            return cls(**json.loads(files.read(_RECORD) or b""))
        except (ValueError, TypeError):
            return None

    def save(self, files: Files) -> None:
        text = json.dumps(vars(self))
        if files.read_text(_RECORD) != text:
            files.write(_RECORD, text, 0o600)

    @staticmethod
    def forget(files: Files) -> None:
        if files.exists(_RECORD):
            files.remove(_RECORD)


def config_digest(document: Table) -> str:
    return _digest(document)


def optional_paths(document: Table) -> list[str]:
    instance = lookup(document, "spec", "instance") or {}
    environment = instance.get("environment", {})
    paths = [_environment_path(name) for name, variables in environment.items() if variables]
    if lookup(document, "spec", "featureGates", "FastImagePull"):
        paths.append(SOCI_DROP_IN)
    if instance.get("network"):
        paths.append(_RESOLVER)
    if lookup(document, "spec", "kubelet", "config"):
        paths += [f"{_KUBELET_DROP_INS}/{number}-nodeadm.conf" for number in ("00", "40")]
    return sorted(paths)


def readers(path: str) -> list[str]:
    """The units other than containerd and kubelet that read one of the optional files."""
    return ["systemd-resolved.service"] if path == _RESOLVER else []


def _environment_path(name: str) -> str:
    if name == "default":
        return _DEFAULT_ENVIRONMENT
    return f"/etc/systemd/system/{name}.service.d/environment.conf"


def kubelet_arguments(files: Files) -> KubeletArgs:
    lines = (files.read_text(KUBELET_ENVIRONMENT) or "").splitlines()
    text = " ".join(line[len(_ARGUMENTS) :] for line in lines if line.startswith(_ARGUMENTS))
    if len(text) > 1 and text[0] == text[-1] == '"':
        text = text[1:-1]
    arguments = KubeletArgs()
    arguments.read(read_flags_entry(text), Where(KUBELET_ENVIRONMENT))
    return arguments


def daemon_digests(files: Files) -> dict[str, str]:
    arguments = kubelet_arguments(files)
    kubelet = [
        "/etc/kubernetes/kubelet/config.json",
        "/etc/kubernetes/pki/ca.crt",
        "/etc/eks/image-credential-provider/config.json",
        # On an Outpost the kubeconfig is kubelet's own, and nodeadm writes this one instead.
        arguments.flags.get("bootstrap-kubeconfig") or "/var/lib/kubelet/kubeconfig",
    ]
    if "config-dir" in arguments.flags:
        names = (name for name in files.names(_KUBELET_DROP_INS) if name.endswith("-nodeadm.conf"))
        kubelet += [f"{_KUBELET_DROP_INS}/{name}" for name in names]
    words = render_flags(arguments.flags, arguments.labels, arguments.taints.values())
    containerd = ["/etc/containerd/config.toml", "/etc/containerd/base-runtime-spec.json"]
    return {
        CONTAINERD: _digest(_meanings(files, "containerd", containerd)),
        KUBELET: _digest([words, _meanings(files, "kubelet", kubelet)]),
    }


def _meanings(files: Files, service: str, paths: Iterable[str]) -> list[Any]:
    meanings = []
    for path in (*paths, _DEFAULT_ENVIRONMENT, _environment_path(service)):
        text = files.read_text(path) or ""
        try:
            meanings.append(json.loads(text))
        except ValueError:
            lines = [line.strip() for line in text.splitlines()]
            lines = [line for line in lines if line and not line.startswith("#")]
            # The order of variables means nothing.
            meanings.append(sorted(lines) if path.endswith("environment.conf") else lines)
    return meanings


def _digest(value: Any) -> str:
    return digest(json.dumps(value, sort_keys=True).encode())
