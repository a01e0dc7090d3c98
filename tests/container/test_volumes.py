"""A volume on a loop device: changed input, drift, refusal, and a kill at each mutation."""

import pytest

from rigs import soak
from rigs.container import Node, loop, node_config
from rigs.container.images import PAUSE_IMAGE
from rigs.hand_off import apply
from rigs.tree import document

DIRECTORY = "/var/lib/containerd"
UNIT = "/etc/systemd/system/var-lib-containerd.mount"
# Extended attributes and whiteouts can't be planted on an overlay; the VM's tests have them.
PLANT = f"""set -e; mkdir -p {DIRECTORY}/sample/deep; cd {DIRECTORY}/sample; chown 0:56 ..
seq 5000 >deep/file; echo secret >private; chown 12:34 private; chmod 4750 private
ln private hard; ln -s ../nowhere link; mkfifo pipe
"""
MANIFEST = f"""set -e; cd {DIRECTORY}; stat -c '%a %u %g' .; find . -name '.nodeprep*'
find sample ! -type d -printf '%p %y %m %U %G %n %l %T@\\n' | sort
cksum sample/private sample/deep/file
"""


def wanted(disk, **options):
    return {"storage": {"volumes": [{"device": disk.path, "mountPath": DIRECTORY, **options}]}}


def detail(report):
    return next(step["detail"] for step in report["steps"] if step["id"] == "storage:disks")


def mounted(node, column):
    return node.out(["findmnt", "-bno", column, DIRECTORY], check=False)


def plant(node):
    node.run(PLANT)
    return node.out(MANIFEST)


def assert_in_service(node, planted):
    assert node.out(MANIFEST) == planted
    assert PAUSE_IMAGE in node.out("ctr -n k8s.io images list -q")
    assert node.active("kubelet")
    assert apply(node)[1]["changed"] == 0


@pytest.mark.parametrize("filesystem", ["xfs", "ext4"])
def test_changed_input_takes_effect_and_drift_is_repaired(blank_disk, boot, filesystem):
    disk = blank_disk()
    node = boot("nodeadm", user_data=node_config(), binds=[disk.path])
    planted = plant(node)
    apply(node, wanted(disk, filesystem=filesystem))
    assert mounted(node, "FSTYPE") == filesystem
    assert_in_service(node, planted)

    before = node.snapshot()
    apply(node, wanted(disk, filesystem=filesystem, mountOptions="noatime,nodev"))
    assert "nodev" in mounted(node, "VFS-OPTIONS")
    assert before.restarted(node.snapshot()) == []

    unit = node.read(UNIT)
    node.run(f"rm {UNIT}; systemctl daemon-reload")
    apply(node)
    assert node.read(UNIT) == unit
    assert before.restarted(node.snapshot()) == []

    node.write(f"{DIRECTORY}/later", "kept")
    node.run(f"systemctl stop kubelet containerd; umount {DIRECTORY}")
    apply(node)
    assert node.read(f"{DIRECTORY}/later") == "kept"
    assert_in_service(node, planted)


def test_a_filesystem_follows_its_disk_when_that_grows(blank_disk, boot):
    disk = blank_disk()
    node = boot("nodeadm", user_data=node_config(), binds=[disk.path])
    apply(node, wanted(disk))
    size, before = int(mounted(node, "SIZE")), node.snapshot()
    disk.resize(800)
    apply(node)
    assert int(mounted(node, "SIZE")) > size * 2
    assert before.restarted(node.snapshot()) == []


def test_a_foreign_filesystem_is_refused_untouched_and_wiped_only_once(blank_disk, boot):
    disk = blank_disk()
    node = boot("nodeadm", user_data=node_config(), binds=[disk.path])
    node.run(["mkfs.ext4", "-q", disk.path])
    checksum, before = disk.checksum(), node.snapshot()
    status, report = apply(node, wanted(disk), check=False)
    assert status == 1 and "ext4" in detail(report)
    assert disk.checksum() == checksum
    assert before.restarted(node.snapshot()) == []

    assert "DESTRUCTIVE" in detail(apply(node, wanted(disk, wipe=True))[1])
    node.write(f"{DIRECTORY}/later", "kept")
    assert apply(node, wanted(disk, wipe=True, filesystem="ext4"), check=False)[0] == 1
    assert node.read(f"{DIRECTORY}/later") == "kept"


def move(**kill):
    """Runs the move, finishes it with another run, and gives the first run's mutations."""
    with loop.blank() as disk, Node("nodeadm", user_data=node_config(), binds=[disk.path]) as node:
        planted = plant(node)
        node.write("/etc/nodeprep/config.d/volume.yaml", document(wanted(disk)))
        with node.mutations(**kill) as seen:
            node.run("nodeprep apply", check=False)
        assert node.killed == bool(kill)
        apply(node)
        assert mounted(node, "SOURCE") == disk.path
        assert_in_service(node, planted)
        return seen


@pytest.mark.usefixtures("blank_disk", "boot")  # for their skips
def test_a_move_that_is_killed_at_each_mutation_is_finished():
    mutations = list(enumerate(move(), 1))
    moments = [(each, moment) for each in mutations for moment in ("before", "after")]
    for (number, description), moment in soak.sample(moments, 4):
        print(f"killing {moment} {number} of {len(mutations)} ({description})", flush=True)
        move(kill_at=number, moment=moment)
