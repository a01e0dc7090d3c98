"""Who prepares the instance store when a joiner is asked to. These nodes have none."""

from rigs.container import bootstrap_call
from rigs.tree import document

LVM = document({"storage": {"instanceStore": {"layout": "lvm"}}})


def test_with_the_hook_local_disks_go_through_nodeprep(boot):
    node = boot("final", prepare="nodeprep install --hook-bootstrap")
    assert "this instance has no instance store" in node.out(
        bootstrap_call("--local-disks", "raid0")
    )
    assert node.active("kubelet")
    assert "storage:disks" in node.out("setup-local-disks raid0 --no-bind-soci")
    assert node.calls("setup-local-disks") == []


def test_without_the_hook_the_script_keeps_the_disks_and_both_is_refused(boot):
    node = boot("final")
    node.run(
        bootstrap_call("--local-disks", "raid0").replace(
            "/etc/eks/bootstrap.sh", "nodeprep bootstrap"
        )
    )
    assert node.calls("setup-local-disks") == ["raid0"]
    refused = node.run("nodeprep apply -c -", input=LVM, check=False)
    assert refused.returncode == 2 and "both ask for the instance store" in refused.stderr
