"""Boots of nodeadm images, and the order of nodeprep's units on both images."""

import json

import pytest
import yaml

from rigs import soak
from rigs.container import (
    CLUSTER,
    ENDPOINT,
    bootstrap_call,
    mime,
    node_config,
    script,
    wait_for,
)

HOOK = "nodeprep install --hook-bootstrap"
INSTALL = "nodeprep install"
IMAGES = ["nodeadm", "nodeadm-old"]
ADDITIONS = "/etc/eks/nodeadm.d/zz-nodeprep.yaml"
DNS = ("--dns-cluster-ip", "10.100.0.10")


def soak_only(*values):
    return pytest.param(*values, marks=pytest.mark.soak)


def prep(**spec):
    return yaml.safe_dump({"apiVersion": "nodeprep/v1", "kind": "NodePrep", "spec": spec})


def runcmd(*commands):
    return "#cloud-config\n" + yaml.safe_dump({"runcmd": list(commands)})


def assert_clean_boot(node, starts=1):
    assert node.out("systemctl --failed --no-legend") == ""
    assert "ordering cycle" not in node.journal("-b")
    assert len(node.starts()) == starts
    assert node.active("kubelet")


@pytest.mark.parametrize("image", ["nodeadm", soak_only("nodeadm-old"), "final"])
def test_with_no_configuration_and_no_hook_the_image_boots_as_before(boot, image):
    user_data = script(bootstrap_call()) if image == "final" else node_config()

    def seen(**options):
        node = boot(image, user_data=user_data, **options)
        assert_clean_boot(node)
        joiner = node.calls("nodeadm") + node.calls("bootstrap.sh")
        result = (
            node.kubelet().loaded,
            len(node.starts("containerd")),
            joiner,
            node.aws.operations(),
        )
        node.power_off()
        return result

    assert seen(prepare=INSTALL) == seen(nodeprep=False)


@pytest.mark.parametrize("cloud_final_last", [soak_only(False), True])
@pytest.mark.parametrize("image", ["nodeadm", "final"])
def test_the_slots_run_in_order_without_a_cycle(boot, image, cloud_final_last):
    def mark(name):
        return f"echo {name} $(systemctl is-active kubelet) >>/order"

    commands = [
        {"name": "before", "run": mark("before"), "once": "boot"},
        {"name": "after", "run": mark("after"), "once": "boot", "phase": "afterJoin"},
    ]
    user_data = mime(node_config(), prep(commands=commands), script(mark("script")))
    node = boot(image, prepare=HOOK, user_data=user_data, cloud_final_last=cloud_final_last)
    assert_clean_boot(node)
    assert node.read("/order").splitlines() == [
        "script inactive",
        "before inactive",
        "after active",
    ]
    verify = node.run("systemd-analyze verify multi-user.target nodeprep-late.service", check=False)
    assert "cycle" not in verify.stderr
    assert "nodeprep" not in verify.stderr


@pytest.mark.parametrize("image", IMAGES)
def test_a_computed_label_needs_no_extra_init_and_holds_after_a_reboot(boot, image):
    labels = {"life": {"metadata": "instance-life-cycle"}}
    user_data = mime(node_config(kubelet={"flags": ["--node-labels=a=1"]}), prep(labels=labels))
    node = boot(image, prepare=INSTALL, user_data=user_data)
    assert_clean_boot(node)
    first = node.kubelet()
    assert first.labels == {"a": "1", "life": node.imds.values["instance-life-cycle"]}
    assert len(node.calls("nodeadm")) == 2  # one for each of the stock units
    assert node.exists(ADDITIONS) is (image == "nodeadm")
    before = node.snapshot(ignore=["/etc/eks/kubelet/environment"])
    node.reboot()
    assert_clean_boot(node, starts=2)
    assert node.kubelet().loaded == first.loaded
    assert len(node.calls("nodeadm")) == 4
    after = node.snapshot(ignore=["/etc/eks/kubelet/environment"])
    assert before.differences(after) == []


@pytest.mark.parametrize("image", [soak_only("nodeadm"), "nodeadm-old"])
def test_the_lines_after_a_hooked_call_find_the_daemons_running(boot, image):
    lines = [
        "systemctl start containerd",
        bootstrap_call(*DNS, "--local-disks", "raid0"),
        "systemctl is-active kubelet >/seen",
    ]
    node = boot(image, prepare=HOOK, user_data=script(*lines, "ctr -n k8s.io images ls -q >>/seen"))
    assert_clean_boot(node)
    assert node.read("/seen").split()[:2] == ["active", "localhost/kubernetes/pause:latest"]
    assert len(node.calls("nodeadm")) == 1
    assert "SystemdCgroup" in node.starts("containerd")[-1].files["/etc/containerd/config.toml"]
    assert node.kubelet().config["clusterDNS"] == ["10.100.0.10"]
    assert "worked out from the DNS address" in node.read("/var/log/cloud-init-output.log")
    assert "describe-cluster" not in node.aws.operations()


def test_a_kubelet_held_for_a_script_that_never_calls_starts_when_cloud_init_ends(boot):
    later = script("# bootstrap.sh", "systemctl is-active kubelet >/seen || true")
    node = boot("nodeadm", prepare=HOOK, user_data=mime(script(bootstrap_call(*DNS)), later))
    node.kubelet()
    assert node.read("/seen") == "inactive\n"
    assert "kubelet is held back" in node.read("/var/log/cloud-init-output.log")
    wait_for(lambda: node.run("pgrep -f '[n]odeprep apply'", check=False).returncode, "the watcher")
    assert_clean_boot(node)


@pytest.mark.parametrize(
    ("image", "native"),
    [
        ("nodeadm", True),
        ("nodeadm-old", False),
        soak_only("nodeadm", False),
        soak_only("nodeadm-old", True),
    ],
)
def test_apply_from_runcmd_leaves_the_start_to_nodeadms_unit(boot, image, native):
    commands = runcmd("nodeprep apply -c /node.yaml", "systemctl is-active kubelet >/seen || true")
    after = {"name": "after", "run": "touch /after", "creates": "/after", "phase": "afterJoin"}
    config = node_config(kubelet={"flags": ["--node-labels=from=runcmd"]})
    node = boot(
        image,
        user_data=mime(node_config(), commands) if native else commands,
        files={"/node.yaml": config + "---\n" + prep(commands=[after])},
    )
    assert node.cloud_init_errors() == []
    assert node.read("/seen") == "inactive\n"
    assert_clean_boot(node)
    assert node.kubelet().labels == {"from": "runcmd"}
    assert node.exists("/after")
    # None of nodeprep's units is installed here, and the node still comes back.
    node.reboot()
    assert_clean_boot(node, starts=2)
    assert node.kubelet().labels == {"from": "runcmd"}
    before = node.snapshot()
    node.run("nodeprep apply")
    assert before.changes(node.snapshot()) == []


@pytest.mark.parametrize("image", soak.sample(IMAGES, 1))
def test_installing_from_the_first_part_rescues_a_boot_whose_units_have_failed(boot, image):
    commands = [{"name": "after", "run": "touch /after", "creates": "/after", "phase": "afterJoin"}]
    user_data = mime(script(HOOK), prep(commands=commands), script(bootstrap_call(*DNS)))
    node = boot(image, user_data=user_data)
    assert_clean_boot(node)
    assert node.exists("/after")
    node.reboot()
    assert_clean_boot(node, starts=2)


@pytest.mark.parametrize(("image", "flavour"), [("nodeadm", "config"), ("nodeadm-old", "call")])
def test_a_failed_step_keeps_kubelet_down_until_a_run_succeeds(boot, image, flavour):
    commands = [{"name": "needed", "run": "test -e /fixed", "once": "instance"}]
    cluster = node_config() if flavour == "config" else script(bootstrap_call(*DNS))
    node = boot(image, prepare=HOOK, user_data=mime(prep(commands=commands), cluster))
    assert node.starts() == []
    assert "command:needed" in node.console()
    node.run("systemctl start nodeadm-run kubelet", check=False)
    node.reboot()
    assert node.starts() == []
    node.run("touch /fixed; nodeprep apply")
    assert len(node.starts()) == 1
    node.reboot()
    assert_clean_boot(node, starts=2)


def test_a_script_that_waits_for_a_held_kubelet_gets_it_when_the_time_is_up(boot):
    waits = script(
        bootstrap_call(*DNS),
        "touch /waiting",
        "until systemctl is-active kubelet; do sleep 0.1; done",
    )
    node = boot("nodeadm", prepare=HOOK, user_data=mime(waits, script("# nodeprep")), wait=False)
    wait_for(lambda: node.exists("/waiting"), "the script to wait")
    assert node.starts() == []
    # The five minutes pass, and the hold's watcher runs its command.
    hold = "/run/nodeprep/hold.json"
    node.write(hold, json.dumps({**json.loads(node.read(hold)), "until": 0}))
    node.run("nodeprep apply")
    node.wait_booted()
    assert_clean_boot(node)


def test_a_change_that_arrives_while_nodeadm_run_is_busy_takes_effect(boot):
    slow = (
        "[Service]\nExecStartPost=/bin/sh -c 'touch /busy; until test -e /go; do sleep 0.1; done'\n"
    )
    files = {"/etc/systemd/system/nodeadm-run.service.d/slow.conf": slow}
    node = boot("nodeadm", prepare=INSTALL, user_data=node_config(), files=files, wait=False)
    wait_for(lambda: node.exists("/busy"), "nodeadm-run")
    node.run("nodeprep apply -c -", input=node_config(kubelet={"config": {"maxPods": 33}}))
    assert len(node.calls("nodeadm")) == 2
    node.run("touch /go")
    node.wait_booted()
    assert_clean_boot(node, starts=2)
    assert node.kubelet().max_pods == 33


def test_after_the_join_a_typo_does_not_keep_a_rebooted_node_down(boot):
    files = {"/etc/nodeprep/config.d/a.yaml": prep(labels={"a": "1"})}
    node = boot("nodeadm-old", prepare=INSTALL, user_data=node_config(), files=files)
    node.write("/etc/nodeprep/config.d/a.yaml", prep(lables={"a": "2"}))
    node.reboot()
    assert [start.labels for start in node.starts()] == [{"a": "1"}] * 2


def test_the_proxy_is_in_force_for_the_config_unit_and_stays_out_of_the_nodeconfig(boot):
    url = "http://me:hush@127.0.0.1:3128"
    user_data = mime(node_config(), prep(proxy={"http": url}, labels={"a": "1"}))
    node = boot("nodeadm", prepare=INSTALL, user_data=user_data)
    assert_clean_boot(node)
    assert "--skip run" in node.calls("nodeadm")[0]
    assert [call.environment.get("HTTPS_PROXY") for call in node.aws.calls] == [url, url]
    assert node.kubelet().environment["HTTPS_PROXY"] == url
    assert [start.environment["HTTPS_PROXY"] for start in node.starts("containerd")] == [url]
    assert "hush" not in node.journal() + node.read(ADDITIONS)


def test_taints_in_someone_elses_drop_in_survive(boot):
    def tainted(key):
        return node_config(kubelet={"flags": [f"--register-with-taints={key}:NoSchedule"]})

    user_data = mime(tainted("a"), script("cp /b.yaml /etc/eks/nodeadm.d/"))
    node = boot("nodeadm", prepare=INSTALL, user_data=user_data, files={"/b.yaml": tainted("b")})
    assert node.kubelet().taints == ["a:NoSchedule", "b:NoSchedule"]


def test_an_image_of_a_used_node_forgets_that_nodes_cluster(boot):
    call = bootstrap_call(*DNS, "--kubelet-extra-args", "--node-labels=old=1", name="old")
    node = boot("nodeadm", prepare=HOOK, user_data=script(call))
    node.run("rm -r /var/lib/nodeprep")
    node.new_instance(node_config())
    assert_clean_boot(node, starts=2)
    assert node.kubelet().labels == {}
    assert f'"{CLUSTER}"' in node.kubelet().kubeconfig
    assert not node.exists("/etc/eks/nodeprep/nodeconfig.json")


def test_what_a_call_leaves_out_is_looked_up_once_or_named(boot):
    node = boot("nodeadm", prepare=HOOK)
    node.aws.failing["describe-cluster"] = "AccessDenied"
    failed = node.run(bootstrap_call(), check=False)
    assert failed.returncode == 1
    for text in ("spec.cluster.cidr", "--service-ipv4-cidr", "AccessDenied"):
        assert text in failed.stderr
    assert node.starts() == []

    node.aws.failing.clear()
    network = {"ipFamily": "ipv4", "serviceIpv4Cidr": "172.30.0.0/16"}
    node.aws.clusters[CLUSTER]["kubernetesNetworkConfig"] = network
    call = f"/etc/eks/bootstrap.sh {CLUSTER} --container-runtime dockerd"
    report = node.out(call)
    assert "taken from aws eks describe-cluster" in report
    assert "--container-runtime has no counterpart" in report
    assert node.kubelet().config["clusterDNS"] == ["172.30.0.10"]
    assert ENDPOINT in node.kubelet().kubeconfig

    node.aws.failing["describe-cluster"] = "AccessDenied"
    node.run(call)
    assert len(node.starts()) == 1
    report = node.out(bootstrap_call("--dns-cluster-ip", "169.254.20.10"))
    assert "the DNS address, as 169.254.20.10/32" in report
    assert node.kubelet().config["clusterDNS"] == ["169.254.20.10"]
