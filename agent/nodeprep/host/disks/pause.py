"""The sandbox image that an EKS image pre-loads into containerd, and that can't be pulled."""

from __future__ import annotations

from nodeprep.host.machine import Host

ARCHIVE = "/etc/eks/pause.tar"
IMAGE = "localhost/kubernetes/pause"
_DATABASE = "/var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db"
_IMAGES = [
    "ctr",
    "--timeout",
    "300s",
    "--connect-timeout",
    "60s",
    "--namespace",
    "k8s.io",
    "images",
]
_CTR_SECONDS = 360.0
# kubelet's garbage collection spares an image with this label.
_PINNED = "io.cri-containerd.pinned=pinned"


def holds_pause_image(host: Host) -> bool | None:
    """None where the node's image has none. With containerd down, its database is searched."""
    if not host.files.exists(ARCHIVE):
        return None
    if host.has_systemd and host.systemd.unit("containerd.service").active:
        return bool(pause_images(host))
    return IMAGE.encode() in (host.files.read(_DATABASE) or b"")


def pause_images(host: Host) -> dict[str, bool]:
    """Each name that containerd has for it, and whether that is pinned."""
    lines = host.processes.query([*_IMAGES, "list"], seconds=_CTR_SECONDS).stdout.splitlines()
    named = [(line.split()[0], line) for line in lines if line.startswith(IMAGE)]
    return {name: _PINNED in line for name, line in named if name.partition(":")[0] == IMAGE}


def ensure_pause_image(host: Host) -> None:
    """containerd must be running."""
    images = pause_images(host)
    if not images:
        host.processes.run([*_IMAGES, "import", ARCHIVE], seconds=_CTR_SECONDS)
        images = pause_images(host)
    for name in (name for name, pinned in images.items() if not pinned):
        host.processes.run([*_IMAGES, "label", name, _PINNED], seconds=_CTR_SECONDS)
