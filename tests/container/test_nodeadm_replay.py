"""Runs by hand on a nodeadm node that has joined: replay, change, drift and interruption."""

import json
from contextlib import contextmanager

import pytest
import yaml

from nodeprep.cluster.quoting import quote_word
from rigs import soak
from rigs.container import OTHER_ENDPOINT, bootstrap_call, node_config
from rigs.container.machine import unavailable
from rigs.container.node import Node

CRI = '[plugins."io.containerd.grpc.v1.cri"]\n'
CONTAINERD_CONFIG = "/etc/containerd/config.toml"


@pytest.fixture(scope="module", params=["nodeadm", "nodeadm-old"])
def joined(request):
    if unavailable():
        pytest.skip(unavailable())
    user_data = node_config(kubelet={"flags": ["--node-labels=a=1"]})
    with Node(request.param, prepare="nodeprep install", user_data=user_data) as node:
        node.stock = node.kubelet().loaded, node.read(CONTAINERD_CONFIG)
        yield node


@pytest.fixture
def node(joined):
    """Each test ends by showing that the node goes back to what its user-data alone gives."""
    yield joined
    apply(joined, partial())
    assert (joined.kubelet().loaded, joined.read(CONTAINERD_CONFIG)) == joined.stock


def partial(**spec):
    return yaml.safe_dump(
        {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec}
    )


def apply(node, document, **options):
    # Tests restart the daemons faster than systemd's start limit allows.
    command = "systemctl reset-failed; exec nodeprep apply --name test -c -"
    return node.run(command, input=document, **options)


@contextmanager
def restarts(node, *, kubelet=0, containerd=0):
    before = len(node.starts()), len(node.starts("containerd"))
    yield
    after = len(node.starts()), len(node.starts("containerd"))
    assert (after[0] - before[0], after[1] - before[1]) == (kubelet, containerd)


def before_history(mutations):
    """The numbers of a run's mutations, less those of its history, whose count varies."""
    return range(1, 1 + next(index for index, text in enumerate(mutations) if "history" in text))


def test_a_change_restarts_only_its_daemon_and_a_replay_nothing(node):
    spec = {"kubelet": {"config": {"maxPods": 33}, "flags": ["--node-labels=b=2"]}}
    before = node.snapshot()
    plan = node.run("nodeprep plan --check --name test -c -", input=partial(**spec), check=False)
    assert plan.returncode == 1, plan.stderr
    assert "+kubelet.config.maxPods: 33" in plan.stdout
    assert before.changes(node.snapshot()) == []
    with restarts(node, kubelet=1):
        assert "kubectl label node" in apply(node, partial(**spec)).stdout
    assert (node.kubelet().max_pods, node.kubelet().labels) == (33, {"a": "1", "b": "2"})

    spec["containerd"] = {"config": CRI + "max_concurrent_downloads = 7"}
    with restarts(node, containerd=1):
        apply(node, partial(**spec))
    loaded = node.starts("containerd")[-1].files[CONTAINERD_CONFIG]
    assert "max_concurrent_downloads = 7" in loaded and "SystemdCgroup = true" in loaded

    before, calls = node.snapshot(), node.calls("nodeadm")
    apply(node, partial(**spec))
    assert before.changes(node.snapshot()) == []
    assert node.calls("nodeadm") == calls


def test_a_change_that_nodeadm_writes_the_same_restarts_nothing(node):
    with restarts(node):
        apply(node, partial(cluster={"cidr": "10.100.0.0/20"}))


def test_drift_is_shown_and_repaired(node):
    node.run("sed -i 's/cluster.local/drifted/' /etc/kubernetes/kubelet/config.json")
    plan = json.loads(node.out("nodeprep plan --json"))
    assert [step["id"] for step in plan["steps"] if step["status"] == "changed"] == [
        "nodeadm:start"
    ]
    with restarts(node, kubelet=1):
        node.run("nodeprep apply")
    assert node.kubelet().config["clusterDomain"] == "cluster.local"


def test_a_stopped_kubelet_is_started_and_containerd_left_alone(node):
    with restarts(node, kubelet=1):
        node.run("systemctl stop kubelet; nodeprep apply")


def test_registries_get_their_config_path_and_version_3_names_are_converted(node):
    registries = [{"host": "docker.io", "mirrors": ["https://mirror.example.com"]}]
    prep = {"apiVersion": "nodeprep/v1", "kind": "NodePrep", "spec": {"registries": registries}}
    fragment = '[plugins."io.containerd.cri.v1.images"]\nmax_concurrent_downloads = 9'
    with restarts(node, containerd=1):
        done = apply(
            node, yaml.safe_dump(prep) + "---\n" + partial(containerd={"config": fragment})
        )
    assert "uses version 3 plugin names" in done.stdout
    dump = node.out("containerd config dump")
    assert 'config_path = "/etc/containerd/certs.d"' in dump
    assert "max_concurrent_downloads = 9" in dump


@pytest.mark.parametrize("image", ["nodeadm", "final"])
def test_a_flags_text_reaches_kubelet_through_systemd_as_it_is(boot, image):
    words = ['--a=it\'s "x" $HOME %H %% \\n \\', "--b=x<5%,y<1%", "--c=${PATH};#"]
    node = boot(image)
    document = node_config(kubelet={"flags": [quote_word(word) for word in words]})
    apply(node, document)
    assert node.kubelet().argv[-3:] == words


def test_a_dropped_environment_leaves_the_daemon(boot):
    node = boot("nodeadm", prepare="nodeprep install")
    apply(node, node_config(instance={"environment": {"kubelet": {"API_TOKEN": "hush"}}}))
    assert node.kubelet().environment["API_TOKEN"] == "hush"
    with restarts(node, kubelet=1):
        apply(node, node_config())
    assert "API_TOKEN" not in node.kubelet().environment


def test_a_run_killed_at_any_mutation_is_finished_by_the_next(node):
    changed = partial(
        cluster={"apiServerEndpoint": OTHER_ENDPOINT},
        containerd={"config": CRI + "max_concurrent_downloads = 7"},
    )

    def running():
        return node.kubelet().loaded, node.starts("containerd")[-1].files

    apply(node, partial())
    original = running()
    with node.mutations() as seen:
        apply(node, changed)
    clean = running()
    assert clean[0] != original[0] and clean[1] != original[1]
    # Around nodeadm's own run is where files and daemons can part ways.
    nodeadm = 1 + next(index for index, text in enumerate(seen) if "nodeadm init" in text)
    others = [number for number in before_history(seen) if number != nodeadm]
    for number in [nodeadm, *soak.sample(others, 2)]:
        apply(node, partial())
        assert running() == original
        with node.mutations(kill_at=number, moment="after"):
            apply(node, changed, check=False)
        assert node.killed, seen[number - 1]
        apply(node, changed)
        assert running() == clean, seen[number - 1]

    # The input may also go back before the next run.
    apply(node, partial())
    with node.mutations(kill_at=nodeadm, moment="after"):
        apply(node, changed, check=False)
    apply(node, partial())
    assert running() == original
    assert OTHER_ENDPOINT not in node.read("/var/lib/kubelet/kubeconfig")


def test_an_ipv6_call_with_a_containerd_file_joins_without_a_lookup(boot):
    text = CRI + 'sandbox_image = "SANDBOX_IMAGE"\nmax_concurrent_downloads = 5\n'
    node = boot("nodeadm", prepare="nodeprep install --hook-bootstrap", files={"/own.toml": text})
    network = ["--ip-family", "ipv6", "--dns-cluster-ip", "fd30:1c53::a"]
    call = bootstrap_call(*network, "--containerd-config-file", "/own.toml")
    assert "fd30:1c53::/108 is worked out from the DNS address" in node.out(call)
    assert ":" in node.kubelet().flag("--node-ip")
    loaded = node.starts("containerd")[-1].files[CONTAINERD_CONFIG]
    assert "max_concurrent_downloads = 5" in loaded and "localhost/kubernetes/pause" in loaded
    before = node.snapshot()
    node.run(call)
    assert before.changes(node.snapshot()) == []


def test_a_first_call_killed_at_any_mutation_is_finished_by_the_next(boot):
    call = bootstrap_call("--dns-cluster-ip", "10.100.0.10", program="exec nodeprep bootstrap")
    shuffled = ["/etc/eks/kubelet/environment"]

    def outcome(kill_at):
        node = boot("nodeadm-old")
        with node.mutations(kill_at=kill_at, moment="after") as seen:
            node.run(call, check=False)
        assert node.killed is bool(kill_at)
        node.run(call)
        loaded = [start.loaded for start in node.starts()], node.starts("containerd")[-1].files
        snapshot = node.snapshot(ignore=shuffled)
        node.power_off()
        return seen, loaded, snapshot

    seen, clean, snapshot = outcome(0)
    for number in soak.sample(before_history(seen), 3):
        _, loaded, other = outcome(number)
        assert (loaded, snapshot.differences(other)) == (clean, []), seen[number - 1]
