"""Volumes on a node that joins. The VM rig has no joiner, so these are loop devices."""

import pytest

from rigs.container import bootstrap_call, mime, node_config, script
from rigs.container.images import PAUSE_IMAGE
from rigs.hand_off import CONTAINERD, HOOK, apply, console_lines, in_soak
from rigs.tree import document

CALL = bootstrap_call(*CONTAINERD, "--dns-cluster-ip", "10.100.0.10")
FLAVOURS = {"NodeConfig": node_config, "call": lambda: script(CALL)}
# Notes what each start of kubelet finds.
WITNESS = {
    "/etc/systemd/system/kubelet.service.d/witness.conf": "[Service]\nExecStartPre=/bin/sh -c"
    " 'echo $(findmnt -no FSTYPE /var/lib/containerd) $(ls /data) >>/rig/witnessed'\n"
}


def volumes(runtime, data, **options):
    return [
        {"device": runtime, "mountPath": "/var/lib/containerd", **options},
        {"device": data, "mountPath": "/data", "filesystem": "ext4", **options},
    ]


def preparation(*devices, **options):
    return document(
        {
            "storage": {"volumes": volumes(*devices, **options)},
            "files": [{"path": "/data/file", "content": "on the volume\n"}],
            "commands": [{"name": "scratch", "run": "mkdir /data/made", "creates": "/data/made"}],
        }
    )


def witnessed(node):
    return node.read("/rig/witnessed").splitlines()


def assert_joined(node, starts):
    node.kubelet()
    assert witnessed(node) == ["xfs file lost+found made"] * starts
    assert node.out("systemctl --failed --no-legend") == ""
    assert "ordering cycle" not in node.journal("-b")
    if node.image.startswith("nodeadm"):
        assert PAUSE_IMAGE in node.out("ctr -n k8s.io images list -q")


@pytest.mark.parametrize(
    ("image", "flavour"),
    [
        ("nodeadm", "NodeConfig"),
        ("final", "call"),
        in_soak("nodeadm", "call"),
        in_soak("nodeadm-old", "NodeConfig"),
        in_soak("nodeadm-old", "call"),
        in_soak("final", "NodeConfig"),
        in_soak("mv", "call"),
    ],
)
def test_kubelet_starts_once_on_the_prepared_volumes(blank_disk, boot, image, flavour):
    devices = blank_disk().path, blank_disk(32).path
    user_data = mime(preparation(*devices), FLAVOURS[flavour]())
    node = boot(image, prepare=HOOK, files=WITNESS, user_data=user_data, binds=devices)
    assert_joined(node, starts=1)

    before = node.snapshot()
    node.replay_user_data()
    assert apply(node)[1]["changed"] == 0
    assert before.changes(node.snapshot()) == []

    node.write("/var/lib/containerd/later", "kept")
    node.reboot()
    assert_joined(node, starts=2)
    assert node.read("/var/lib/containerd/later") == "kept"


@pytest.mark.parametrize(("image", "flavour"), [("nodeadm", "NodeConfig"), ("final", "call")])
def test_a_missing_volume_keeps_the_node_out_until_it_is_attached(blank_disk, boot, image, flavour):
    devices = blank_disk().path, blank_disk(32).path
    wanted = preparation("/dev/xvdb", devices[1], waitSeconds=0)
    user_data = mime(wanted, FLAVOURS[flavour]())
    node = boot(image, prepare=HOOK, files=WITNESS, user_data=user_data, binds=devices)
    assert node.starts() == []
    assert "no block device /dev/xvdb is attached" in console_lines(node)[0]
    assert node.run(["blkid", "-p", devices[1]], check=False).returncode == 2

    node.run(["ln", "-s", devices[0], "/dev/xvdb"])
    apply(node)
    node.wait_booted()
    node.run("systemctl reset-failed")
    assert_joined(node, starts=1)
