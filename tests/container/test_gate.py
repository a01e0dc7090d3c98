"""No half-prepared node joins, and no typo takes a joined one out of service."""

import pytest

from rigs.container import OTHER_ENDPOINT, bootstrap_call, mime, node_config, script, wait_for
from rigs.hand_off import EKS_LABELS, HOOK, apply, console_lines, eks_call, in_soak, user_call
from rigs.tree import document

BAKED = "/etc/nodeprep/config.d/node.yaml"
NEEDS_CAUSE_FIXED = {"commands": [{"name": "agent", "run": "test -e /fixed", "once": "instance"}]}
TYPO = document({"file": []})
LOCK = "/run/xtables.lock"


def test_without_nodeprep_a_failed_part_stops_nothing(boot):
    node = boot("final", nodeprep=False, user_data=mime(script("false"), script(eks_call())))
    assert node.cloud_init_errors() and node.active("kubelet")


@pytest.mark.parametrize(
    ("image", "prepare"),
    [("final", HOOK), ("final", "nodeprep install"), ("nodeadm", "nodeprep install")],
)
def test_a_failed_step_keeps_kubelet_down_until_it_is_fixed(boot, image, prepare):
    join = node_config() if image == "nodeadm" else script(eks_call())
    node = boot(image, prepare=prepare, user_data=mime(document(NEEDS_CAUSE_FIXED), join))
    node.run("systemctl start kubelet", check=False)
    assert not node.starts()
    (line,) = console_lines(node)
    assert "will not join: command:agent failed" in line
    node.reboot()
    assert not node.starts()
    node.run("touch /fixed; nodeprep apply")
    assert node.active("kubelet") and len(node.starts()) == 1


def test_refused_input_closes_the_gate_until_corrected_or_forgotten(boot):
    node = boot("final", prepare=HOOK)
    assert apply(node, TYPO, name="first", check=False)[0] == 2
    assert node.run("nodeprep apply -c /absent.yaml", check=False).returncode == 2
    assert node.run(user_call(authority="not a certificate"), check=False).returncode == 2
    blocked = node.run(eks_call(), check=False)
    assert blocked.returncode == 1 and "nodeprep forget first" in blocked.stderr
    assert apply(node, {}, name="first", check=False)[0] == 1
    assert node.run(user_call(), check=False).returncode == 1
    assert node.calls("bootstrap.sh") == [] and not node.exists("/etc/kubernetes/pki")
    node.run("nodeprep forget /absent.yaml")
    assert node.kubelet().labels == {**EKS_LABELS, "team": "a"}


def test_a_call_is_not_lost_to_a_typo_in_another_input(boot):
    node = boot("final", prepare=HOOK, files={BAKED: TYPO}, user_data=script(eks_call()))
    (line,) = console_lines(node)
    assert not node.starts() and "did you mean 'files'" in line
    node.run(f"rm {BAKED}; nodeprep apply")
    assert node.kubelet().labels == EKS_LABELS


@pytest.mark.parametrize("image", ["final", in_soak("nodeadm")])
def test_after_the_join_the_last_good_input_stays_in_force(boot, image):
    good = document({"lockFiles": ["/run/example.lock"], "labels": {"team": "a"}})
    node = boot(image, prepare=HOOK, files={BAKED: good}, user_data=node_config())
    node.write(BAKED, TYPO)
    before = node.snapshot()
    assert apply(node, check=False)[0] == apply(node, TYPO, check=False)[0] == 2
    assert before.changes(node.snapshot()) == []
    node.run("systemctl restart kubelet")
    assert node.active("kubelet")
    node.reboot()
    assert node.kubelet().labels["team"] == "a" and node.exists("/run/example.lock")
    assert node.console().count("the last good input stays in force") == 1

    node.write(BAKED, document(NEEDS_CAUSE_FIXED))
    node.reboot()
    assert node.active("kubelet") and "command:agent failed" in node.console()


def test_a_typo_in_the_user_datas_node_config_leaves_a_joined_node_in_service(boot):
    good = node_config(kubelet={"flags": ["--node-labels=team=a"]})
    node = boot("nodeadm", prepare=HOOK, user_data=good)
    node.set_user_data(good.replace("spec:", "spec: ["))
    # cloud-init fetches EC2's user-data on every boot, but caches that of the rig's datasource.
    node.run("rm /var/lib/cloud/instance/obj.pkl")
    node.reboot()
    assert node.active("kubelet") and node.kubelet().labels["team"] == "a"
    assert "the last good input stays in force" in node.console()


def test_nodeadms_call_for_disks_outlasts_a_typo_and_a_failed_step(boot):
    raid = node_config(instance={"localStorage": {"strategy": "RAID0"}})
    node = boot("nodeadm", prepare=HOOK, user_data=raid)
    early = {"name": "agent", "run": "false", "once": "boot", "phase": "beforeStorage"}
    for text in (TYPO, document({"commands": [early]})):
        node.write(BAKED, text)
        node.reboot()
        assert node.active("kubelet")


@pytest.mark.parametrize(
    ("command", "name"), [("apply -c ''", "empty-source"), ("disks raid0 --dir mnt", "disks")]
)
def test_a_bad_value_of_a_flag_closes_the_gate(boot, command, name):
    node = boot("final", prepare=HOOK)
    assert node.run(f"nodeprep {command}", check=False).returncode == 2
    assert node.run(eks_call(), check=False).returncode == 1 and not node.starts()
    node.run(f"nodeprep forget {name}")
    assert node.active("kubelet")


def test_a_queued_input_outlasts_a_refusal_of_another(boot):
    inner = document({"files": [{"path": "/etc/queued", "content": "kept"}]})
    calls = {"name": "calls", "run": "nodeprep apply -c /inner.yaml", "once": "instance"}
    node = boot("plain", files={"/inner.yaml": inner})
    assert apply(node, {"commands": [calls, *NEEDS_CAUSE_FIXED["commands"]]}, check=False)[0] == 1
    assert apply(node, TYPO, name="other", check=False)[0] == 2
    node.run("touch /fixed; nodeprep apply")
    assert node.read("/etc/queued") == "kept"


def test_an_image_with_no_input_boots_as_before(boot):
    node = boot("final", prepare="nodeprep install", user_data=script(user_call()))
    assert node.kubelet().max_pods == 100 and "nodeprep:" not in node.console()
    with node.mutations() as seen:
        node.reboot()
    assert [each for each in seen if "history" not in each and "metrics" not in each] == []


def test_an_image_of_a_used_node_starts_afresh(boot):
    once = {"commands": [{"name": "count", "run": "echo >>/count", "once": "instance"}]}
    node = boot("mv", prepare=HOOK, files={BAKED: document(once)}, user_data=script(user_call()))
    node.imds.values["local-ipv4"] = "10.0.0.99"
    node.new_instance(script(eks_call(name="second", endpoint=OTHER_ENDPOINT)))
    kubelet = node.kubelet()
    assert len(node.starts()) == 2 and node.read("/count") == "\n\n"
    assert (kubelet.labels, kubelet.flag("--node-ip")) == (EKS_LABELS, "10.0.0.99")
    assert '"second"' in kubelet.kubeconfig and OTHER_ENDPOINT in kubelet.kubeconfig


def test_the_iptables_lock_is_a_file_before_kubelet_starts(boot):
    check = f"[Service]\nExecStartPre=\nExecStartPre=/usr/bin/test -f {LOCK}\n"
    files = {
        BAKED: document({"lockFiles": [LOCK]}),
        "/etc/systemd/system/kubelet.service.d/check.conf": check,
        "/etc/tmpfiles.d/nodeprep.conf": f"d {LOCK}\n",
    }
    node = boot("final", prepare=HOOK, files=files)
    node.run(bootstrap_call())
    node.reboot()
    assert node.active("kubelet") and len(node.starts()) == 2
    inode = node.out(f"stat -c %i {LOCK}")
    node.run(bootstrap_call())
    assert node.out(f"stat -c %i {LOCK}") == inode


def test_a_held_iptables_lock_fails_the_hand_off_and_a_later_run_finishes(boot):
    # The rig's iptables may be the nft one, which takes no lock.
    takes_lock = f"[Service]\nExecStartPre=\nExecStartPre=/usr/bin/flock -n {LOCK} true\n"
    node = boot(
        "final", prepare=HOOK, files={"/etc/systemd/system/kubelet.service.d/l.conf": takes_lock}
    )
    node.run(f"systemd-run -u holder flock {LOCK} sh -c 'touch /held; exec sleep 600'")
    wait_for(lambda: node.exists("/held"), "the lock to be taken")
    inode = node.out(f"stat -c %i {LOCK}")
    failed = node.run(user_call(), check=False)
    assert failed.returncode == 1 and "kubelet.service" in failed.stderr and not node.starts()
    node.run("systemctl stop holder")
    node.run(user_call())
    assert node.kubelet().max_pods == 100 and node.out(f"stat -c %i {LOCK}") == inode
