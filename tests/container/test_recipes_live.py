"""Every example of docs/recipes.md, all on one node."""

import json

import pytest
import tomli

from rigs import full_configuration, recipes
from rigs.container import node_config, wait_for

PREPARE = full_configuration.PREPARE.replace("example-tool example-extra", "lvm2 nfs-utils")
PREPARE += (
    'printf "/%s.ko\\n" br_netfilter nf_conntrack >"/lib/modules/$(uname -r)/modules.builtin"'
)
INSTALLER = '#!/bin/sh\nmkdir /opt/agent/bin && echo "$LICENCE_KEY" >/opt/agent/bin/agent\n'


@pytest.mark.parametrize("image", ["final", "nodeadm"])
def test_all_examples_apply_and_replay(boot, image):
    user_data = node_config() if image == "nodeadm" else None
    node = boot(image, prepare=PREPARE, user_data=user_data)
    node.write("/opt/agent/install.sh", INSTALLER)
    # That setting is the host's, so the container is shown a file in its place.
    node.run("echo 65530 >/run/count; mount --bind /run/count /proc/sys/vm/max_map_count")
    for path, content in recipes.downloads().items():
        node.write(f"/srv/web{path}", content)
    node.run("systemd-run -u rig-web python3 -m http.server -b 127.0.0.1 -d /srv/web 8000")
    wait_for(lambda: node.out("ss -Hltn sport 8000"), "the web server")
    if image == "final":
        node.write("/srv/recipes/cluster.yaml", node_config())
    for number, title in enumerate(recipes.EXAMPLES):
        node.write(f"/srv/recipes/{number}.yaml", recipes.runnable(title, "http://127.0.0.1:8000"))

    report = json.loads(node.out("nodeprep apply --json -c /srv/recipes"))
    assert {step["status"] for step in report["steps"]} == {"changed", "unchanged"}
    before = node.snapshot()
    assert json.loads(node.out("nodeprep apply --json"))["changed"] == 0
    assert before.changes(node.snapshot()) == []

    assert node.out("tool; cat /opt/agent/bin/agent /run/count").split() == [
        "tool",
        "example-key",
        "262144",
    ]
    kubelet = node.kubelet()
    assert kubelet.labels["example.com/zone-id"] == "usw2-az1"
    assert kubelet.labels["example.com/owner"] == "nobody"
    assert kubelet.config["imageGCHighThresholdPercent"] == 70
    assert kubelet.config["cgroupDriver"] == "systemd"
    loaded = tomli.loads(node.starts("containerd")[-1].files["/etc/containerd/config.toml"])
    cri = loaded["plugins"]["io.containerd.grpc.v1.cri"]
    assert cri["max_concurrent_downloads"] == 10 and "pause" in cri["sandbox_image"]
    assert cri["containerd"]["runtimes"]["runc"]["options"]["SystemdCgroup"] is True
    assert cri["registry"]["config_path"] == "/etc/containerd/certs.d"
