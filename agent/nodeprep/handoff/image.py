"""Which joiner the image has, and what its kubelet is called."""

from __future__ import annotations

from nodeprep.host.files import Files

NODEADM = "/usr/bin/nodeadm"
SCRIPT = "/etc/eks/bootstrap.sh"
KUBELET = "kubelet.service"
_SNAP = "/snap/kubelet-eks"
_SNAP_KUBELET = "snap.kubelet-eks.daemon.service"


def joiner(files: Files) -> str | None:
    """NODEADM, SCRIPT or None. Beside nodeadm the script is only a stub."""
    return next((path for path in (NODEADM, SCRIPT) if files.exists(path)), None)


def kubelet_unit(files: Files) -> str:
    return _SNAP_KUBELET if files.exists(_SNAP) else KUBELET


def pods_are_running(files: Files) -> bool:
    places = ("/var/lib/kubelet/pods", "/run/containerd/io.containerd.runtime.v2.task/k8s.io")
    return any(files.names(place) for place in places)
