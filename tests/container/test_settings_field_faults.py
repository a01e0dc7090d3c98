"""What goes wrong in the field with proxies, registries, metadata and hardened images."""

import json

import pytest
import tomli

from rigs import authority
from rigs.container import CLUSTER, mime, node_config, script
from rigs.tree import document

CRI, IMAGES = "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images"
INSTALL = "nodeprep install --hook-bootstrap"
PROXY = {"http": "http://127.0.0.1:3128", "noProxy": ["10.0.0.0/16"]}
DOWNLOADS = "max_concurrent_downloads = 7\n"
MIRROR = [{"host": "docker.io", "mirrors": ["https://mirror.corp.test"]}]


def test_nodeadm_s_first_call_has_the_proxy_and_a_private_endpoint_does_not(boot):
    user_data = mime(node_config(), document({"proxy": PROXY}))
    node = boot("nodeadm", prepare=INSTALL, user_data=user_data, start=False)
    # What nodeadm-config starts with, before any user-data has run.
    record = "[Service]\nExecStartPre=/bin/sh -c 'env >>/run/config.env'\n"
    node.write("/etc/systemd/system/nodeadm-config.service.d/record.conf", record)
    node.boot()
    first = dict(line.split("=", 1) for line in node.read("/run/config.env").splitlines()[::-1])
    for variables in (first, node.kubelet().environment, node.starts("containerd")[-1].environment):
        assert variables["https_proxy"] == variables["HTTPS_PROXY"] == PROXY["http"]
        assert variables["no_proxy"] == variables["NO_PROXY"]
        wanted = {"api.cluster.test", "169.254.169.254", "127.0.0.1", "localhost", "10.100.0.0/16"}
        assert wanted <= set(variables["no_proxy"].split(","))

    # The proxy may be gone by the time that it leaves the user-data.
    node.new_instance(node_config())
    assert "https_proxy" not in node.read("/run/config.env")
    assert "https_proxy" not in node.kubelet().environment


def test_bootstrap_sh_s_own_aws_calls_have_the_proxy_and_the_trust(boot):
    spec = {"proxy": PROXY, "certificates": [{"name": "corp", "pem": authority.pem()}]}
    node = boot("final", prepare=INSTALL, files={"/etc/nodeprep/config.d/a.yaml": document(spec)})
    node.run(f"/etc/eks/bootstrap.sh {CLUSTER}")
    assert {"describe-cluster", "get-login-password"} <= set(node.aws.operations())
    for _, variables in node.aws.calls:
        assert variables["https_proxy"] == PROXY["http"]
        assert variables["AWS_CA_BUNDLE"] == "/etc/ssl/certs/ca-certificates.crt"


def test_config_path_is_one_directory_and_a_mismatched_fragment_is_reported(boot):
    cluster = node_config(containerd={"config": f'[plugins."{IMAGES}"]\n{DOWNLOADS}'})
    node = boot("final")
    said = node.out(
        "nodeprep apply -c -", input=f"{cluster}---\n{document({'registries': MIRROR})}"
    )
    assert "uses version 3 plugin names" in said
    cri = tomli.loads(node.out("containerd config dump"))["plugins"][CRI]
    assert cri["registry"]["config_path"] == "/etc/containerd/certs.d"
    assert cri["max_concurrent_downloads"] == 7 and "eks/pause" in cri["sandbox_image"]


def test_on_containerd_2_config_path_has_the_names_of_the_version_in_use(boot):
    """The rig has no containerd 2, so this reads what nodeadm would be given."""
    node = boot("nodeadm", user_data=node_config())
    node.write("/etc/eks/containerd-version.txt", "2.1.4")
    version_2 = node_config(containerd={"config": f'[plugins."{CRI}"]\n{DOWNLOADS}'})
    for more, used, unused in (("", IMAGES, CRI), (f"---\n{version_2}", CRI, IMAGES)):
        given = document({"registries": MIRROR}) + more
        node.run("nodeprep apply -c - --name test", input=given, check=False)
        supplied = json.loads(node.read("/etc/eks/nodeadm.d/zz-nodeprep.yaml"))
        plugins = tomli.loads(supplied["spec"]["containerd"]["config"])["plugins"]
        assert plugins[used]["registry"] == {"config_path": "/etc/containerd/certs.d"}
        assert unused not in plugins


def test_labels_follow_the_instance_s_metadata(boot):
    labels = {"example.com/type": {"metadata": "instance-type"}, "owner": {"tag": "Owner"}}
    user_data = mime(node_config(), document({"labels": labels}))
    node = boot("nodeadm", prepare=INSTALL, user_data=user_data)
    assert not node.active("kubelet")
    for tag, problem in ((None, "allow tags in metadata"), ("a,b=c", "up to 63 letters")):
        node.imds.tags = {"Owner": tag} if tag else {}
        assert problem in node.run("nodeprep apply", check=False).stderr
    for owner in ("first", "second"):
        node.imds.tags["Owner"] = owner
        node.run("nodeprep apply")
        assert node.kubelet().labels["owner"] == owner
    node.shutdown()
    node.imds.values["instance-type"] = "m5.xlarge"
    node.boot()
    assert node.kubelet().labels["example.com/type"] == "m5.xlarge"


@pytest.mark.parametrize("image", ["final", "nodeadm"])
def test_noexec_mounts_and_a_strict_umask(boot, image):
    tool = "#!/usr/bin/env python3\nimport sys\nopen(sys.argv[1], 'w')\n"
    commands = {
        "inline": "touch /srv/inline",
        "shebang": "#!/usr/bin/python3\nopen('/srv/shebang', 'w')",
        "text": "/var/opt/tool /srv/text",
        "words": ["/tmp/tool", "/srv/words"],
    }
    spec = {
        "files": [
            {"path": f"{at}/tool", "content": tool, "mode": "0755"} for at in ("/var/opt", "/tmp")
        ],
        "commands": [
            {"name": n, "run": run, "creates": f"/srv/{n}"} for n, run in commands.items()
        ],
        "proxy": PROXY,
        "registries": MIRROR,
        "certificates": [{"name": "corp", "pem": authority.pem()}],
    }
    harden = (
        "for at in /var /tmp; do mount --rbind $$at $$at; mount -o remount,bind,noexec $$at; done"
    )
    files = {
        "/etc/systemd/system/harden.service": (
            "[Unit]\nDefaultDependencies=no\nBefore=local-fs.target\n"
            f"[Service]\nType=oneshot\nExecStart=/bin/sh -ec '{harden}'\n"
            "[Install]\nWantedBy=local-fs.target\n"
        ),
        "/etc/systemd/system/nodeprep-.service.d/umask.conf": "[Service]\nUMask=077\n",
    }
    user_data = mime(node_config(), document(spec), script("touch /srv/user-script"))
    node = boot(
        image, prepare=f"{INSTALL}; systemctl enable harden", files=files, user_data=user_data
    )
    assert node.run("/var/opt/tool /srv/direct", check=False).returncode == 126
    assert node.out("ls /srv").split() == sorted(commands)
    node.kubelet()
    for path, mode in {
        "/etc/containerd/certs.d/docker.io": "755",
        "/etc/containerd/certs.d/docker.io/hosts.toml": "644",
        "/etc/profile.d/nodeprep-proxy.sh": "644",
        "/etc/nodeprep/proxy.env": "600",
        "/etc/ssl/certs/ca-certificates.crt": "644",
        "/srv/inline": "644",
    }.items():
        assert node.out(["stat", "-c", "%a", path]) == mode, path
