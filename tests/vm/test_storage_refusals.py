"""Disks that hold something else are refused untouched, and `wipe` erases one just once."""

import json
from hashlib import sha256

from rigs.vm import storage
from rigs.vm.machine import ROOT, instance_store, volume
from rigs.vm.storage import apply, plan, refusal, spec

FOREIGN = {
    "xvdb": ("mkfs.ext4 -q -L photos $disk", "an ext4 filesystem 'photos'"),
    "xvdc": ("echo 'label: gpt' | sfdisk -q $disk", "a gpt partition table"),
    "xvdd": ("mdadm -Cq /dev/md/theirs -f -l0 -n1 $disk", "the raid0 array 'node:theirs'"),
    "xvde": ("vgcreate -qq theirs $disk", "the volume group 'theirs'"),
    "xvdf": ("mkswap -q $disk; swapon $disk", "the disk that holds swap"),
}
# Tries many inputs in one process, since starting Python is what takes time here.
_EACH = """
import json, sys
from nodeprep.cli.main import main
for text in json.load(sys.stdin):
    open("/run/input.yaml", "w").write(text)
    print("status", main(["apply", "--name", "test", "-c", "/run/input.yaml"]), file=sys.stderr)
"""


def refusals(vm, documents):
    vm.write("/run/each.py", _EACH)
    *errors, rest = vm.run("python3 /run/each.py", stdin=json.dumps(documents)).stderr.split(
        "status 1\n"
    )
    assert len(errors) == len(documents) and not rest, [*errors, rest]
    return errors


def on(device, path="/data", **fields):
    return {"device": device, "mountPath": path, **fields}


def test_foreign_disks_and_the_root_disk_are_refused_untouched(boot_vm):
    disks = [volume(number, name, 16) for number, name in enumerate(FOREIGN, 1)]
    vm = boot_vm(
        *disks, volume(8, "xvdy"), volume(9, "xvdz"), instance_store(1, 16), instance_store(2, 16)
    )
    vm.run("\n".join(f"disk=/dev/{name}; {command}" for name, (command, _) in FOREIGN.items()))
    vm.run(f"mkfs.ext4 -q {instance_store(2).path}; echo data > /tmp/file; udevadm settle; sync")
    before = checksums(vm, vm.disks[1:])

    # A blank disk comes first in each input, and must stay blank.
    cases = [
        (spec(None, on("/dev/xvdz", "/first"), on(f"/dev/{name}")), found)
        for name, (_, found) in FOREIGN.items()
    ]
    cases += [(spec({"layout": each}), "an ext4 filesystem") for each in ("raid0", "lvm")]
    cases += [
        (spec(None, on("/dev/xvdz", "/first"), on(volume(9).volume_id)), "is also used at"),
        (spec(None, on("/dev/xvdq", waitSeconds=1)), "no block device /dev/xvdq is attached after"),
        (spec(None, on("/dev/xvdz", "/tmp/file")), "is not a directory"),
        (spec(None, on("/dev/xvdz", "/var/lock/x")), "leads through a symbolic link"),
        (spec({"layout": "raid10", "wipe": True}), "raid10 needs 4 disks, and this instance has 2"),
    ]
    for error, (text, expected) in zip(refusals(vm, [text for text, _ in cases]), cases):
        assert expected in error, text

    uuid = vm.run(f"blkid -p -s UUID -o value {instance_store(2).path}").stdout.strip()
    vm.run(f"echo 'UUID={uuid} /scratch ext4 defaults' >> /etc/fstab")
    assert f"/etc/fstab needs UUID={uuid}" in refusal(vm, spec({"layout": "lvm", "wipe": True}))
    vm.run("sed -i /scratch/d /etc/fstab")

    vm.run("mv /sbin/lvm /sbin/lvm.away")
    assert "install lvm2" in refusal(vm, spec({"layout": "lvm", "wipe": True}, on("/dev/xvdz")))
    vm.run("mv /sbin/lvm.away /sbin/lvm")

    holder = "(exec 3</dev/xvdy; exec sleep infinity) & echo $! > /run/holder"
    vm.run(f"{holder}; until [ -e /proc/$!/fd/3 ]; do sleep 0.1; done")
    assert "is in use by" in refusal(vm, spec(None, on("/dev/xvdy", wipe=True)))

    vm.run("cd /sys/fs/cgroup; mkdir kubepods; cat /run/holder > kubepods/cgroup.procs")
    assert "drain the node" in refusal(vm, spec(None, on("/dev/xvdz", "/var/lib/kubelet")))
    assert checksums(vm, vm.disks[1:]) == before
    assert not vm.run("find /etc/systemd/system -name '*nodeprep*'").stdout

    vm.run("mount /dev/xvdb /mnt")
    assert "it is mounted on /mnt" in refusal(vm, spec(None, on("/dev/xvdb", wipe=True)))

    assert_root_disk_is_refused_by_each_name(vm)


def assert_root_disk_is_refused_by_each_name(vm):
    names = ["/dev/xvda", "/dev/sda", "/dev/sda1", ROOT.volume_id, ROOT.path, f"{ROOT.path}-part1"]
    names += ["/dev/disk/by-label/root", vm.run("readlink -f /dev/xvda").stdout.strip()]
    # The records go to memory and the filesystem is at rest, so any write is to the device itself.
    vm.run("mount -t tmpfs records /var/lib; mount -o remount,ro /")
    before = checksums(vm, [ROOT])
    for error in refusals(vm, [spec(None, on(name, wipe=True)) for name in names]):
        assert "holds the root filesystem" in error
    assert checksums(vm, [ROOT]) == before


def checksums(vm, disks):
    vm.run("sync")
    return {disk: sha256(vm.file(disk).read_bytes()).digest() for disk in disks}


def test_a_change_of_layout_needs_wipe_which_acts_once(boot_vm):
    vm = boot_vm(*(instance_store(number, 200) for number in (1, 2, 3, 4)))
    planted = storage.plant(vm)
    storage.use_sleeping_containerd(vm)
    vm.run("mkdir /srv/cache; echo cached > /srv/cache/file")
    vm.run(
        "cd /etc/systemd/system\n"
        "sed 's|/var/lib/kubelet|/srv/cache|' kubelet.service > cache.service\n"
        "systemctl start cache"
    )
    first = {"layout": "raid10", "directories": storage.MOVED}
    apply(vm, spec(first))
    assert "resync" not in vm.run("cat /proc/mdstat").stdout
    vm.run("echo mine > /mnt/k8s-disks/0/mine")

    services = "systemctl show -p MainPID containerd kubelet"
    before = vm.run(f"{services}; cat /proc/self/mountinfo").stdout
    apply(vm, spec({**first, "directories": [*storage.MOVED, "/srv/cache"]}))
    after = vm.run(f"{services}; cat /proc/self/mountinfo").stdout
    (added,) = set(after.splitlines()) ^ set(before.splitlines())
    assert " /srv-cache /srv/cache " in added
    vm.run("grep cached /srv/cache/file; systemctl is-active cache; systemctl stop cache")

    assert "Add `wipe: true`" in refusal(vm, spec({"layout": "lvm"}))
    wiping = spec({"layout": "raid0", "wipe": True})
    assert plan(vm, wiping)["detail"].count("DESTRUCTIVE: erase a member of the raid10") == 4
    vm.run("grep mine /mnt/k8s-disks/0/mine")
    storage.apply_killed(vm, wiping, "run wipefs", 2)
    apply(vm, wiping)
    vm.run(
        "grep raid0 /proc/mdstat; test ! -e /mnt/k8s-disks/0/mine; systemctl is-active containerd"
    )
    assert storage.manifest(vm) == planted
    assert "has had its one turn" in refusal(vm, spec({"layout": "lvm", "wipe": True}))
