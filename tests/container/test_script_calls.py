"""Several calls in one user-data, under real cloud-init: kubelet starts once, with all of them."""

import json

import pytest

from rigs.container import OTHER_ENDPOINT, bootstrap_call, mime, script, wait_for
from rigs.hand_off import (
    EKS_LABELS,
    EXTRA_ARGS,
    HOOK,
    apply,
    console_lines,
    eks_call,
    extra,
    in_soak,
    user_call,
)

ALL_LABELS = {**EKS_LABELS, "team": "a"}
KUBELETS_OWN = ["/var/lib/kubelet/[!k]*", "/var/lib/cni*"]
CLOUD_INIT_OUTPUT = "/var/log/cloud-init-output.log"


def test_the_script_alone_loses_the_second_calls_labels(boot):
    node = boot("final", nodeprep=False, real_kubelet=True)
    node.run(user_call())
    node.registered(100)
    node.run(eks_call())
    assert "eks.amazonaws.com/nodegroup" in node.read(EXTRA_ARGS)
    node.run("systemctl restart kubelet")
    assert not EKS_LABELS.keys() & node.registered(29).labels.keys()


@pytest.mark.parametrize("order", [1, -1], ids=["user-first", "eks-first"])
def test_a_real_kubelet_registers_with_both_calls(boot, order):
    parts = [script(user_call()), script(eks_call())][::order]
    node = boot("final", prepare=HOOK, user_data=mime(*parts), real_kubelet=True)
    assert ALL_LABELS.items() <= node.registered(100).labels.items()
    assert node.cloud_init_errors() == [] and len(node.starts()) == 1
    said = node.read(CLOUD_INIT_OUTPUT)
    assert "start is held back" in said and "kubelet --max-pods: 100 from bootstrap:part-" in said

    first = node.snapshot(KUBELETS_OWN)
    node.replay_user_data()
    assert first.changes(node.snapshot(KUBELETS_OWN)) == []

    node.shutdown()
    node.cluster.delete_nodes()
    node.boot()
    assert ALL_LABELS.items() <= node.registered(100).labels.items()
    assert len(node.starts()) == 2 and len(node.calls("bootstrap.sh")) == 2


def test_install_from_the_first_part_and_a_call_from_runcmd(boot):
    runcmd = "#cloud-config\nruncmd:\n- " + json.dumps(user_call()) + "\n"
    node = boot("mv", user_data=mime(script(HOOK), runcmd, script("exec " + eks_call())))
    assert (node.kubelet().labels, node.kubelet().max_pods) == (ALL_LABELS, 100)
    assert len(node.starts()) == 1 and node.active("nodeprep-late")


def test_a_change_in_both_scripts_restarts_kubelet_once(boot):
    parts = [user_call(), eks_call()]
    node = boot("final", prepare=HOOK, user_data=mime(*map(script, parts)))
    moved = {"name": "second", "endpoint": OTHER_ENDPOINT}
    for number, call in enumerate([user_call(**moved), eks_call(**moved)], 1):
        node.write(f"/var/lib/cloud/instance/scripts/part-00{number}", script(call))
    node.replay_user_data()
    kubelet = node.kubelet()
    assert len(node.starts()) == 2 and kubelet.labels == ALL_LABELS
    assert '"second"' in kubelet.kubeconfig and OTHER_ENDPOINT in kubelet.kubeconfig


@pytest.mark.parametrize("installed", [in_soak(True), False])
def test_the_end_of_cloud_init_releases_kubelet(boot, installed):
    call = bootstrap_call(*extra("--max-pods=40"), program="nodeprep bootstrap")
    mention = script("# nodeprep", "systemctl is-active kubelet >/root/seen || true")
    node = boot("final", prepare=HOOK if installed else None, user_data=mime(script(call), mention))
    assert node.kubelet().max_pods == 40
    assert node.read("/root/seen") == "inactive\n" and len(node.starts()) == 1


def test_the_time_limit_releases_kubelet_for_a_script_that_waits(boot):
    # The rig's `timeout` passes its limit on only when the test says that time is up.
    timeout = script(
        '[[ $1 == 300 ]] || exec /usr/bin/timeout "$@"',
        "until [[ -e /root/time-is-up ]]; do sleep 0.05; done",
        'sed -i \'s/"until": [0-9.]*/"until": 0/\' /run/nodeprep/hold.json',
    )
    waits = script(
        "touch /root/waiting # after bootstrap.sh",
        "until systemctl -q is-active kubelet; do sleep 0.05; done",
    )
    user_data = mime(script(user_call()), waits)
    files = {"/usr/local/bin/timeout": timeout}
    node = boot("final", prepare=HOOK, files=files, user_data=user_data, wait=False)
    wait_for(lambda: node.exists("/root/waiting"), "the second script")
    apply(node)
    assert not node.starts()
    node.write("/root/time-is-up", "")
    node.wait_booted()
    assert node.kubelet().max_pods == 100 and node.cloud_init_errors() == []


def test_two_clusters_in_one_user_data_keep_the_node_out(boot):
    user_data = mime(script(user_call()), script(eks_call(name="second")))
    node = boot("final", prepare=HOOK, user_data=user_data)
    assert not node.starts()
    (line,) = console_lines(node)
    assert "a node joins one cluster" in line
    node.run("nodeprep forget bootstrap:part-002:generated")
    assert node.kubelet().labels == {"team": "a"}


def test_a_node_with_pods_stays_in_its_cluster(boot):
    node = boot("final", prepare=HOOK)
    node.run(eks_call())
    node.run("mkdir -p /var/lib/kubelet/pods/0a1b")
    before = node.snapshot()
    refused = node.run(user_call(name="second"), check=False)
    assert refused.returncode == 2 and "runs pods" in refused.stderr
    assert before.changes(node.snapshot()) == []
    node.run("nodeprep forget bootstrap; " + user_call(name="second"))
    assert node.kubelet().labels == {"team": "a"}


def test_a_nested_call_does_not_wait_for_its_parent(boot):
    node = boot("final", prepare=HOOK)
    command = {"name": "join", "run": "sudo " + user_call(), "unless": "false"}
    report = apply(node, {"commands": [command]})[1]
    assert [step["id"] for step in report["steps"] if step["status"] == "changed"] == [
        "command:join",
        "handoff:bootstrap.sh",
    ]
    assert node.kubelet().max_pods == 100
    node.run(user_call("--local-disks", "raid0"))
    assert node.calls("setup-local-disks") == []
