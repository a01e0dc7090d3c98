"""What kubelet runs with: its flags, environment, configuration and kubeconfig."""

from __future__ import annotations

import base64
import os
from typing import Any

import yaml

from nodeprep.cluster.kubelet import KubeletArgs
from nodeprep.cluster.quoting import split_words
from nodeprep.cluster.tables import Table, merged
from nodeprep.config.errors import StepError, Where
from nodeprep.host import vitals
from nodeprep.host.machine import Host
from nodeprep.host.systemd import Unit

_KUBECONFIG = "/var/lib/kubelet/kubeconfig"
_CONFIGS = ("/etc/kubernetes/kubelet/config.json", "/etc/kubernetes/kubelet/kubelet-config.json")
# What the image's kubeconfig holds until bootstrap.sh fills it in.
_UNFILLED = "MASTER_ENDPOINT"


def unit_environment(unit: Unit) -> dict[str, str]:
    """What systemd would give the unit at its next start, environment files aside."""
    words = split_words(unit.properties.get("Environment", ""))
    return dict(word.partition("=")[::2] for word in words)


def service_environment(host: Host, unit: Unit) -> dict[str, str]:
    running = vitals.process_words(host, unit.properties.get("MainPID", "0"), "environ")
    return dict(word.partition("=")[::2] for word in running) or unit_environment(unit)


def read_table(host: Host, path: str) -> Table:
    """The error quotes none of the file, which may hold a token."""
    text = host.files.read(path)
    if text is None:
        raise StepError(f"{path} is missing")
    try:
        table = yaml.safe_load(text.replace(b"\t", b" "))
    except (yaml.YAMLError, RecursionError):
        raise StepError(f"{path} is neither JSON nor YAML") from None
    if not isinstance(table, dict):
        raise StepError(f"{path} is empty" if table is None else f"{path} holds no settings")
    return table


class KubeletView:
    def __init__(self, host: Host, unit: Unit) -> None:
        self._host = host
        self.words = vitals.process_words(host, unit.properties.get("MainPID", "0"), "cmdline")[1:]
        self.arguments = KubeletArgs()
        self.arguments.read(self.words, Where("kubelet"))
        self.environment = service_environment(host, unit)
        self.node_name = (self.flag("hostname-override") or os.uname().nodename).lower()

    def flag(self, name: str) -> str:
        return self.arguments.flags.get(name) or ""

    def config(self) -> Table:
        """As the files are now, with drop-ins."""
        files, folder = self._host.files, self.flag("config-dir")
        main = self.flag("config") or next(filter(files.exists, _CONFIGS), "")
        names = files.names(folder) if folder else []
        config = read_table(self._host, main) if main else {}
        for path in (f"{folder}/{name}" for name in names if name.endswith(".conf")):
            config = merged(config, read_table(self._host, path))
        return config

    def kubeconfig(self) -> Kubeconfig | None:
        """None until a joiner has written one."""
        own = self.flag("kubeconfig") or _KUBECONFIG
        first = self.flag("bootstrap-kubeconfig") or "/var/lib/kubelet/bootstrap-kubeconfig"
        path = next(filter(self._host.files.exists, (own, first)), None)
        if path is None and not self.words:
            return None
        found = Kubeconfig(self._host, path or own)
        return None if found.server == _UNFILLED else found


class Kubeconfig:
    def __init__(self, host: Host, path: str) -> None:
        self._host = host
        self.path = path
        table = read_table(host, path)
        try:
            context = _named(table, "context", table.get("current-context"))
            self.cluster: Table = dict(_named(table, "cluster", context["cluster"]))
            self.user: Table = dict(_named(table, "user", context["user"]))
            self.server = str(self.cluster["server"])
        except (LookupError, TypeError, ValueError):
            raise StepError(f"{path} names no cluster and user for its current context") from None

    def beside(self, path: str) -> str:
        return os.path.join(os.path.dirname(self.path), path)

    @property
    def authority_place(self) -> str:
        return self.beside(self.cluster.get("certificate-authority") or self.path)

    def authority(self) -> bytes:
        if self.cluster.get("certificate-authority"):
            return self._host.files.read(self.authority_place) or b""
        return base64.b64decode(self.cluster.get("certificate-authority-data") or "")


def _named(table: Table, kind: str, name: Any) -> Any:
    return {entry["name"]: entry[kind] for entry in table[kind + "s"]}[name]
