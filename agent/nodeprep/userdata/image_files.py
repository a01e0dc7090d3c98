"""The files and programs that only one kind of image has, and what to use on the other."""

from __future__ import annotations

import re

from nodeprep.userdata.shell.trace import Command
from nodeprep.userdata.shell.world import BOOTSTRAP_SH

KUBELET_CONFIG_AL2 = "/etc/kubernetes/kubelet/kubelet-config.json"

_KUBELET_DROP_INS = "/etc/systemd/system/kubelet.service.d"
ONLY_AL2 = {
    KUBELET_CONFIG_AL2: "use spec.kubelet.config",
    BOOTSTRAP_SH: "use spec.kubelet.flags, spec.kubelet.config or spec.containerd.config",
    "/etc/eks/containerd/": "use spec.containerd.config",
    "/etc/docker/daemon.json": "containerd is the only runtime; use spec.containerd.config",
    f"{_KUBELET_DROP_INS}/10-kubelet-args.conf": "use spec.kubelet.flags",
    f"{_KUBELET_DROP_INS}/30-kubelet-extra-args.conf": "use spec.kubelet.flags",
    "amazon-linux-extras": "install the package with dnf",
}
ONLY_AL2023 = {
    "/etc/kubernetes/kubelet/config.json": f"edit {KUBELET_CONFIG_AL2}",
    "/etc/eks/kubelet/environment": "use --kubelet-extra-args",
    "dnf": "use yum",
}
_READERS = ("jq", "yq", "sed", "cat", "cp", "mv", "awk", "perl", "python", "python3", "patch")


def path_in(table: dict[str, str], path: str) -> str | None:
    return next((name for name in table if name[0] == "/" and path.startswith(name)), None)


def used_by(command: Command, table: dict[str, str]) -> tuple[str, str] | None:
    """What the command uses that is in the table, and the advice that goes with it."""
    if command.name in table:
        return command.name, table[command.name]
    paths = [output.path for output in command.outputs]
    paths += command.operands if command.name in _READERS else []
    name = next(filter(None, (path_in(table, path) for path in paths)), None)
    if name is None:
        return None
    key = re.search(r"(?<![\w/$])(\.[a-z]\w{0,60}) *[|+]?=(?!=)", " ".join(command.argv)[:2000])
    is_keyed = key and name == KUBELET_CONFIG_AL2 and command.name == "jq"
    return name, table[name] + (key.group(1) if key and is_keyed else "")
