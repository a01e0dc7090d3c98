"""Every example's user-data, filled in as its comments say, under real cloud-init."""

import email
import hashlib
import re

import pytest
import yaml

from rigs import artefacts, packer
from rigs.cache import REPOSITORY
from rigs.container import CLUSTER, ENDPOINT, bootstrap_call, ca, mime, node_config, script

EXAMPLES = REPOSITORY / "packaging/examples"
MANAGED = "--node-labels=eks.amazonaws.com/nodegroup=payments"
KARPENTER = "--node-labels=karpenter.sh/nodepool=payments"
WEB_SERVER = """\
[Unit]
DefaultDependencies=no
Before=cloud-final.service
[Service]
ExecStart=/usr/bin/python3 -m http.server --bind 127.0.0.1 --directory /srv 8080
ExecStartPost=/bin/sh -c 'until curl -so /dev/null 127.0.0.1:8080; do sleep 0.1; done'
[Install]
WantedBy=cloud-final.service
"""


def filled_in(name):
    text = (EXAMPLES / name).read_text()
    for placeholder, value in {
        "https://example.com/": "http://127.0.0.1:8080/",
        "SHA256_OF_NODEPREP_PYZ": hashlib.sha256(artefacts.built("pyz").read_bytes()).hexdigest(),
        "my-cluster": CLUSTER,
        "https://API_SERVER_ENDPOINT": ENDPOINT,
        "CERTIFICATE_AUTHORITY": ca(),
    }.items():
        text = text.replace(placeholder, value)
    return text


def parts_of(text):
    parts = email.message_from_string(text).get_payload()
    return [(part.get_content_type(), part.get_payload()) for part in parts]


def appended(image, labels):
    """The part that EKS or Karpenter adds after the user's."""
    if image.startswith("nodeadm"):
        return node_config(kubelet={"flags": [labels]})
    return script(bootstrap_call("--kubelet-extra-args", labels))


def runcmd(text, *_):
    return text


def stock_image(text, image, _):
    return mime(*parts_of(text), appended(image, MANAGED))


def eksctl(text, image, _):
    commands = yaml.safe_load(text)["managedNodeGroups"][0]["preBootstrapCommands"]
    return mime(*[("text/x-shellscript", each) for each in commands], appended(image, MANAGED))


def karpenter(text, image, _):
    return mime(*parts_of(yaml.safe_load(text)["spec"]["userData"]), appended(image, KARPENTER))


def terraform(text, image, folder):
    """Packer evaluates the same language, so the module's arguments become its locals."""
    as_locals = folder / "module.pkr.hcl"
    as_locals.write_text(
        re.sub(r".*= \[?module\..*\n", "", re.sub(r'(?m)^module ".*"', "locals", text))
    )
    parts = packer.evaluate("local.cloudinit_pre_nodeadm", as_locals)
    parts = [(part["content_type"], part["content"]) for part in parts]
    return mime(*parts, appended(image, MANAGED))


# The example, what turns it into user-data, and the images that it is for.
CASES = {
    "runcmd.yaml": (runcmd, ["final", "nodeadm"]),
    "stock-image.mime": (stock_image, ["final", "nodeadm", "nodeadm-old"]),
    "eksctl.yaml": (eksctl, ["nodeadm"]),
    "karpenter.yaml": (karpenter, ["nodeadm"]),
    "terraform.tf": (terraform, ["nodeadm"]),
}
SOAK_ONLY = [("runcmd.yaml", "final"), ("stock-image.mime", "nodeadm-old")]


def boot_example(boot, name, image, folder, served=None, wait=True):
    text = filled_in(name)
    node = boot(image, nodeprep=False, user_data=CASES[name][0](text, image, folder), start=False)
    if "nodeprep.pyz" in text:
        node.write("/srv/nodeprep.pyz", served or artefacts.built("pyz").read_bytes())
        node.write("/etc/systemd/system/rig-web.service", WEB_SERVER)
        node.run("systemctl enable rig-web")
    else:
        artefacts.install_rpm(node)
        node.run("nodeprep install --hook-bootstrap")
    node.boot(wait=wait)
    return node


def test_every_example_has_a_case():
    assert sorted(path.name for path in EXAMPLES.iterdir()) == sorted(CASES)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        pytest.param(name, image, marks=[pytest.mark.soak] if (name, image) in SOAK_ONLY else [])
        for name in CASES
        for image in CASES[name][1]
    ],
)
def test_it_boots_a_node_that_joins_and_survives_a_reboot(boot, tmp_path, name, image):
    node = boot_example(boot, name, image, tmp_path)
    assert node.cloud_init_errors() == []
    labels = node.kubelet().labels
    assert labels.pop("team") == "payments"
    assert list(labels.values()) == ([] if name == "runcmd.yaml" else ["payments"])
    assert len(node.starts()) == 1
    node.run("nodeprep plan --check")

    node.reboot()
    assert node.kubelet().labels == {**labels, "team": "payments"}
    assert node.out("cat /proc/sys/net/core/somaxconn") == "8192"


def test_a_download_with_another_checksum_is_not_run_and_the_node_stays_out(boot, tmp_path):
    served = b"open('/root/ran', 'w')\n"
    node = boot_example(boot, "stock-image.mime", "final", tmp_path, served)
    assert "FAILED" in node.read("/var/log/cloud-init-output.log")
    assert not node.exists("/root/ran")
    node.reboot()
    assert node.starts() == []
