"""In place of setup-local-disks: its work is adopted, and rebuilt once the disks are blank."""

import pytest

from rigs.cache import REPOSITORY
from rigs.tree import document
from rigs.vm import storage
from rigs.vm.machine import instance_store

SNAPSHOT = "cat /proc/self/mountinfo; find /etc /.aws -printf '%p %i %T@\\n' | sort"
# udev makes no link until nodeprep is waiting for the new filesystem.
WITH_SLOW_UDEV = f"""
udevadm control --stop-exec-queue
(
    until [ -e /run/over ] || [[ $(systemctl list-jobs) == *k8s* ]]; do sleep 2; done
    udevadm control --start-exec-queue
) &
trap 'touch /run/over' EXIT
MDADM_NO_UDEV=1 {storage.APPLY}
"""


@pytest.mark.soak
def test_the_scripts_node_is_adopted_unchanged_and_rebuilt_after_a_stop(boot_vm):
    vm = boot_vm(instance_store(1), instance_store(2))
    planted = storage.plant(vm)
    script = (REPOSITORY / "tests/rigs/vm/setup-local-disks").read_text()
    vm.write("/usr/bin/setup-local-disks", script, "755")
    vm.run("setup-local-disks raid0")
    before = vm.run(SNAPSHOT).stdout
    assert vm.run("nodeprep disks raid0 --json").json["changed"] == 0
    assert vm.run(SNAPSHOT).stdout == before

    assert vm.stop_start() in ("running", "degraded")
    command = {"name": "prepare", "run": "mkdir /mnt/k8s-disks/0/made", "once": "boot"}
    vm.run(WITH_SLOW_UDEV, stdin=document({"commands": [command]}))
    assert vm.run("findmnt -no FSTYPE -T /mnt/k8s-disks/0/made").stdout == "xfs\n"
    assert vm.run("findmnt -no FSROOT /var/log/pods").stdout == "/pods\n"
    assert storage.manifest(vm) == planted
