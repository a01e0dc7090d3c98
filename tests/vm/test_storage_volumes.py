"""EBS volumes under real containerd: moved, missing at boot, grown, and restored."""

import re

import pytest

from rigs.vm import storage
from rigs.vm.machine import instance_store, volume
from rigs.vm.storage import PAUSE, apply, plan, refusal, spec

CONTAINERD = {"device": "/dev/xvdb", "mountPath": "/var/lib/containerd"}
CACHED = "example.com/cached:1"
# It ends only once nodeprep has told of its progress, or has had ample time to.
LINGERING_COPY = """#!/bin/bash
/bin/cp "$@" || exit
told=$(wc -l </run/stderr)
until [ $(wc -l </run/stderr) -gt $told ] || [ $SECONDS -gt 120 ]; do sleep 0.5; done
"""


def test_containerd_keeps_its_image_and_never_starts_without_its_volume(boot_vm):
    disk = volume(1, "xvdb")
    vm = boot_vm(disk, volume(2, "sdc", 32))
    data = {"device": volume(2).volume_id, "mountPath": "/data", "filesystem": "ext4"}
    wanted = spec({"layout": "raid0"}, {**CONTAINERD, "waitSeconds": 0}, data)
    storage.load_pause_image(vm)
    vm.run("systemctl stop kubelet")

    assert "no instance store" in apply(vm, wanted)["detail"]
    assert vm.run("findmnt -no FSTYPE /var/lib/containerd").stdout == "xfs\n"
    assert storage.images(vm) == [PAUSE]
    assert vm.run("systemctl is-active containerd kubelet || true").stdout == "active\ninactive\n"

    # A short limit on this one device spares the test the wait for it.
    vm.run(
        "systemctl --root=/ enable containerd kubelet; cd /etc/systemd/system\n"
        "unit=$(systemd-escape -p --suffix=device $(sed -n s/What=//p var-lib-containerd.mount))\n"
        'mkdir "$unit.d"; printf "[Unit]\\nJobRunningTimeoutSec=1\\n" > "$unit.d/short.conf"'
    )
    vm.power_off()
    vm.disks = [vm.disks[0], volume(2, "sdc", 128)]
    assert vm.boot() == "running"
    assert vm.run("systemctl is-active containerd kubelet || true").stdout == "inactive\n" * 2
    assert vm.run("systemctl start containerd", check=False).status == 1
    assert "no block device /dev/xvdb is attached" in refusal(vm, wanted)
    doctor = "from nodeprep.steps.storage.checks import *; print(*problems(Host()))"
    assert "/var/lib/containerd is not mounted" in vm.run(f"python3 -c '{doctor}'").stdout

    # Without the lost volume in the input, the node comes back on its root disk.
    detail = apply(vm, spec(None, {**data, "mountOptions": "noatime,nodev"}))["detail"]
    assert "remove containerd.service.d" in detail or "remove var-lib-containerd" in detail
    storage.wait_until_active(vm, "containerd", "kubelet")
    size, options = vm.run("findmnt -bno SIZE,VFS-OPTIONS /data").stdout.split()
    assert int(size) > 100 * 2**20 and "nodev" in options

    assert "`mount" in refusal(vm, spec(None, {**data, "mountOptions": "noatim"}))
    vm.run("grep -x Options=noatime,nodev.* /etc/systemd/system/data.mount")


def test_a_restored_volume_is_mounted_as_it_is_grown_and_given_the_pause_image(boot_vm):
    vm = boot_vm(volume(1, "xvdb", 600), volume(2, "xvdc", 64))
    vm.write("/etc/eks/pause.tar", storage.image_archive(PAUSE))
    vm.write("/run/cached.tar", storage.image_archive(CACHED))
    vm.run(
        f"""
        mkdir -p /var/lib/containerd; echo root > /var/lib/containerd/from-the-root-disk
        mkfs.xfs -qK -d size=320m /dev/xvdb; mount /dev/xvdb /var/lib/containerd
        systemctl start containerd; {storage.IMAGES} import --no-unpack /run/cached.tar
        systemctl stop containerd; umount /var/lib/containerd
        mkfs.ext4 -q /dev/xvdc 8M; mkdir /data; head -c 12M /dev/urandom > /data/large
        """
    )
    # The copy fits on this one only once it is grown.
    small = {"device": "/dev/xvdc", "mountPath": "/data", "filesystem": "ext4"}
    wanted = spec(None, CONTAINERD, small)
    vm.write("/usr/local/bin/cp", LINGERING_COPY, "755")
    first = vm.run(f"{storage.APPLY} 2>/run/stderr; cat /run/stderr >&2", stdin=wanted)
    assert "DESTRUCTIVE" not in storage.step(first)["detail"]
    assert re.search(r"copying .*/data.*: 1\d MiB so far", first.stderr), first.stderr
    assert vm.run("systemctl is-active containerd || true").stdout == "inactive\n"
    vm.run("test ! -e /var/lib/containerd/from-the-root-disk; systemctl start containerd")
    listed = vm.run(f"{storage.IMAGES} list").stdout.splitlines()[1:]
    assert [line.split()[0] for line in listed] == [CACHED, PAUSE]
    assert "pinned=pinned" in listed[1]
    assert int(vm.run("findmnt -bno SIZE /var/lib/containerd").stdout) > 500 * 2**20
    assert vm.run("mountpoint -q /data; stat -c %s /data/large").stdout == f"{12 * 2**20}\n"
    assert plan(vm, wanted)["status"] == "unchanged"


@pytest.mark.soak
def test_the_pause_image_survives_the_move_onto_an_array_and_a_stop_start(boot_vm):
    vm = boot_vm(instance_store(1), instance_store(2))
    storage.load_pause_image(vm)
    storage.enable_boot_run(vm)
    vm.run("nodeprep disks raid0; mountpoint /var/lib/containerd")
    assert storage.images(vm) == [PAUSE]
    assert vm.stop_start() == "running"
    storage.wait_until_active(vm, "containerd", "kubelet")
    vm.run("mountpoint /var/lib/containerd")
    assert storage.images(vm) == [PAUSE]


@pytest.mark.soak
@pytest.mark.parametrize("layout", ["raid0", "raid10", "mount", "lvm"])
def test_a_failed_instance_store_disk_holds_kubelet_back_unless_it_is_mirrored(boot_vm, layout):
    vm = boot_vm(*map(instance_store, (1, 2, 3, 4)))
    storage.use_sleeping_containerd(vm)
    wanted = spec({"layout": layout})
    apply(vm, wanted)
    vm.run(
        "cd /etc/systemd/system.conf.d; sed -i s/DeviceTimeoutSec=900/DeviceTimeoutSec=5/ rig.conf"
    )
    vm.run("sync; [ ! -e /mnt/k8s-disks/0 ] || echo mine > /var/lib/kubelet/mine")
    vm.power_off()
    vm.disks.pop()
    assert vm.boot() in ("running", "degraded")
    if layout == "raid10":
        assert "degraded" in apply(vm, wanted)["detail"]
        vm.run("grep mine /var/lib/kubelet/mine; systemctl start kubelet")
    else:
        assert f"has lost {instance_store(4).serial}" in refusal(vm, wanted)
        assert vm.run("systemctl start kubelet", check=False).status == 1
