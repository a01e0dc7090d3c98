"""The files that bootstrap.sh reads, consumes and writes, over all of its generations."""

from __future__ import annotations

from typing import Dict, Optional

from nodeprep.host.files import Files
from nodeprep.host.systemd import UNIT_DIRECTORY

# Each tracked path's text, or None where it is absent.
Contents = Dict[str, Optional[str]]

CA = "/etc/kubernetes/pki/ca.crt"
KUBECONFIG = "/var/lib/kubelet/kubeconfig"
OUTPOST_KUBECONFIG = "/var/lib/kubelet/bootstrap-kubeconfig"
KUBELET_CONFIG = "/etc/kubernetes/kubelet/kubelet-config.json"
KUBELET_UNIT = f"{UNIT_DIRECTORY}/kubelet.service"
KUBELET_ARGS = f"{KUBELET_UNIT}.d/10-kubelet-args.conf"
EXTRA_ARGS = f"{KUBELET_UNIT}.d/30-kubelet-extra-args.conf"
TEMPLATE = "/etc/eks/containerd/containerd-config.toml"
CONTAINERD_CONFIG = "/etc/containerd/config.toml"
SANDBOX_UNIT = f"{UNIT_DIRECTORY}/sandbox-image.service"
IPTABLES_UNIT = f"{UNIT_DIRECTORY}/iptables-restore.service"
DOCKER_CONFIG = "/etc/docker/daemon.json"
HOSTS = "/etc/hosts"
# With dockerd the script saves the live rules here, and IPTABLES_UNIT loads them at boot.
FIREWALL = "/etc/sysconfig/iptables"

# The script moves or copies each of these to its place.
SOURCES = {
    TEMPLATE: CONTAINERD_CONFIG,
    "/etc/eks/containerd/sandbox-image.service": SANDBOX_UNIT,
    "/etc/eks/containerd/kubelet-containerd.service": KUBELET_UNIT,
    "/etc/eks/iptables-restore.service": IPTABLES_UNIT,
}
# What it does depends on these, so they are put back before it runs again.
INPUTS = (*SOURCES, KUBECONFIG, KUBELET_CONFIG, DOCKER_CONFIG, CONTAINERD_CONFIG)
# It overwrites these or leaves them, so they stay in force while it runs.
OUTPUTS = (
    CA,
    OUTPOST_KUBECONFIG,
    KUBELET_UNIT,
    KUBELET_ARGS,
    EXTRA_ARGS,
    SANDBOX_UNIT,
    IPTABLES_UNIT,
)
TRACKED = INPUTS + OUTPUTS

CONTAINERD = "containerd.service"
DOCKER = "docker.service"
RUNTIMES = (CONTAINERD, DOCKER)
_READ_BY = {CONTAINERD: (CONTAINERD_CONFIG,), DOCKER: (DOCKER_CONFIG,)}
_READ_BY_KUBELET = (
    CA,
    KUBECONFIG,
    OUTPOST_KUBECONFIG,
    KUBELET_CONFIG,
    KUBELET_UNIT,
    KUBELET_ARGS,
    EXTRA_ARGS,
)


def read_by(unit: str) -> tuple[str, ...]:
    """The tracked files that a runtime, or else kubelet, loads when it starts."""
    return _READ_BY.get(unit, _READ_BY_KUBELET)


def read_all(files: Files) -> Contents:
    return {path: files.read_text(path) for path in TRACKED}


def uses_docker(contents: Contents) -> bool:
    return DOCKER in (contents[KUBELET_UNIT] or "")
