"""A replay that changes nothing, over `python3 -c 'import yaml'` on the same node."""

import shlex

import measure
from rigs import full_configuration
from rigs.container import Node, bootstrap_call, node_config

HOOK = "nodeprep install --hook-bootstrap"
AIM = 3
IGNORED = [*full_configuration.IGNORED, "/root/measure.*"]


def judge(aims, node, what, command, drift):
    """The figures count only if the same command repairs drift planted just before it."""
    node.run(command)
    settled = node.snapshot(ignore=IGNORED)
    figures = measure.inside(node, "replay_figures", command)
    changes = settled.changes(node.snapshot(ignore=IGNORED))
    assert not changes, changes
    for plant in drift:
        node.run(plant)
        assert node.run("nodeprep plan --check", check=False).returncode == 1, plant
        node.run(command)
        node.run("nodeprep plan --check")
    aims.replay(what, figures, AIM)


def main():
    aims = measure.Aims()
    call = shlex.split(bootstrap_call("--kubelet-extra-args", "--node-labels=team=a"))
    with Node("final", prepare=HOOK) as node:
        drift = ["echo >/etc/kubernetes/pki/ca.crt"]
        judge(aims, node, "hooked bootstrap.sh call", call, drift)
    for image in ("final", "nodeadm"):
        with Node(image, prepare=f"{full_configuration.PREPARE}\n{HOOK}") as node:
            node.write("/etc/node.yaml", f"{full_configuration.document()}---\n{node_config()}")
            command = ["nodeprep", "apply", "-c", "/etc/node.yaml"]
            drift = [plant for _, plant in full_configuration.DRIFT]
            judge(aims, node, f"every kind of step, {image} image", command, drift)
    aims.finish()


if __name__ == "__main__":
    main()
