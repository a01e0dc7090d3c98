"""What the benchmarks share: timing commands side by side, and judging figures against aims.

It needs only the standard library, so that `inside` can copy it into a node and run it there.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

FLOOR = ["python3", "-c", "import yaml"]
# Stands for a base image that was cached when the node's image was built.
CACHE_AN_IMAGE = """
mkdir /var/lib/containerd/cached; cd /usr
cp -a --parents lib/python3* lib/x86_64-linux-gnu share /var/lib/containerd/cached
cd /var/lib/containerd/cached; echo "$(find | wc -l) files, $(du -sm | cut -f1) MB"; sync
"""


def once(argv):
    """Seconds of one run, which must succeed."""
    started = time.perf_counter()
    subprocess.run(argv, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def side_by_side(commands, rounds):
    """Each command's median seconds. They take turns, so that all meet the same noise."""
    for argv in commands.values():
        once(argv)
    runs = [{name: once(argv) for name, argv in commands.items()} for _ in range(rounds)]
    return {name: statistics.median(run[name] for run in runs) for name in commands}


def peak_megabytes(argv):
    """The largest resident size of the command or a child of it."""
    # A child starts at its parent's size, so the parent must be smaller than what it measures.
    script = (
        "import os, sys\n"
        "pid = os.fork()\n"
        "if not pid:\n"
        "    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)\n"
        "    os.execvp(sys.argv[1], sys.argv[1:])\n"
        "_, status, usage = os.wait4(pid, 0)\n"
        "print(usage.ru_maxrss)\n"
        "sys.exit(status != 0)\n"
    )
    return int(subprocess.check_output([sys.executable, "-ISc", script, *argv])) / 1024


def processes_started(argv):
    """How many processes the command and its children start, by strace."""
    with tempfile.TemporaryDirectory() as folder:
        once(["strace", "-ff", "-e", "trace=execve", "-o", f"{folder}/trace", *argv])
        return len(os.listdir(folder)) - 1


def replay_figures(argv, rounds=30):
    seconds = side_by_side({"floor": FLOOR, "replay": argv}, rounds)
    return {
        **seconds,
        "ratio": seconds["replay"] / seconds["floor"],
        "megabytes": peak_megabytes(argv),
        "processes": processes_started(argv),
    }


def inside(node, function, *arguments):
    """Calls one of this file's functions in a rig node, where entering it costs no time."""
    with open(__file__) as source:
        node.write("/root/measure.py", source.read())
    node.write("/root/measure.json", json.dumps([function, *arguments]))
    return json.loads(node.out("python3 /root/measure.py /root/measure.json", timeout=1800))


def spent(run, arguments):
    """Seconds by kind of work in one call of nodeprep, which `run(script)` makes in a rig node.

    "tools" are the outside programs that do the job. All the rest is what nodeprep adds.
    """
    with open(os.path.join(os.path.dirname(__file__), "spent.py")) as source:
        run(f"cat >/root/spent.py <<'END'\n{source.read()}END")
    script = (
        f"start=$EPOCHREALTIME; python3 /root/spent.py {arguments} >&2 || exit\n"
        'echo "[$start, $EPOCHREALTIME, $(cat /run/spent)]"'
    )
    start, end, seconds = json.loads(run(script).stdout)
    return {**seconds, "Python's start and the rest": end - start - sum(seconds.values())}


def added(rounds):
    """What nodeprep adds to the tools and their writing out, as medians of `spent`'s rounds."""
    own = [each["tools"] + each["writing the copy out"] for each in rounds]
    more = [sum(each.values()) - tools for each, tools in zip(rounds, own)]
    shares = [100 * extra / tools for extra, tools in zip(more, own)]
    return {"ms": 1000 * statistics.median(more), "per cent": statistics.median(shares)}


def print_profile(rounds):
    medians = {kind: statistics.median(each[kind] for each in rounds) for kind in rounds[0]}
    shown = (f"{kind} {value * 1000:.0f} ms" for kind, value in medians.items() if value)
    print("      ", ", ".join(shown))


class Aims:
    """Prints each figure beside its aim. `finish` exits 1 if any was missed."""

    def __init__(self):
        self.missed = False

    def at_most(self, what, figure, aim, unit=""):
        self._judge(what, f"{figure:.3g}{unit}", f"at most {aim:g}{unit}", figure <= aim)

    def at_least(self, what, figure, aim, unit=""):
        self._judge(what, f"{figure:.3g}{unit}", f"at least {aim:g}{unit}", figure >= aim)

    def replay(self, what, figures, ratio):
        times = f"{figures['replay'] * 1000:.0f} ms over {figures['floor'] * 1000:.0f} ms"
        self.at_most(f"{what}: {times}", figures["ratio"], ratio, "x")
        self.at_most(f"{what}: processes started", figures["processes"], 3)
        self.at_most(f"{what}: memory", figures["megabytes"], 30, " MB")

    def finish(self):
        sys.exit(1 if self.missed else 0)

    def _judge(self, what, figure, aim, met):
        self.missed |= not met
        print(f"{'ok    ' if met else 'MISSED'} {what:<66} {figure:>9}  ({aim})", flush=True)


if __name__ == "__main__":
    with open(sys.argv[1]) as request:
        name, *arguments = json.load(request)
    print(json.dumps(globals()[name](*arguments)))
