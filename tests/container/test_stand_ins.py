"""Without nodeprep, the stand-ins have the faults of the programs that they stand for."""

import base64
import json

import pytest

from rigs.container import (
    CLUSTER,
    ENDPOINT,
    OTHER_ENDPOINT,
    bootstrap_call,
    ca,
    ca_pem,
    mime,
    node_config,
    script,
)

EXTRA = "--kubelet-extra-args"
KUBECONFIG = "/var/lib/kubelet/kubeconfig"
DROP_IN = {"/etc/eks/nodeadm.d/team.yaml": node_config(kubelet={"flags": ["--node-labels=a=b"]})}


@pytest.mark.parametrize(
    ("runtime", "status", "error"),
    [
        ("dockerd", 1, "mv: cannot stat '/etc/eks/iptables-restore.service'"),
        ("containerd", 2, "can't read /etc/eks/containerd/containerd-config.toml"),
    ],
)
def test_the_mv_generation_fails_on_a_second_run(boot, runtime, status, error):
    node = boot("mv", nodeprep=False)
    call = bootstrap_call("--container-runtime", runtime)
    node.run(call)
    second = node.run(call, check=False)
    assert (second.returncode, error in second.stderr) == (status, True)
    assert "Exited with error on line" in second.stdout


def test_the_final_generation_succeeds_on_a_second_run_and_is_wrong(boot):
    node = boot("final", nodeprep=False)
    node.run(bootstrap_call(EXTRA, "--node-labels=old=1"))
    before = node.snapshot()
    node.run(bootstrap_call(endpoint=OTHER_ENDPOINT, authority=ca("other")))
    assert node.read("/etc/kubernetes/pki/ca.crt") == ca_pem("other")
    assert ENDPOINT in node.read(KUBECONFIG)
    assert before.restarted(node.snapshot()) == []

    node.run("echo '# mine' >>/etc/containerd/config.toml")
    node.run(bootstrap_call())
    assert "# mine" not in node.read("/etc/containerd/config.toml")
    assert "containerd.service" in before.restarted(node.snapshot())

    node.reboot()
    assert node.kubelet().labels == {"old": "1"}, "the dropped flag is still there"
    assert len(node.calls("bootstrap.sh")) == 3, "kubelet came back without the script"


def test_a_second_calls_labels_never_reach_the_node(boot):
    own = bootstrap_call(EXTRA, "--max-pods=100")
    appended = bootstrap_call(EXTRA, "--node-labels=eks.amazonaws.com/nodegroup=a --max-pods=29")
    user_data = mime(script(own), script(appended))
    node = boot("final", user_data=user_data, real_kubelet=True, nodeprep=False)
    assert "eks.amazonaws.com/nodegroup" not in node.registered(pods=100).labels
    node.run("systemctl restart kubelet")
    assert "eks.amazonaws.com/nodegroup" not in node.registered(pods=29).labels


def test_two_calls_at_once_can_empty_kubelets_config(boot):
    node = boot("final", nodeprep=False)
    # What one call reads at the moment when the other has opened the file to write it.
    node.write("/etc/kubernetes/kubelet/kubelet-config.json", "")
    node.run(bootstrap_call())
    assert node.read("/etc/kubernetes/kubelet/kubelet-config.json").strip() == ""


def test_bootstrap_sh_misreads_flags_and_looks_up_what_is_missing(boot):
    node = boot("final", nodeprep=False)
    misread = node.run(f"/etc/eks/bootstrap.sh --use-max-pods=false {CLUSTER}", check=False)
    assert "No cluster found" in misread.stderr
    assert node.aws.operations().count("wait") == 4
    for words in ("--help", "", f"{CLUSTER} --ip-family", f"{CLUSTER} --container-runtime dockerd"):
        assert node.run(f"/etc/eks/bootstrap.sh {words}", check=False).returncode == 1
    node.run(f"/etc/eks/bootstrap.sh {CLUSTER} --apiserver-endpoint {OTHER_ENDPOINT}")
    assert ENDPOINT in node.kubelet().kubeconfig, "an endpoint without a CA is overwritten"
    assert node.kubelet().config["clusterDNS"] == ["10.100.0.10"]


def test_an_outpost_cannot_be_bootstrapped_twice(boot):
    node = boot("final", nodeprep=False)
    call = bootstrap_call("--enable-local-outpost", "true", "--cluster-id", "abc")
    node.run(call)
    assert '"abc"' in node.kubelet().kubeconfig
    assert KUBECONFIG in node.run(call, check=False).stderr


def test_a_bootstrap_call_does_not_boot_a_nodeadm_image(boot):
    node = boot("nodeadm", user_data=script(bootstrap_call()), files=DROP_IN, nodeprep=False)
    assert "bootstrap.sh has been removed" in node.read("/var/log/cloud-init-output.log")
    assert "no config in chain" in node.journal("-u", "nodeadm-config")
    assert len(node.calls("nodeadm")) == 1, "nodeadm-run was cancelled"
    assert node.starts() == []


@pytest.mark.parametrize(("image", "current"), [("nodeadm", True), ("nodeadm-old", False)])
def test_nodeadm_keeps_the_last_taints_and_differs_by_age(boot, image, current):
    taints = [
        node_config(kubelet={"flags": [f"--register-with-taints={k}:NoSchedule"]}) for k in "ab"
    ]
    node = boot(
        image, user_data=mime(*taints), files=DROP_IN, cloud_final_last=current, nodeprep=False
    )
    assert node.kubelet().taints == ["b:NoSchedule"]
    assert node.kubelet().labels == ({"a": "b"} if current else {})
    assert "ordering cycle" not in node.journal()
    assert "localhost/kubernetes/pause" in node.out("ctr -n k8s.io images list -q")
    node.run("systemctl restart nodeadm-run")
    assert len(node.starts()) == (2 if current else 1)


def test_nodeadm_reads_encoded_user_data_and_drops_unknown_fields(boot):
    text = node_config(kubelet={"Flags": ["--v=2"], "config": {"maxPods": 5}})
    node = boot("nodeadm", user_data=base64.b64encode(text.encode()), cloud_init=False)
    assert json.loads(node.out("nodeadm config dump"))["spec"]["kubelet"] == {
        "config": {"maxPods": 5}
    }
    assert node.kubelet().max_pods == 5
