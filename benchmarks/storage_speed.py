"""What nodeprep adds to the disk tools' time, and the processes of a replay, in the VM rig."""

import tempfile
from contextlib import contextmanager

from measure import CACHE_AN_IMAGE, Aims, added, print_profile, spent
from rigs.vm import storage
from rigs.vm.machine import Machine, instance_store

ROUNDS = 3
RAID0 = storage.spec({"layout": "raid0"})


def first_runs(vm):
    """What nodeprep adds, in per cent of the tools' time."""
    rounds = []
    for _ in range(ROUNDS):
        storage.reset(vm)
        vm.run("systemctl start containerd kubelet")
        rounds.append(spent(vm.run, "apply -c /root/raid0.yaml"))
    print_profile(rounds)
    return added(rounds)["per cent"]


def judge_first_runs(vm, aims):
    vm.write("/root/raid0.yaml", RAID0)
    storage.load_pause_image(vm)
    print(f"       with only the pause image to move, a first run adds {first_runs(vm):.0f}%")
    storage.reset(vm)
    cached = vm.run(CACHE_AN_IMAGE).stdout.strip()
    aims.at_most(f"storage, first run that moves {cached}: added", first_runs(vm), 10, "%")


def replay_processes(vm):
    storage.apply(vm, RAID0)
    trace = "strace -f -qq --seccomp-bpf -z -e trace=execve -e signal=none -o /run/trace"
    return int(vm.run(f"{trace} nodeprep apply >&2; grep -c execve /run/trace").stdout) - 1


@contextmanager
def guest(disks):
    with tempfile.TemporaryDirectory() as folder:
        vm = Machine(folder, [instance_store(n, 800 // disks) for n in range(1, disks + 1)])
        try:
            vm.boot()
            yield vm
        finally:
            vm.cut_power()


def main():
    aims = Aims()
    with guest(2) as vm:
        judge_first_runs(vm, aims)
        with_two = replay_processes(vm)
    with guest(24) as vm:
        with_many = replay_processes(vm)
    aims.at_most("storage, replay: processes with 24 disks, against 2", with_many, with_two)
    aims.finish()


if __name__ == "__main__":
    main()
