"""Translated user-data boots a stock image of the other kind, under real cloud-init and systemd."""

from nodeprep.userdata.translate.translation import translate
from rigs.container import CIDR, bootstrap_call, mime, node_config, script, wait_for
from rigs.user_data import READS_SHELL

__test__ = READS_SHELL

NOTE = 'echo "{} $(systemctl is-active kubelet)" >> /run/order'


def test_a_call_boots_nodeadm_with_later_commands_after_the_join(boot):
    first = script(
        "ZONE=$(echo north) WORDS='two words'",
        'say() { echo "$1 $(systemctl is-active kubelet)" >> /run/order; }',
        "say before",
        bootstrap_call() + ' --kubelet-extra-args "--max-pods=77 --node-labels=zone=$ZONE"',
        'say "after $WORDS é"',
    )
    runcmd = f"#cloud-config\nruncmd:\n- {NOTE.format('runcmd')}\n"
    original = mime(runcmd, first, script(NOTE.format("next")))
    result = translate(original.encode(), "input", "nodeconfig", {"--service-cidr": CIDR})
    node = boot("nodeadm", user_data=result.data.decode(), nodeprep=False)
    wait_for(lambda: "runcmd" in node.read("/run/order"), "the last of the moved commands")
    assert node.read("/run/order").splitlines() == [
        "before inactive",
        "after two words é active",
        "next active",
        "runcmd active",
    ]
    assert (node.kubelet().labels, node.kubelet().max_pods) == ({"zone": "north"}, 77)
    assert node.cloud_init_errors() == []


def test_a_nodeconfig_boots_bootstrap_sh_after_all_other_parts(boot):
    config = {"maxPods": 77, "shutdownGracePeriod": "45s", "kubeReserved": {"cpu": "123m"}}
    original = mime(
        node_config(kubelet={"config": config, "flags": ["--node-labels=zone=north"]}),
        f"#cloud-config\nruncmd:\n- {NOTE.format('runcmd')}\n",
    )
    result = translate(original.encode(), "input", "bootstrap.sh")
    assert result.losses == []
    node = boot("final", user_data=result.data.decode(), nodeprep=False)
    assert node.cloud_init_errors() == []
    assert node.read("/run/order") == "runcmd inactive\n"
    kubelet = node.kubelet()
    assert (kubelet.labels, kubelet.max_pods) == ({"zone": "north"}, 77)
    assert kubelet.config["shutdownGracePeriod"] == "45s"
    assert kubelet.config["kubeReserved"]["cpu"] == "123m"
