"""Time and memory at 1, 10 and 100 times the steps."""

import json

import measure
from rigs.container import Node
from thirty_settings import RESET, nodeprep_document

APPLY = ["nodeprep", "apply", "-c", "/etc/settings.yaml"]
# Ten times the steps may cost ten times as much, and this much more for noise.
TOLERANCE = 1.25


def figures(node, scale):
    node.write("/etc/settings.yaml", nodeprep_document(scale))
    first = []
    for _ in range(3):
        node.run(RESET)
        first.append(measure.inside(node, "once", APPLY))
    replay = measure.inside(node, "side_by_side", {"replay": APPLY}, 7)["replay"]
    report = json.loads(node.out([*APPLY, "--json"]))
    assert report["changed"] == 0 and len(report["steps"]) >= 30 * scale
    megabytes = measure.inside(node, "peak_megabytes", APPLY)
    print(
        f"{30 * scale:5} steps: first {min(first):.3f} s, replay {replay:.3f} s, {megabytes:.0f} MB"
    )
    return {"first run": min(first), "replay": replay, "memory": megabytes}


def main():
    aims = measure.Aims()
    with Node("plain") as node:
        measured = {scale: figures(node, scale) for scale in (1, 10, 100)}
    for small, large in ((1, 10), (10, 100)):
        for name, figure in measured[large].items():
            what = f"{name}: {30 * large} steps over {30 * small}"
            aims.at_most(what, figure / measured[small][name], 10 * TOLERANCE, "x")
    aims.finish()


if __name__ == "__main__":
    main()
