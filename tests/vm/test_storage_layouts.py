"""Each layout through first run, replay, a reboot with shuffled disks, and stop/start."""

import pytest

from rigs.vm import storage
from rigs.vm.machine import instance_store, volume
from rigs.vm.storage import MOVED, apply, spec

SOAK = pytest.mark.soak
ARRAY = ["/mnt/k8s-disks/0", *MOVED]
SPLIT = {
    "layout": "raid0",
    "arrayDisks": 2,
    "volumeGroup": "instancestore",
    "logicalVolumes": [
        {"name": "raw", "size": "16MiB", "striped": False},
        {"name": "scratch", "size": "50%", "mountPath": "/scratch", "filesystem": "ext4"},
    ],
}
DATA = {"device": "/dev/sdb", "mountPath": "/data"}


def case(name, store, disks, paths, kinds, *marks):
    return pytest.param(store, disks, paths, kinds, id=name, marks=marks)


@pytest.mark.parametrize(
    ("store", "disks", "paths", "kinds"),
    [
        case("raid0-and-lvm", SPLIT, 4, [*ARRAY, "/scratch"], {"raid0", "lvm"}),
        case(
            "mount", {"layout": "mount"}, 2, ["/mnt/k8s-disks/1", "/mnt/k8s-disks/2"], set(), SOAK
        ),
        case("raid0", {"layout": "raid0"}, 2, ARRAY, {"raid0"}, SOAK),
        case("raid0-of-one", {"layout": "raid0"}, 1, ARRAY, {"raid0"}, SOAK),
        case("raid10", {"layout": "raid10"}, 4, ARRAY, {"raid10"}, SOAK),
        case("lvm", {"layout": "lvm", "volumeGroup": "instancestore"}, 2, [], set(), SOAK),
    ],
)
def test_layout_survives_replay_reboot_and_stop_start(boot_vm, store, disks, paths, kinds):
    vm = boot_vm(volume(1, "xvdb"), *map(instance_store, range(1, disks + 1)))
    has_group = "volumeGroup" in store
    planted = storage.plant(vm)
    storage.use_sleeping_containerd(vm)
    storage.enable_boot_run(vm)

    assert apply(vm, spec(store, DATA))["status"] == "changed"
    assert set(vm.run("lsblk -rno TYPE").stdout.split()) == {"disk", "part", *kinds}
    assert "resync" not in vm.run("cat /proc/mdstat || true").stdout
    assert storage.manifest(vm) == planted
    fresh = storage.state(vm)
    assert fresh.endswith("active\nactive\n") and "inactive" not in fresh
    listed = " ".join([*paths, "/data"])
    vm.run(f"for path in {listed}; do mountpoint $path; echo $path > $path/mine; done")
    if has_group:
        vm.run(
            "lvcreate -qq -L 8M -n theirs instancestore; echo theirs > /dev/instancestore/theirs"
        )

    def check_data():
        assert (
            vm.run(f"for path in {listed}; do cat $path/mine; done").stdout.split()
            == listed.split()
        )
        if has_group:
            assert vm.run("head -n 1 /dev/instancestore/theirs").stdout == "theirs\n"

    assert_replay_writes_nothing(vm, listed)
    check_data()

    names = f"readlink -f /dev/xvda {instance_store(1).path}"
    before = vm.run(names).stdout.split()
    assert vm.reboot(shuffle=True) == "running"
    assert all(old != new for old, new in zip(before, vm.run(names).stdout.split()))
    check_data()
    assert "make " not in vm.run("journalctl -b -t nodeprep -o cat").stdout
    assert storage.manifest(vm) == planted
    assert_started_after_storage(vm, paths, has_group)

    assert vm.stop_start() == "running"
    storage.wait_until_active(vm, "containerd", "kubelet")
    assert storage.state(vm) == fresh
    assert storage.manifest(vm) == planted
    vm.run(f"test -e /data/mine; for path in {' '.join(paths)}; do test ! -e $path/mine; done")
    assert_started_after_storage(vm, paths, has_group)


def assert_replay_writes_nothing(vm, paths):
    # Frozen filesystems write nothing by themselves, so any write is the replay's.
    counts = "awk '$3 ~ /^nvme.n1$/ {print $3, $10, $17}' /proc/diskstats | grep -v $root"
    result = vm.run(
        f"""
        root=$(basename $(readlink -f /dev/xvda))
        frozen=$(stat -c '%d %n' {paths} | sort -un | cut -d' ' -f2)
        for path in $frozen; do fsfreeze -f $path; done; udevadm settle; sleep 1
        before=$({counts})
        strace -f -qq --seccomp-bpf -e trace=execve -e signal=none -z -o /run/trace \
            nodeprep apply --json
        after=$({counts})
        for path in $frozen; do fsfreeze -u $path; done
        [ "$before" = "$after" ]
        """
    )
    assert result.json["changed"] == 0
    started = [line.split("[")[1] for line in vm.run("cat /run/trace").stdout.splitlines()[1:]]
    assert started and all(each.startswith(('"blkid"', '"lvm", "pvs"')) for each in started)
    assert len(started) <= 2


def assert_started_after_storage(vm, paths, has_group):
    units = " ".join([*paths, "/data", *(["nodeprep-volume-group"] if has_group else [])])
    *ready, kubelet = vm.run(
        f"systemctl show --value -p ActiveEnterTimestampMonotonic {units}\n"
        "systemctl show --value -p ExecMainStartTimestampMonotonic kubelet"
    ).stdout.split()
    assert 0 < min(map(int, ready)) <= max(map(int, ready)) < int(kubelet)
