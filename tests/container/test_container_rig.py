"""The rig's own instruments. A blind one would let other tests pass for nothing."""

import os
import subprocess
import sys

from rigs.cache import REPOSITORY
from rigs.container import mime, script, wait_for

TWO_FILES = """
apiVersion: nodeprep/v1
kind: NodePrep
spec:
  files: [{path: /etc/one, content: "1"}, {path: /etc/two, content: "2"}]
"""


def test_a_snapshot_sees_every_kind_of_change(boot):
    node = boot(nodeprep=False)
    node.run("echo same >/etc/same; systemctl start containerd")
    before = node.snapshot()
    assert before.changes(node.snapshot()) == []
    node.run(
        "echo same >/etc/new; mv /etc/new /etc/same; rm /etc/issue; chmod 600 /etc/hosts;"
        " ln -s /nowhere /etc/link; systemctl restart containerd"
    )
    after = node.snapshot()
    assert before.written(after) == ["/etc/hosts", "/etc/issue", "/etc/link", "/etc/same"]
    assert before.restarted(after) == ["containerd.service"]
    differing = [line.partition(":")[0] for line in before.differences(after)]
    assert differing == ["/etc/hosts", "/etc/issue", "/etc/link"]


def test_cloud_init_runs_each_part_as_often_as_on_ec2(boot):
    config = "#cloud-config\nbootcmd: [echo boot >>/rig/ran]\nruncmd: [echo runcmd >>/rig/ran]\n"
    node = boot(user_data=mime(config, script("echo script >>/rig/ran")), nodeprep=False)
    node.replay_user_data()
    node.reboot()
    node.new_instance()
    first = ["boot", "script", "runcmd"]
    assert node.read("/rig/ran").split() == [*first, "script", "runcmd", "boot", *first]
    assert node.cloud_init_errors() == []


def test_a_kept_image_has_the_disk_and_not_the_memory(boot):
    node = boot(prepare="rm /etc/issue")
    node.run("touch /etc/kept /run/lost")
    image = node.keep_image()
    copy = boot(image)
    assert [copy.exists(p) for p in ("/etc/kept", "/run/lost", "/etc/issue")] == [
        True,
        False,
        False,
    ]
    assert os.listdir(f"/proc/{copy.machine.pid}/root/sys/class/net") == ["lo"]


def test_nodeprep_is_killed_before_or_after_the_chosen_mutation(boot):
    def attempt(**options):
        node = boot(files={"/input.yaml": TWO_FILES})
        with node.mutations(**options) as seen:
            node.run("nodeprep apply -c /input.yaml", check=False)
        return seen, (node.killed, node.exists("/etc/one"), node.exists("/etc/two"))

    seen, outcome = attempt()
    assert outcome == (False, True, True)
    number = max(n for n, text in enumerate(seen, 1) if text.endswith("/etc/one"))
    assert attempt(kill_at=number, moment="before") == (seen[:number], (True, False, False))
    assert attempt(kill_at=number, moment="after") == (seen[:number], (True, True, False))


def test_a_killed_test_process_leaves_nothing_behind(boot):
    code = (
        "import os; from rigs.container import Node; m = Node(nodeprep=False).machine;"
        "print(m.scratch.path, *m.scratch.cgroups, flush=True); os.kill(os.getpid(), 9)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=REPOSITORY / "tests", stdout=subprocess.PIPE
    )
    paths = done.stdout.split()
    assert len(paths) > 1
    wait_for(lambda: not any(map(os.path.exists, paths)), "the janitor")


def test_the_metadata_client_speaks_ipv6(boot):
    """Here, since a container has an IPv6 loopback even where its host has turned that off."""
    code = (
        "from nodeprep.host.metadata import Metadata; from rigs.imds import Imds\n"
        "with Imds(b'hello').start('::1') as imds:\n"
        "    print(imds.url[:12], Metadata(imds.environ, 180).user_data())"
    )
    shown = boot().out(["python3", "-c", code], env={"PYTHONPATH": "/opt/nodeprep/tests"})
    assert shown == "http://[::1] b'hello'"
