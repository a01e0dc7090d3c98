"""Real containerd pulls from a real registry: by a private CA, a mirror and a proxy."""

import hashlib
import json

import pytest
import tomli

from rigs import authority, registry
from rigs.container import node_config
from rigs.registry import HIDDEN, MIRROR, OPEN, PASSWORD, PROXY, USER, pull
from rigs.tree import document

UPSTREAM = "upstream.corp.test"  # resolves nowhere
LOGIN = {"username": USER, "password": PASSWORD}


class Puller:
    def __init__(self, boot, image):
        user_data = node_config() if image == "nodeadm" else None
        options = {"files": registry.FILES, "binds_ro": [registry.squid_bind()]}
        self.node = boot(image, user_data=user_data, cloud_init=bool(user_data), **options)
        self.said = ""
        if image == "final":
            self.node.run("nodeprep apply -c - --name cluster", input=node_config())
        self.node.run("systemctl start containerd")
        registry.start(self.node)

    def apply(self, **spec):
        """Gives the number of times that containerd was restarted."""
        before = len(self.node.starts("containerd"))
        done = self.node.run("nodeprep apply --json -c - --name test", input=document(spec))
        self.said += done.stdout + done.stderr
        self.changed = json.loads(done.stdout)["changed"]
        return len(self.node.starts("containerd")) - before


@pytest.mark.parametrize("image", ["final", "nodeadm", "plain"])
def test_each_pull_works_with_nodeprep_and_fails_without(boot, image):
    puller = Puller(boot, image)
    node, apply = puller.node, puller.apply
    assert "unknown authority" in pull(node, OPEN)
    assert "dial tcp" in pull(node, UPSTREAM)

    mirror = {"url": f"https://{MIRROR}", "ca": authority.pem()}
    assert apply(registries=[{"host": UPSTREAM, "mirrors": [mirror]}]) <= 1
    assert pull(node, UPSTREAM)
    assert apply(registries=[{"host": UPSTREAM, "mirrors": [{**mirror, **LOGIN}]}]) == 0
    assert pull(node, UPSTREAM) == ""
    assert "unknown authority" in pull(node, OPEN)
    assert apply(registries=[{"host": MIRROR, "ca": authority.pem(), **LOGIN}]) == 0
    assert pull(node, MIRROR) == ""
    assert "dial tcp" in pull(node, UPSTREAM)
    loaded = tomli.loads(node.starts("containerd")[-1].files["/etc/containerd/config.toml"])
    cri = loaded["plugins"]["io.containerd.grpc.v1.cri"]
    assert cri["registry"]["config_path"] == "/etc/containerd/certs.d"

    trust = {"certificates": [{"name": "corp", "pem": authority.pem()}]}
    assert apply(**trust) == 1
    assert pull(node, OPEN) == ""
    assert apply(**trust) == 0 and puller.changed == 0

    assert "dial tcp" in pull(node, HIDDEN)
    assert apply(**trust, proxy={"http": PROXY, **LOGIN, "password": "wrong"}) == 1
    assert "Proxy Authentication Required" in pull(node, HIDDEN)
    earlier = len(node.starts())
    assert apply(**trust, proxy={"http": PROXY, **LOGIN}) == 1
    restarted = [start.environment["https_proxy"] for start in node.starts()[earlier:]]
    assert restarted == ([] if image == "plain" else ["http://node:p%25ss%40w%24rd@127.0.0.1:3128"])
    assert pull(node, HIDDEN) == ""

    as_nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups"
    public = node.out(
        f"{as_nobody} systemctl show containerd kubelet; {as_nobody} bash -lc env;"
        f" {as_nobody} grep -rsh 'ss%40w' /etc /run /var/lib/nodeprep* /var/log",
        check=False,
    )
    assert f"https_proxy={PROXY}" in public
    for text in (public, puller.said, node.journal(), node.console()):
        assert PASSWORD not in text and "ss%40w" not in text

    assert apply() == 1
    assert "unknown authority" in pull(node, OPEN)
    assert "dial tcp" in pull(node, HIDDEN)


def test_downloads_and_login_shells_use_the_new_proxy_and_trust(boot):
    puller = Puller(boot, "plain")
    node, url = puller.node, f"https://{HIDDEN}/v2/"
    checksum = hashlib.sha256(b"{}").hexdigest()
    partner = authority.pem("partner").encode()
    blob = registry.upload(node, partner, "config.v1+json")["digest"]
    puller.apply(
        files=[{"path": "/srv/fetched", "url": url, "sha256": checksum}],
        certificates=[
            {"name": "partner", "url": f"{url}app/blobs/{blob}", "sha256": blob[7:]},
            {"name": "corp", "pem": authority.pem()},
        ],
        proxy={"http": PROXY, **LOGIN},
    )
    assert node.read("/srv/fetched") == "{}"
    assert partner in node.read_bytes("/etc/ssl/certs/ca-certificates.crt")
    assert len(node.starts("containerd")) == 2
    assert node.out(["bash", "-lc", f"curl -fsS {url}"]) == "{}"
