"""Either flavour of user-data, or both, on each image, with a real kubelet and API server."""

import pytest

from rigs.container import bootstrap_call, mime, node_config, script

INSTALL = "nodeprep install --hook-bootstrap"
GROUP = "eks.amazonaws.com/nodegroup"
# All but the kubeconfig. A real kubelet writes its checkpoints whenever it likes.
KUBELETS_OWN = ["/var/lib/kubelet/[!k]*"]


def kubelet_call(*flags):
    return script(bootstrap_call("--kubelet-extra-args", " ".join(flags)))


def two_calls():
    return mime(
        kubelet_call("--max-pods=77 --node-labels=team=a --register-with-taints=own=1:NoSchedule"),
        kubelet_call(
            f"--max-pods=29 --node-labels={GROUP}=g --register-with-taints=group:NoExecute"
        ),
    )


def own_config():
    flags = ["--node-labels=team=a", "--register-with-taints=own=1:NoSchedule"]
    return node_config(kubelet={"config": {"maxPods": 77}, "flags": flags})


def two_configs():
    config = {"maxPods": 29, "registerWithTaints": [{"key": "group", "effect": "NoExecute"}]}
    generated = node_config(kubelet={"config": config, "flags": [f'--node-labels="{GROUP}=g"']})
    return mime(generated, own_config())


def config_and_call():
    flags = f"--max-pods=29 --node-labels={GROUP}=g --register-with-taints=group:NoExecute"
    return mime(own_config(), kubelet_call(flags))


def assert_registered_as_asked(node):
    assert node.starts(), "kubelet was never started"
    registered = node.registered(pods=77)
    assert {"team": "a", GROUP: "g"}.items() <= registered.labels.items()
    assert sorted(registered.taints) == ["group:NoExecute", "own=1:NoSchedule"]


@pytest.mark.parametrize("user_data", [two_calls, two_configs, config_and_call])
@pytest.mark.parametrize("image", ["final", "nodeadm", "nodeadm-old"])
def test_joins_replays_and_reboots(boot, image, user_data):
    node = boot(image, prepare=INSTALL, user_data=user_data(), real_kubelet=True)
    assert_registered_as_asked(node)
    assert node.cloud_init_errors() == []
    assert node.out("systemctl --failed --no-legend") == ""
    assert len(node.starts()) == 1
    first = node.kubelet().loaded

    before = node.snapshot(ignore=KUBELETS_OWN)
    node.replay_user_data()
    node.run("nodeprep apply")
    assert before.changes(node.snapshot(ignore=KUBELETS_OWN)) == []

    node.shutdown()
    # Registering afresh shows that the rebooted kubelet still has the whole request.
    node.cluster.delete_nodes()
    node.boot()
    assert_registered_as_asked(node)
    assert node.out("systemctl --failed --no-legend") == ""
    assert len(node.starts()) == 2
    assert node.kubelet().loaded == first
