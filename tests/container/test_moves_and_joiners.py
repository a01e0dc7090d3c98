"""Steps on the files that bootstrap.sh uses for itself."""

import pytest

from rigs.container import node_config
from rigs.tree import document

SOURCE = "/etc/eks/iptables-restore.service"
TEMPLATE = "/etc/eks/containerd/containerd-config.toml"
INSTALLED = "/etc/systemd/system/iptables-restore.service"


@pytest.mark.parametrize("moved_before", [False, True])
def test_a_move_never_takes_a_file_from_the_script(boot, moved_before):
    node = boot("mv")
    if moved_before:
        node.run(["mv", SOURCE, INSTALLED])
    moves = document({"moves": [{"from": SOURCE, "to": INSTALLED}]})
    node.write("/root/node.yaml", f"{moves}---\n{node_config()}")
    node.run("nodeprep apply -c /root/node.yaml")
    assert node.active("kubelet") and node.exists(INSTALLED)
    before = node.snapshot()
    node.run("nodeprep plan --check && nodeprep apply")
    assert before.changes(node.snapshot()) == []


def test_a_file_that_the_script_fills_in_is_not_drift(boot):
    node = boot("final")
    stock = node.read(TEMPLATE)
    node.write("/etc/nodeprep/config.d/cluster.yaml", node_config())
    for remark in ("# one\n", "# two\n", ""):
        files = [{"path": TEMPLATE, "content": stock + remark}] if remark else []
        node.run("nodeprep apply -c -", input=document({"files": files}))
        live = node.read("/etc/containerd/config.toml")
        assert ("# one" in live, "# two" in live) == ("one" in remark, "two" in remark)
        assert "SANDBOX_IMAGE" not in live
        before = node.snapshot()
        node.run("nodeprep plan --check && nodeprep apply")
        assert before.changes(node.snapshot()) == []
