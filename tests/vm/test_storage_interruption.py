"""A first run that is killed, fails or loses power anywhere: the next gives the clean result."""

import random
import time

import pytest

from rigs import outside_faults
from rigs.vm import storage
from rigs.vm.machine import instance_store, volume
from rigs.vm.storage import MOVED, apply, apply_killed, spec

# An array with directories bound from it, a group with a volume, and a volume that is filled.
STORE = {
    "layout": "raid0",
    "arrayDisks": 2,
    "directories": ["/var/lib/kubelet", "/var/log/pods"],
    "logicalVolumes": [{"name": "a", "size": "50%", "mountPath": "/a", "filesystem": "ext4"}],
}
WANTED = spec(STORE, {"device": "/dev/xvdb", "mountPath": "/var/lib/containerd"})
FILES = 20
# A tool, and the system call at which it dies.
INSIDE_MDADM = ("mdadm", "fsync", 2)
INSIDE_MKFS = ("mkfs.xfs", "pwrite64", 30)
INSIDE_COPY = ("cp", "utimensat", FILES // 2)
# Stands in for a tool: runs the real one until the nth such system call, then kills nodeprep too.
_CUT_SHORT = """#!/bin/sh
strace -qq -f -o /dev/null -e trace=%(call)s -e inject=%(call)s:signal=KILL:when=%(number)d \\
    $(PATH=/usr/sbin:/usr/bin command -v %(tool)s) "$@" && exit
kill -9 $PPID
"""
# lvcreate lists the volume but never clears it, so the last case's filesystem shows in it.
_UNCLEARED = """#!/bin/bash
[ $1 = lvcreate ] || exec /sbin/lvm "$@"
words="$*"; /sbin/lvm ${words/--wipesignatures y/--wipesignatures n --zero n}
blkid -p /dev/instancestore/* | grep -q ext4 && kill -9 $PPID
"""


class Trial:
    """One guest, used for case after case."""

    def __init__(self, boot_vm):
        self.vm = vm = boot_vm(volume(1, "xvdb"), *map(instance_store, (1, 2, 3, 4)))
        self.planted = storage.plant(vm, files=FILES)
        storage.use_sleeping_containerd(vm)
        vm.run("systemctl --root=/ enable containerd kubelet")
        started = time.monotonic()
        self.changes = apply_killed(vm, WANTED, "", 0)
        self.seconds = time.monotonic() - started
        self.commands = [change for change in self.changes if change.startswith("run ")]
        self.clean = storage.state(vm)
        assert storage.manifest(vm) == self.planted

    def begin(self):
        storage.reset(self.vm)
        self.vm.run("systemctl start containerd kubelet; sync")

    def cut_short(self, tool, call, number):
        self.killed_by(tool, _CUT_SHORT % {"tool": tool, "call": call, "number": number})

    def killed_by(self, tool, stand_in):
        wrapper = f"/usr/local/sbin/{tool}"
        self.vm.write(wrapper, stand_in, "755")
        assert self.vm.run(storage.APPLY, stdin=WANTED, check=False).status in (-9, 137)
        self.vm.run(f"rm {wrapper}; sync /usr/local/sbin")

    def disturb(self, number, kind):
        """The programs that a run starts, when that of this number fails or hangs."""
        self.vm.write("/rig/fault", f"{number} {kind}")
        self.vm.run(storage.APPLY, stdin=WANTED, check=False)
        return self.vm.run("cat /rig/programs; rm -r /rig").stdout.splitlines()

    def cut_power(self):
        self.vm.cut_power()
        self.vm.shuffle()
        self.vm.power_on()
        # The boot itself may be waiting for a filesystem that is still to be made.
        storage.wait_until_active(self.vm, "basic.target")

    def finish(self, case):
        apply(self.vm, WANTED)
        storage.wait_until_active(self.vm, "containerd", "kubelet")
        assert storage.state(self.vm) == self.clean, case
        assert storage.manifest(self.vm, MOVED) == self.planted, case
        print("converged:", case, flush=True)


def test_one_run_is_interrupted_again_and_again(boot_vm):
    """Each run gets a little further, so that one guest meets every kind of half-made work."""
    trial = Trial(boot_vm)
    trial.begin()
    trial.cut_short(*INSIDE_MDADM)
    apply_killed(trial.vm, WANTED, "run lvm pvcreate", 1)
    trial.killed_by("lvm", _UNCLEARED)
    trial.cut_short(*INSIDE_MKFS)
    trial.cut_short(*INSIDE_COPY)
    trial.cut_power()
    apply_killed(trial.vm, WANTED, "rename /run/nodeprep/staging", 1)
    trial.cut_short(*INSIDE_COPY)
    assert trial.vm.run("systemctl is-active kubelet", check=False).status
    trial.finish("interrupted seven times")


@pytest.mark.soak
def test_killed_after_each_command(boot_vm):
    trial = Trial(boot_vm)
    for number, command in enumerate(trial.commands, 1):
        trial.begin()
        apply_killed(trial.vm, WANTED, "run ", number)
        trial.finish(f"killed after {number}, {command}")


@pytest.mark.soak
def test_power_cut_after_each_command(boot_vm):
    trial = Trial(boot_vm)
    for number, command in enumerate(trial.commands, 1):
        trial.begin()
        apply_killed(trial.vm, WANTED, "run ", number)
        trial.cut_power()
        trial.finish(f"power cut after {number}, {command}")


@pytest.mark.soak
def test_each_program_fails_or_hangs(boot_vm):
    trial = Trial(boot_vm)
    for path, text in outside_faults.FILES.items():
        trial.vm.write(path, text)
    trial.begin()
    programs = trial.disturb(0, "fail")
    assert len(programs) > len(trial.commands)
    for number, program in enumerate(programs, 1):
        kind = ("hang", "fail")[number % 2]
        trial.begin()
        assert len(trial.disturb(number, kind)) >= number
        trial.finish(f"{kind} {number}, {program[:60]}")


@pytest.mark.soak
def test_killed_or_cut_inside_a_tool(boot_vm):
    trial = Trial(boot_vm)
    for place in (INSIDE_MDADM, INSIDE_MKFS, INSIDE_COPY):
        for power in (False, True):
            trial.begin()
            trial.cut_short(*place)
            if power:
                trial.cut_power()
            trial.finish(f"{'power cut' if power else 'killed'} inside {place}")


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(5))
def test_power_cut_at_ten_random_moments(boot_vm, seed):
    trial = Trial(boot_vm)
    moments = random.Random(seed)
    for _ in range(10):
        trial.begin()
        share = moments.random()
        trial.vm.start(storage.APPLY, WANTED)
        time.sleep(share * trial.seconds)
        trial.cut_power()
        trial.finish(f"power cut at {share:.0%} of the first run")


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(3))
def test_killed_with_its_programs_at_ten_random_moments(boot_vm, seed):
    """Unlike a power cut, this leaves what the tools keep in the kernel and in /run."""
    trial = Trial(boot_vm)
    trial.vm.run("mkdir /sys/fs/cgroup/trial")
    moments = random.Random(f"kill {seed}")
    for _ in range(10):
        trial.begin()
        share = moments.random()
        script = f"""
            cd /sys/fs/cgroup/trial
            (echo 0 >cgroup.procs; cd /; exec {storage.APPLY}) <&0 &
            sleep {share * trial.seconds:.2f}; echo 1 >cgroup.kill
            until grep -q 'populated 0' cgroup.events; do sleep 0.1; done
        """
        trial.vm.run(script, stdin=WANTED)
        trial.finish(f"killed at {share:.0%} of the first run")
