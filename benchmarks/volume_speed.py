"""What nodeprep adds to the disk tools' time on the real processor, with a loop device."""

import sys

from measure import CACHE_AN_IMAGE, Aims, added, print_profile, spent
from rigs.container import Node, loop, node_config, unavailable
from rigs.tree import document

ROUNDS = 9


def first_run(prepare):
    """Moves containerd's directory on a joined node. Gives the profile, and what `prepare` said."""
    options = {"prepare": "nodeprep install", "user_data": node_config()}
    with loop.blank(2048) as disk, Node("nodeadm", binds=[disk.path], **options) as node:
        volume = {"device": disk.path, "mountPath": "/var/lib/containerd"}
        node.write("/root/volume.yaml", document({"storage": {"volumes": [volume]}}))
        moved = node.out(prepare)
        profile = spent(node.run, "apply -c /root/volume.yaml")
        node.run("mountpoint /var/lib/containerd && systemctl is-active kubelet")
        return profile, moved


def measure(prepare):
    rounds, moved = zip(*(first_run(prepare) for _ in range(ROUNDS)))
    figures = added(rounds)
    print(f"       {moved[0]}: {figures['ms']:.0f} ms added, or {figures['per cent']:.0f}%")
    print_profile(rounds)
    return figures


def main():
    if unavailable() or loop.unavailable():
        sys.exit(unavailable() or loop.unavailable())
    aims = Aims()
    small = measure("echo only the pause image")
    aims.at_most("volume, first run that moves the pause image: added", small["ms"], 150, " ms")
    large = measure(CACHE_AN_IMAGE)
    aims.at_most("volume, first run that moves a cached image: added", large["per cent"], 10, "%")
    aims.finish()


if __name__ == "__main__":
    main()
