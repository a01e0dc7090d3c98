"""What nodeprep adds to the disk tools' time, and the processes of a replay, in the VM rig."""

import json
import statistics
import tempfile

from measure import Aims
from rigs.tree import document
from rigs.vm import storage
from rigs.vm.machine import Machine, instance_store

ROUNDS = 3
RAID0 = storage.spec({"layout": "raid0"})
# Runs nodeprep and adds up the time in which at least one program that changes the machine ran.
TIMED = """
import sys, time
from nodeprep.cli.main import main
from nodeprep.host import mutations
events = []
def observe(moment, description):
    if description.startswith("run "):
        events.append((time.monotonic(), 1 if moment == "before" else -1))
mutations.observers.append(observe)
status = main(["apply", "--name", "test", "-c", "-"])
events.sort()
running = seconds = 0
for (at, change), (then, _) in zip(events, events[1:]):
    running += change
    seconds += then - at if running else 0
open("/run/tools", "w").write(str(seconds))
sys.exit(status)
"""


def timed(vm, text):
    """Seconds in all, and in the tools."""
    script = (
        "start=$EPOCHREALTIME; python3 /root/timed.py >&2\n"
        'echo "[$start, $EPOCHREALTIME, $(cat /run/tools)]"'
    )
    start, end, tools = json.loads(vm.run(script, stdin=text).stdout)
    return end - start, tools


def first_runs(vm):
    """Medians, as shares of the tools' time: what storage adds, and what any run costs."""
    vm.write("/root/timed.py", TIMED)
    storage.plant(vm)
    storage.load_pause_image(vm)
    shares = []
    for _ in range(ROUNDS):
        storage.reset(vm)
        empty, _ = timed(vm, document({}))
        vm.run("rm -r /var/lib/nodeprep*; systemctl start containerd kubelet")
        whole, tools = timed(vm, RAID0)
        print(f"       first run {whole:.1f} s, tools {tools:.1f} s, empty input {empty:.1f} s")
        shares.append(((whole - empty - tools) / tools, empty / tools))
    return [statistics.median(each) for each in zip(*shares)]


def replay_processes(vm):
    storage.apply(vm, RAID0)
    trace = "strace -f -qq --seccomp-bpf -z -e trace=execve -e signal=none -o /run/trace"
    return int(vm.run(f"{trace} nodeprep apply >&2; grep -c execve /run/trace").stdout) - 1


def in_guest(disks, *measures):
    with tempfile.TemporaryDirectory() as folder:
        vm = Machine(folder, [instance_store(n, 800 // disks) for n in range(1, disks + 1)])
        try:
            vm.boot()
            return [measure(vm) for measure in measures]
        finally:
            vm.cut_power()


def main():
    aims = Aims()
    (added, fixed), with_two = in_guest(2, first_runs, replay_processes)
    aims.at_most("storage, first run: added to the tools' time", added * 100, 10, "%")
    print(f"       a run with an empty input, mostly Python's start, adds {fixed:.0%} more")
    (with_many,) = in_guest(24, replay_processes)
    aims.at_most("storage, replay: processes with 24 disks, against 2", with_many, with_two)
    aims.finish()


if __name__ == "__main__":
    main()
