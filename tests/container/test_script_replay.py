"""Replayed and changed user-data on bootstrap.sh images, first without nodeprep and then with."""

import json

import pytest

from rigs.container import CLUSTER, ENDPOINT, OTHER_ENDPOINT, bootstrap_call, ca, ca_pem, script
from rigs.hand_off import (
    CONTAINERD,
    CONTAINERD_CONFIG,
    EXTRA_ARGS,
    HOOK,
    IPTABLES,
    KUBELET_CONFIG,
    TEMPLATE,
    apply,
    assert_same,
    extra,
    in_soak,
    jq,
    outcome,
)

DOCKERD = ("--container-runtime", "dockerd")
NODES = {
    "mv-dockerd": ("mv", (), {}),
    "mv-containerd": ("mv", CONTAINERD, {}),
    "cp-containerd": ("cp", CONTAINERD, {}),
    "final-dockerd": ("final", (), {"kubelet_version": "1.23.17"}),
    "final-containerd": ("final", (), {}),
}
LABELS = extra("--node-labels=team=a,tier=web --max-pods=50")


@pytest.mark.parametrize(
    ("flags", "error"), [((), "mv: cannot stat"), (CONTAINERD, "sed: can't read")]
)
def test_the_mv_script_alone_fails_its_second_run(boot, flags, error):
    node = boot("mv", nodeprep=False)
    node.run(bootstrap_call(*flags))
    again = node.run(bootstrap_call(*flags), check=False)
    assert again.returncode and error in again.stderr


def test_the_final_script_alone_half_applies_a_change(boot):
    node = boot("final", nodeprep=False)
    node.run(bootstrap_call(*LABELS))
    node.run(bootstrap_call(endpoint=OTHER_ENDPOINT, authority=ca("other")))
    assert node.read("/etc/kubernetes/pki/ca.crt") == ca_pem("other")
    assert ENDPOINT in node.read("/var/lib/kubelet/kubeconfig")
    assert node.exists(EXTRA_ARGS) and len(node.starts()) == 1


@pytest.mark.parametrize("kind", [in_soak(kind) if "cp" in kind else kind for kind in NODES])
def test_the_same_user_data_three_times(boot, kind):
    image, flags, options = NODES[kind]
    node = boot(image, prepare=HOOK, **options)
    node.write("/root/user-data", script(bootstrap_call(*flags, *LABELS)))
    node.run("/root/user-data")
    assert node.kubelet().labels == {"team": "a", "tier": "web"}
    assert node.active("docker") == kind.endswith("dockerd")
    first = node.snapshot()
    for _ in range(2):
        node.run("/root/user-data")
        assert first.changes(node.snapshot()) == []
    assert len(node.calls("bootstrap.sh")) == len(node.starts()) == 1


@pytest.mark.parametrize("kind", ["mv-dockerd", "mv-containerd", in_soak("final-containerd")])
def test_a_bootstrapped_node_is_adopted(boot, kind):
    image, flags, options = NODES[kind]
    node = boot(image, **options)
    node.run(script(bootstrap_call(*flags, *LABELS), jq(".maxPods = 77 | .podPidsLimit = 9")))
    node.run(HOOK)
    stock = node.snapshot(IPTABLES)
    node.run(bootstrap_call(*flags, *LABELS))
    adopted = node.snapshot(IPTABLES)
    assert stock.restarted(adopted) == []
    assert [line for line in stock.differences(adopted) if not line.startswith("/etc/eks/")] == []
    node.run(bootstrap_call(*flags, *LABELS))
    assert adopted.changes(node.snapshot(IPTABLES)) == []

    said = node.out(bootstrap_call(*flags, endpoint=OTHER_ENDPOINT))
    kubelet = node.kubelet()
    assert OTHER_ENDPOINT in kubelet.kubeconfig and kubelet.labels == {}
    assert (kubelet.config["maxPods"], kubelet.config["podPidsLimit"]) == (77, 9)
    assert len(node.starts()) == 2 and "--overwrite team- tier-" in said


@pytest.mark.parametrize("kind", [in_soak("mv-dockerd"), "mv-containerd", "final-containerd"])
def test_a_change_gives_a_fresh_nodes_files_with_one_restart(boot, kind):
    image, flags, options = NODES[kind]
    edit = jq(".podPidsLimit = 1000")
    node = boot(image, prepare=f"{HOOK}; {edit}", **options)
    node.run(bootstrap_call(*flags, *LABELS))
    cluster = {}
    for change in ({"endpoint": OTHER_ENDPOINT}, {"authority": ca("other")}, {"name": "second"}):
        cluster.update(change)
        before, starts = node.snapshot(), len(node.starts())
        node.run(bootstrap_call(*flags, *LABELS, **cluster))
        assert before.restarted(node.snapshot()) == ["kubelet.service"]
        assert len(node.starts()) == starts + 1
    last = bootstrap_call(*flags, "--use-max-pods", "false", **cluster)
    node.run(last)
    assert len(node.starts()) == 5
    assert "maxPods" not in node.kubelet().config and node.kubelet().config["podPidsLimit"] == 1000
    changed = outcome(node)
    node.destroy()
    fresh = boot(image, prepare=f"{HOOK}; {edit}", **options)
    fresh.run(last)
    assert_same(fresh, changed)


def test_a_second_run_of_the_script_saves_no_rules_that_the_cluster_has_added(boot):
    node = boot("mv", prepare=HOOK)
    node.run(f"iptables -N MINE; {bootstrap_call()}")
    saved = node.read("/etc/sysconfig/iptables")
    node.run(f"iptables -N KUBE-SERVICES; {bootstrap_call(endpoint=OTHER_ENDPOINT)}")
    assert len(node.calls("bootstrap.sh")) == 2
    assert "MINE" in saved and node.read("/etc/sysconfig/iptables") == saved


@pytest.mark.parametrize("image", ["mv", in_soak("final")])
def test_a_new_pause_image_restarts_containerd_and_kubelet_once(boot, image):
    node = boot(image, prepare=HOOK)
    node.run(bootstrap_call(*CONTAINERD))
    runtime = len(node.starts("containerd"))
    node.run(bootstrap_call(*CONTAINERD, "--pause-container-version", "9.9"))
    assert (len(node.starts("containerd")), len(node.starts())) == (runtime + 1, 2)
    assert "pause:9.9" in node.starts("containerd")[-1].files[CONTAINERD_CONFIG]
    assert node.kubelet().flag("--pod-infra-container-image").endswith("pause:9.9")


def test_the_runtime_can_change_and_change_back(boot):
    node = boot("mv", prepare=HOOK)
    node.run(bootstrap_call("--docker-config-json", '{"debug": true}'))
    assert json.loads(node.read("/etc/docker/daemon.json")) == {"debug": True}
    node.run(bootstrap_call(*CONTAINERD))
    assert node.kubelet().flag("--container-runtime-endpoint")
    node.run(bootstrap_call(*DOCKERD))
    assert node.kubelet().flag("--container-runtime") == "docker"
    assert "live-restore" in node.starts("docker")[-1].files["/etc/docker/daemon.json"]
    assert not node.exists("/etc/systemd/system/multi-user.target.wants/sandbox-image.service")


@pytest.mark.parametrize("image", ["mv", in_soak("final")])
def test_edits_around_the_call_replay_and_survive_a_change(boot, image):
    def user_data(pids, *flags):
        return script(
            jq(f".podPidsLimit = {pids} | .maxPods = 5"),
            f"printf '[debug]\\nlevel = \"info\"\\n' >>{TEMPLATE}",
            bootstrap_call(*CONTAINERD, *flags),
            jq('.kubeReserved.cpu = "1"'),
            f"sed -i 's/^version = 2$/version = 2 # ours/' {CONTAINERD_CONFIG}",
        )

    node = boot(image, prepare=HOOK)
    node.write("/root/user-data", user_data(100))
    node.run("/root/user-data; nodeprep boot late")
    first = node.snapshot()
    node.run("/root/user-data")
    assert first.differences(node.snapshot()) == first.restarted(node.snapshot()) == []

    node.write("/root/user-data", user_data(200))
    node.run("/root/user-data")
    assert node.kubelet().config["podPidsLimit"] == 200 and len(node.calls("bootstrap.sh")) == 1

    node.run(bootstrap_call(*CONTAINERD, "--pause-container-version", "9.9"))
    config = node.kubelet().config
    assert (config["podPidsLimit"], config["maxPods"]) == (200, 29)
    assert config["kubeReserved"]["cpu"] == "1"
    runtime = node.starts("containerd")[-1].files[CONTAINERD_CONFIG]
    assert "# ours" in runtime and "pause:9.9" in runtime and runtime.count("[debug]") == 1


def test_damage_is_planned_and_repaired(boot):
    node = boot("final", prepare=HOOK)
    node.run(bootstrap_call(*LABELS))
    clean = outcome(node)
    for damage in (
        f": >{KUBELET_CONFIG}; echo junk >/etc/kubernetes/pki/ca.crt; rm {EXTRA_ARGS}",
        "sed -i 's,https://,https://elsewhere.,' /var/lib/kubelet/kubeconfig",
        f"echo '[[' >>{CONTAINERD_CONFIG}; rm /etc/systemd/system/sandbox-image.service",
        "systemctl stop kubelet; systemctl disable kubelet",
    ):
        node.run(damage)
        damaged = node.snapshot()
        assert node.run("nodeprep plan --check", check=False).returncode == 1
        assert damaged.changes(node.snapshot()) == []
        assert apply(node)[1]["changed"] == 1
        assert_same(node, clean)
    node.run("nodeprep plan --check")


def test_a_patched_script_and_what_it_sources_count_as_input(boot):
    def user_data(pods):
        return script(
            f"echo 'export KUBELET_EXTRA_ARGS=--max-pods={pods}' >/etc/profile.d/bootstrap.sh",
            r"sed -i '/^set -o errexit/a\\nsource /etc/profile.d/bootstrap.sh' /etc/eks/boot*.sh",
            f"DNS_CLUSTER_IP=10.9.0.10 /etc/eks/bootstrap.sh {CLUSTER}",
        )

    node = boot("final", prepare=HOOK)
    for pods in (60, 60, 70):
        node.run(user_data(pods))
        assert node.kubelet().max_pods == pods
    assert node.calls("bootstrap.sh") == [CLUSTER, CLUSTER] and len(node.starts()) == 2
    assert node.kubelet().config["clusterDNS"] == ["10.9.0.10"]
    assert ENDPOINT in node.kubelet().kubeconfig


@pytest.mark.parametrize("image", [in_soak("mv"), "final"])
def test_ipv6(boot, image):
    node = boot(image, prepare=HOOK)
    node.run(bootstrap_call(*CONTAINERD, "--service-ipv6-cidr", "fd00:1::/108"))
    assert node.kubelet().config["clusterDNS"] == ["fd00:1::a"]
    assert ":" in node.kubelet().flag("--node-ip")


def test_an_outpost_keeps_its_hosts_lines_and_kubelets_credentials(boot):
    # getent answers from this line, as DNS would.
    node = boot("final", prepare=f"{HOOK}; echo '10.1.2.3 api.example.com' >>/etc/hosts")

    def call(*flags):
        outpost = ("--enable-local-outpost", "true", "--cluster-id", "0a1b")
        node.run(bootstrap_call(*outpost, *flags, endpoint="https://api.example.com"))

    call()
    hosts = node.read("/etc/hosts")
    assert hosts.count("api.example.com") == 2
    node.write("/var/lib/kubelet/kubeconfig", "kubelet's own\n")
    call()
    assert len(node.starts()) == 1
    call(*LABELS)
    assert node.read("/etc/hosts") == hosts
    assert node.read("/var/lib/kubelet/kubeconfig") == "kubelet's own\n"
    assert '"0a1b"' in node.kubelet().kubeconfig and node.kubelet().max_pods == 50
    node.run(bootstrap_call())
    assert node.read("/etc/hosts").count("api.example.com") == 1
    assert ENDPOINT in node.kubelet().kubeconfig
    assert not node.exists("/var/lib/kubelet/bootstrap-kubeconfig")


def test_an_unknown_script_is_called_once_for_each_request(boot):
    fork = '#!/bin/sh\nset -eu\necho "$* ${SERVICE_IPV4_CIDR-}" >>/root/calls\n'
    node = boot("plain", files={"/etc/eks/bootstrap.sh": fork}, prepare=HOOK)
    for words in ("a --own-flag 1", "a --own-flag 1", "a --dns-cluster-ip 10.0.0.10"):
        node.run(f"SERVICE_IPV4_CIDR=10.0.0.0/16 /etc/eks/bootstrap.sh {words}")
    assert node.read("/root/calls").splitlines() == [
        "a --own-flag 1 10.0.0.0/16",
        "a --dns-cluster-ip 10.0.0.10 10.0.0.0/16",
    ]


def test_a_failed_script_is_shown_undone_and_finished_by_the_next_run(boot):
    node = boot("final", prepare=HOOK)
    node.run(bootstrap_call())
    joined = node.snapshot()
    node.aws.failing["describe-cluster"] = "no route to the EKS API"
    failed = node.run(f"/etc/eks/bootstrap.sh {CLUSTER} {' '.join(extra('--v=4'))}", check=False)
    assert failed.returncode == 1 and "no route to the EKS API" in failed.stderr
    assert joined.differences(node.snapshot()) == joined.restarted(node.snapshot()) == []
    node.aws.failing.clear()
    apply(node)
    assert node.kubelet().flag("--v") == "4"


def test_uninstall_removes_only_its_line(boot):
    node = boot("final")
    stock = node.snapshot()
    node.run(HOOK)
    installed = node.snapshot()
    node.run(HOOK)
    assert installed.changes(node.snapshot()) == []
    node.run("nodeprep uninstall")
    assert stock.differences(node.snapshot()) == []
