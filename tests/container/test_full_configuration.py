"""One NodePrep with every kind of step, from each source and on both images."""

import json

import pytest
import yaml

from rigs import full_configuration as full
from rigs.container import bootstrap_call, mime, node_config, script

INSTALL = "nodeprep install --hook-bootstrap"


def boot_from(boot, image, source):
    cluster = script(bootstrap_call()) if image == "final" else node_config()
    parts, files = [cluster], {}
    if source == "mime":
        parts.insert(0, full.document())
    elif source == "baked":
        files["/etc/nodeprep/config.d/node.yaml"] = full.document()
    else:
        written = [{"path": "/etc/node.yaml", "content": full.document(), "permissions": "0600"}]
        config = {"write_files": written, "runcmd": ["nodeprep apply -c /etc/node.yaml"]}
        parts.insert(0, "#cloud-config\n" + yaml.safe_dump(config))
    return boot(image, prepare=full.PREPARE + INSTALL, files=files, user_data=mime(*parts))


def statuses(node, command):
    steps = json.loads(node.out(f"nodeprep {command} --json"))["steps"]
    return {step["id"]: step["status"] for step in steps if step["status"] != "unchanged"}


def assert_prepared(node):
    kubelet, containerd = node.kubelet(), node.starts("containerd")[-1]
    assert full.LABELS.items() <= kubelet.labels.items()
    for daemon in (kubelet, containerd):
        assert daemon.environment["HTTPS_PROXY"] == "http://node:p%25ss%40w%24rd@127.0.0.1:3128"
    assert node.read("/srv/joined").split() == ["active", kubelet.environment["no_proxy"]]
    assert node.out("cat /proc/sys/net/core/somaxconn") == "4321"
    assert node.active("example")
    assert statuses(node, "plan") == {}


@pytest.mark.parametrize("source", ["mime", "runcmd", "baked"])
@pytest.mark.parametrize("image", ["final", "nodeadm"])
def test_applies_and_neither_a_replay_nor_a_reboot_changes_it(boot, image, source):
    node = boot_from(boot, image, source)
    assert_prepared(node)
    assert node.cloud_init_errors() == [] and len(node.starts()) == 1
    before = node.snapshot()
    assert statuses(node, "apply") == {}
    node.replay_user_data()
    assert before.changes(node.snapshot()) == []

    loaded = node.kubelet().loaded
    node.reboot()
    assert_prepared(node)
    assert len(node.starts()) == 2 and node.kubelet().loaded == loaded
    # nodeadm writes its files anew on each boot, with its flags in another order.
    shuffled = "/etc/eks/kubelet/environment"
    assert [line for line in before.differences(node.snapshot()) if shuffled not in line] == []


@pytest.mark.parametrize("image", ["final", "nodeadm"])
def test_a_replay_is_cheap_yet_finds_drift_in_any_step(boot, image):
    node = boot_from(boot, image, "baked")
    asked = len(node.imds.requests)
    node.run("strace -f -qq -z -e trace=execve -e signal=none -o /tmp/trace nodeprep apply")
    started = [line for line in node.read("/tmp/trace").splitlines()[1:] if "execve(" in line]
    assert len(started) <= 3, started
    assert len(node.imds.requests) == asked

    ignored = [*full.IGNORED, "/var/lib/dpkg/status", "/etc/eks/kubelet/environment"]
    before = node.snapshot(ignored)
    for step, drift in full.DRIFT:
        node.run(drift)
        planned = [name for name, status in statuses(node, "plan").items() if status == "changed"]
        assert planned and planned[0].startswith(step), (drift, planned)
        repaired = statuses(node, "apply")
        assert repaired.get(planned[0]) == "changed", drift
    assert_prepared(node)
    assert before.differences(node.snapshot(ignored)) == []

    # A label has no state but kubelet's flags, which the hand-off owns.
    node.run("grep -rl team=payments /etc/eks /etc/systemd | xargs sed -i s/=payments/=other/")
    assert "changed" in statuses(node, "plan").values()
    node.run("nodeprep apply")
    assert_prepared(node)


def test_removal_leaves_only_what_cannot_be_undone(boot):
    node = boot("plain", prepare=full.PREPARE + "rm /opt/example/staged.conf")
    stays = ["/srv/*", "/usr/share/example-*", "/var/lib/dpkg/*", "/var/lib/apt/*"]
    before = node.snapshot(stays)
    spec = {key: value for key, value in full.spec().items() if key != "moves"}
    text = yaml.safe_dump({**yaml.safe_load(full.document()), "spec": spec})
    somaxconn = node.read("/proc/sys/net/core/somaxconn")
    node.run("nodeprep apply -c - --name full", input=text)
    said = node.out("nodeprep forget full")
    assert "example-tool stays installed" in said and "what the command did stays" in said
    assert before.differences(node.snapshot(stays)) == []
    assert node.read("/proc/sys/net/core/somaxconn") == somaxconn
