"""A NodeConfig, and what steps ask of the joiner, on bootstrap.sh images."""

import pytest
import tomli

from rigs.container import bootstrap_call, mime, node_config, script
from rigs.hand_off import (
    CONTAINERD,
    CONTAINERD_CONFIG,
    EKS_LABELS,
    HOOK,
    apply,
    assert_same,
    eks_call,
    in_soak,
    jq,
    outcome,
)
from rigs.tree import document

CRI = "io.containerd.grpc.v1.cri"
V3_FRAGMENT = '[plugins."io.containerd.cri.v1.images"]\nmax_concurrent_downloads = 9\n'


def cri(node):
    """The section as the real containerd reads it."""
    running = node.starts("containerd")[-1].files[CONTAINERD_CONFIG]
    assert running.strip() == node.read(CONTAINERD_CONFIG).strip()
    return tomli.loads(node.out("containerd config dump"))["plugins"][CRI]


def test_a_nodeconfig_boots_the_image_and_survives_the_joiner_and_a_reboot(boot):
    kubelet = {"config": {"maxPods": 42, "kubeReserved": {"cpu": "2"}}, "flags": ["--v=3"]}
    user_data = node_config(kubelet=kubelet, containerd={"config": V3_FRAGMENT})
    node = boot("final", prepare=HOOK, user_data=user_data)

    def check():
        reserved = node.kubelet().config["kubeReserved"]
        assert (node.kubelet().max_pods, reserved["cpu"], reserved["memory"]) == (42, "2", "574Mi")
        section = cri(node)
        assert section["max_concurrent_downloads"] == 9
        assert section["sandbox_image"].endswith("/eks/pause:3.5")
        assert section["containerd"]["runtimes"]["runc"]["options"]["SystemdCgroup"]

    check()
    assert len(node.starts()) == len(node.starts("containerd")) == 1
    assert "uses version 3 plugin names" in node.journal("-u", "nodeprep-late")
    node.run(eks_call())
    check()
    node.reboot()
    check()
    assert node.kubelet().labels == EKS_LABELS and len(node.starts()) == 3
    node.run(jq('.kubeReserved.cpu = "9"'))
    apply(node)
    check()


def test_dropped_settings_go_away(boot):
    node = boot("final", prepare=HOOK)
    apply(node, node_config())
    plain = outcome(node)
    apply(node, node_config(kubelet={"config": {"podPidsLimit": 9}}))
    assert len(node.starts("containerd")) == 1 and node.kubelet().config["podPidsLimit"] == 9
    apply(node, node_config(containerd={"config": "oom_score = -9"}))
    assert (len(node.starts("containerd")), len(node.starts())) == (2, 3)
    apply(node, node_config())
    assert_same(node, plain)


@pytest.mark.parametrize("image", [in_soak("mv"), "final"])
def test_steps_reach_the_joiner(boot, image):
    spec = {
        "labels": {"life": {"metadata": "instance-life-cycle"}},
        "proxy": {"http": "http://user:hunter2@127.0.0.1:9"},
        "registries": [{"host": "docker.io", "mirrors": ["https://mirror.example.com"]}],
        "commands": [
            {"name": "after", "run": "touch /after", "creates": "/after", "phase": "afterJoin"}
        ],
    }
    seen = "sed -i '/^set -o errexit/a echo $http_proxy | tee /proxy' /etc/eks/bootstrap.sh"
    parts = [document(spec), script(seen, bootstrap_call(*CONTAINERD)), script(eks_call())]
    node = boot(image, prepare=HOOK, user_data=mime(*parts))
    assert node.kubelet().labels == {**EKS_LABELS, "life": node.imds.values["instance-life-cycle"]}
    assert cri(node)["registry"]["config_path"] == "/etc/containerd/certs.d"
    assert node.read("/proxy") == spec["proxy"]["http"] + "\n" and node.exists("/after")
    assert "hunter2" not in node.read("/var/log/cloud-init-output.log") + node.journal()
    assert len(node.starts()) == 1
    before = node.snapshot()
    apply(node)
    assert before.changes(node.snapshot()) == []


def test_a_move_never_takes_a_file_from_the_script(boot):
    source = "/etc/eks/iptables-restore.service"
    move = {"from": source, "to": "/etc/systemd/system/iptables-restore.service"}
    node = boot("mv", prepare=HOOK)
    apply(node, {"moves": [move]})
    node.run(bootstrap_call())
    before = node.snapshot()
    node.run(bootstrap_call())
    assert before.changes(node.snapshot()) == [] and node.read(source) == node.read(move["to"])
    node.run(f"mv {source} {move['to']}; " + bootstrap_call("--dns-cluster-ip", "10.9.0.10"))
    assert node.kubelet().config["clusterDNS"] == ["10.9.0.10"]
