"""What nodeprep adds to a first hand-off, over bootstrap.sh's own time on an equal node.

Every round boots one node with the hook and one without, and times the same call in each.
"""

import statistics
import sys

from measure import Aims, inside, print_profile, spent
from rigs.container import Node, bootstrap_call, unavailable

# The script's own time varies by more than the figure that is sought.
ROUNDS = 21
AIM_MILLISECONDS = 150
FLAGS = ("--container-runtime", "containerd", "--kubelet-extra-args", "--v=2")
PREPARE = {"alone": None, "hooked": "nodeprep install --hook-bootstrap"}


def first_call(image, prepare):
    call = bootstrap_call(*FLAGS)
    with Node(image, prepare=prepare) as node:
        return inside(node, "once", ["bash", "-c", f"{call} 2>/dev/null"]) * 1000


def profile(image):
    with Node(image, prepare=PREPARE["hooked"]) as node:
        return spent(node.run, bootstrap_call(*FLAGS, program="bootstrap"))


def main():
    if unavailable():
        sys.exit(f"this benchmark needs the container rig: {unavailable()}")
    aims = Aims()
    for image in ("mv", "final"):
        rounds = [
            {name: first_call(image, prepare) for name, prepare in PREPARE.items()}
            for _ in range(ROUNDS)
        ]
        alone = statistics.median(each["alone"] for each in rounds)
        added = statistics.median(each["hooked"] - each["alone"] for each in rounds)
        what = f"first hand-off, {image} script: added to its own {alone:.0f} ms"
        aims.at_most(what, added, AIM_MILLISECONDS, " ms")
        print_profile([profile(image) for _ in range(3)])
    aims.finish()


if __name__ == "__main__":
    main()
