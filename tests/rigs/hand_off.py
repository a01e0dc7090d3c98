"""What the tests of the bootstrap.sh hand-off share."""

import json

import pytest

from rigs.container import bootstrap_call
from rigs.tree import document

HOOK = "nodeprep install --hook-bootstrap"
CONTAINERD = ("--container-runtime", "containerd")
EKS_LABELS = {"eks.amazonaws.com/nodegroup": "workers", "eks.amazonaws.com/capacityType": "SPOT"}
KUBELET_CONFIG = "/etc/kubernetes/kubelet/kubelet-config.json"
CONTAINERD_CONFIG = "/etc/containerd/config.toml"
TEMPLATE = "/etc/eks/containerd/containerd-config.toml"
EXTRA_ARGS = "/etc/systemd/system/kubelet.service.d/30-kubelet-extra-args.conf"
# The script dumps the live rules, with a time stamp, each time that it runs for dockerd.
IPTABLES = ["/etc/sysconfig/iptables"]


def in_soak(*values):
    """A test's parameters that CI leaves out."""
    return pytest.param(*values, marks=pytest.mark.soak)


def console_lines(node):
    """nodeprep's own lines about a failed boot. cloud-init sends scripts' output there too."""
    return [line for line in node.console().splitlines() if "nodeprep: this node" in line]


def extra(words):
    return "--kubelet-extra-args", words


def eks_call(*flags, **cluster):
    """The call that a managed node group appends."""
    labels = ",".join(f"{key}={value}" for key, value in EKS_LABELS.items())
    return bootstrap_call(*extra(f"--node-labels={labels} --max-pods=29"), *flags, **cluster)


def user_call(*flags, **cluster):
    words = "--node-labels=team=a --max-pods=100"
    return bootstrap_call(*extra(words), "--use-max-pods", "false", *flags, **cluster)


def jq(program):
    return f"echo \"$(jq '{program}' {KUBELET_CONFIG})\" >{KUBELET_CONFIG}"


def apply(node, text=None, *, name="test", check=True):
    """`text` is a document, or a dictionary for a NodePrep's spec."""
    options = "" if text is None else f" -c - --name {name}"
    text = document(text) if isinstance(text, dict) else text
    done = node.run(f"nodeprep apply --json{options}", input=text or "", check=check)
    return done.returncode, json.loads(done.stdout)


def loaded(node):
    """What kubelet and the runtimes that run had read when they started."""
    running = [name for name in ("containerd", "docker") if node.active(name)]
    return [node.kubelet().loaded, *(node.starts(name)[-1].files for name in running)]


def outcome(node):
    return node.snapshot(IPTABLES), loaded(node)


def assert_same(node, wanted):
    snapshot, services = wanted
    assert snapshot.differences(node.snapshot(IPTABLES)) == []
    assert loaded(node) == services
