"""A replay by the installed RPM and the installed single file, over the node's own Python."""

import json
import sys

from measure import Aims, inside
from rigs import artefacts
from rigs.container import Node, bootstrap_call, unavailable
from rigs.tree import document

AIM = 3
FILES = 20
INPUT = "/etc/node.yaml"
SPEC = {
    "lockFiles": ["/run/xtables.lock"],
    "files": [{"path": f"/etc/bench/{n}.conf", "content": f"n={n}\n"} for n in range(FILES)],
    "units": [{"name": "containerd.service", "enabled": True}],
    "sysctl": {"net.core.somaxconn": 8192},
    "labels": {"team": "payments"},
}
APPLY = ["nodeprep", "apply", "-c", INPUT]


def from_rpm(node):
    artefacts.install_rpm(node)
    node.run("nodeprep install --hook-bootstrap")


def from_single_file(node):
    node.run([artefacts.upload(node, artefacts.built("pyz")), "install", "--hook-bootstrap"])


def changed(node):
    steps = json.loads(node.out([*APPLY, "--json"]))["steps"]
    return [step["id"] for step in steps if step["status"] != "unchanged"]


def measure(aims, name, install):
    with Node("final", nodeprep=False) as node:
        install(node)
        node.write(INPUT, document(SPEC))
        node.run(APPLY)
        node.run(bootstrap_call())
        node.kubelet()
        if changed(node):
            sys.exit(f"{name}: a second run is not a replay")
        figures = inside(node, "replay_figures", APPLY)

        # Of the same size and time, so that only reading the file can find it.
        node.run("cd /etc/bench; cp -p 7.conf /run/7; echo n=8 >7.conf; touch -r /run/7 7.conf")
        if changed(node) != ["file:/etc/bench/7.conf"]:
            sys.exit(f"{name}: planted drift went unnoticed, so the figures don't count")
        aims.replay(f"{name}, joined node", figures, AIM)


def main():
    if unavailable():
        sys.exit(unavailable())
    aims = Aims()
    measure(aims, "RPM", from_rpm)
    measure(aims, "single file", from_single_file)
    aims.finish()


if __name__ == "__main__":
    main()
