"""Steps on the files that bootstrap.sh uses for itself."""

import pytest

from rigs.container import node_config
from rigs.tree import document

SOURCE = "/etc/eks/iptables-restore.service"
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
