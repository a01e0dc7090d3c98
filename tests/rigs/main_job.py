"""What every installed form must be able to do, on a node of the `mv` generation."""

import json

from rigs.container import bootstrap_call
from rigs.tree import document

SPEC = {
    "files": [{"path": "/etc/example.conf", "content": "key=value\n"}],
    "sysctl": {"net.core.somaxconn": 8192},
    "labels": {"life-cycle": {"metadata": "instance-life-cycle"}},
}


def call():
    return bootstrap_call("--container-runtime", "containerd")


def check_main_job(node):
    """Prepares the node, joins through the hooked script, replays both, and reboots."""
    node.write("/root/node.yaml", document(SPEC))
    job = f"nodeprep apply -c /root/node.yaml && {call()}"
    node.run(job)
    assert node.read("/etc/example.conf") == "key=value\n"
    assert node.kubelet().labels["life-cycle"] == node.imds.values["instance-life-cycle"]

    # Unhooked, this generation of the script fails when it is run again.
    before = node.snapshot()
    node.run(job)
    assert before.changes(node.snapshot()) == []

    node.run("rm /etc/example.conf")
    node.reboot()
    assert node.read("/etc/example.conf") == "key=value\n"
    assert node.active("kubelet")
    assert json.loads(node.out("nodeprep plan --json"))["changed"] == 0


def modules_compiled_by(node, python):
    """How many of the bundle's modules have bytecode for this Python, and how many there are."""
    script = (
        "import glob, importlib.util, os\n"
        "sources = glob.glob('/usr/lib/nodeprep/**/*.py', recursive=True)\n"
        "caches = map(importlib.util.cache_from_source, sources)\n"
        "print(sum(map(os.path.exists, caches)), len(sources))"
    )
    return tuple(map(int, node.out([python, "-c", script]).split()))


def check_ignores_the_callers_python_settings(node, program):
    for folder in ("/root/planted", node.out("python3 -m site --user-site", check=False)):
        for name in ("yaml", "json", "sitecustomize", "usercustomize", "nodeprep"):
            node.write(f"{folder}/{name}.py", "raise SystemExit('a planted module ran')\n")
    node.write("/root/planted/empty.yaml", document({}))
    node.run(f"cd /root/planted && PYTHONPATH=$PWD {program} plan -c empty.yaml")
    node.run("rm -r /root/planted /root/.local")
