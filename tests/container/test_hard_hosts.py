"""Reboots, hardened mounts, bad disks, the journal and killed runs, on a running system."""

import json

import pytest

from rigs.container import wait_for
from rigs.tree import document

LOCK = "/run/xtables.lock"
# Stands in for a machine without systemd-python.
NO_MODULE = "import sys; sys.modules['systemd'] = None; sys.path.insert(0, '/opt/nodeprep/agent')"
BARE = f'python3 -c "{NO_MODULE}; from nodeprep.cli.main import run; run()"'


def apply(node, spec, status=0, before="", program="nodeprep"):
    done = node.run(f"{before}{program} apply -c -", input=document(spec), check=False)
    assert status in (None, done.returncode), done.stdout + done.stderr
    return done


def file(path, content="x", **more):
    return {"files": [{"path": path, "content": content, **more}]}


@pytest.fixture
def node(boot):
    return boot("plain")


def test_a_lock_file_is_a_regular_file_on_every_boot(node):
    node.run(f"rm -f {LOCK}; mkdir {LOCK}")
    spec = {"lockFiles": [LOCK, "/run/app/deep/app.lock"]}
    apply(node, spec)
    describe = f"stat -c '%F %a' {' '.join(spec['lockFiles'])}"
    assert node.out(describe).splitlines() == ["regular empty file 600"] * 2
    node.reboot()
    assert node.out(describe).splitlines() == ["regular empty file 600"] * 2
    inode = node.out(f"echo held >{LOCK}; stat -c %i {LOCK}")
    assert "2 unchanged" in node.out(f"flock {LOCK} nodeprep apply")
    assert node.out(f"stat -c %i {LOCK}; cat {LOCK}").split() == [inode, "held"]


def test_a_strict_umask_and_noexec_mounts_change_nothing(node):
    node.run("for d in /tmp /var; do mount --bind $d $d; mount -o remount,bind,noexec $d; done")
    assert node.run("cp /bin/true /var/true && /var/true", check=False).returncode == 126
    unit = {
        "name": "app",
        "content": "[Service]\nExecStart=/bin/sleep infinity",
        "state": "started",
    }
    spec = {**file("/srv/app/a", owner="nobody", group="nogroup"), "units": [unit]}
    apply(node, spec, before="umask 077; ")
    modes = node.out("stat -c '%a %U' /srv/app /srv/app/a /etc/systemd/system/app.service")
    assert modes.splitlines() == ["755 root", "644 nobody", "644 root"]
    assert node.active("app")


def entries(node, *matches):
    return [json.loads(line) for line in node.journal("-o", "json", *matches).splitlines()]


@pytest.mark.parametrize("program", ["nodeprep", BARE], ids=["systemd-python", "without"])
def test_journal_entries_have_their_fields(node, program):
    node.run("mkdir /etc/b")
    forging = "echo; echo NODEPREP_STATUS=forged hunter2; exit 1"
    spec = {
        **file("/etc/a", "hunter2", secret=True),
        "commands": [{"name": "bad", "run": forging, "once": "boot"}],
    }
    done = apply(node, spec, status=1, program=program)
    failed = wait_for(lambda: entries(node, "NODEPREP_STATUS=failed"), "the last entry")[0]
    assert (failed["NODEPREP_STEP"], failed["PRIORITY"]) == ("command:bad", "3")
    assert "\nNODEPREP_STATUS=forged [hidden]" in failed["MESSAGE"]
    (written,) = entries(node, "NODEPREP_STEP=file:/etc/a")
    assert (written["NODEPREP_STATUS"], written["SYSLOG_IDENTIFIER"]) == ("changed", "nodeprep")
    assert entries(node, "NODEPREP_STATUS=forged") == []
    assert ("file:/etc/a changed" in done.stderr) == (program == BARE)


def test_messages_are_neither_doubled_in_the_journal_nor_lost_without_one(node):
    node.write("/root/a.yaml", document(file("/etc/a")))
    node.run(f"systemd-run --wait -u bare {BARE} apply -c /root/a.yaml")
    wait_for(lambda: "1 changed" in node.journal("-u", "bare"), "the report")
    wait_for(lambda: entries(node, "NODEPREP_STEP=file:/etc/a"), "the entry")
    assert node.journal().count("file:/etc/a changed") == 1
    node.run("rm /run/systemd/journal/socket")
    assert "file:/etc/b changed" in apply(node, file("/etc/b")).stderr


@pytest.mark.parametrize("directory", ["/srv", "/var/lib/nodeprep", "/var/lib/nodeprep-secrets"])
def test_a_full_or_read_only_disk_loses_nothing(node, directory):
    node.run(
        f"mkdir -p {directory}; mount -t tmpfs -o size=256k none {directory}; echo stock >/srv/a"
    )
    faults = [
        (f"! cat /dev/zero >{directory}/fill", f"rm {directory}/fill", "No space left on device"),
        (f"mount -o remount,ro {directory}", f"mount -o remount,rw {directory}", "Read-only file"),
    ]
    content = "stock\n"
    for cause, cure, message in faults:
        node.run(cause)
        assert message in apply(node, file("/srv/a", message), status=1).stderr
        assert (node.read("/srv/a"), node.out("find /srv /var/lib -name .nodeprep-new")) == (
            content,
            "",
        )
        node.run(cure)
        apply(node, file("/srv/a", message))
        content = message
    node.run(faults[1][0])
    assert "1 unchanged" in node.out("nodeprep apply")
    node.run(faults[1][1])
    apply(node, {})
    assert node.read("/srv/a") == "stock\n"


def test_a_move_across_filesystems_survives_a_kill_at_each_mutation(node):
    spec = {"moves": [{"from": "/opt/a", "to": "/srv/new/a"}]}
    node.run("mount -t tmpfs none /srv; echo data >/opt/a; chown nobody /opt/a; chmod 4750 /opt/a")
    look = "find /opt/a /srv -type f -printf '%p %m %u ' -exec cat {} + 2>/dev/null; true"
    for number in range(1, 100):
        with node.mutations(kill_at=number, moment="after"):
            apply(node, spec, status=None)
        killed = node.killed
        apply(node, spec)
        assert node.out(look) == "/srv/new/a 4750 nobody data"
        apply(node, {})
        assert node.out(look) == "/opt/a 4750 nobody data"
        if not killed:
            break
    assert number > 5


LEFT_BEHIND = """
import sys
sys.path.insert(0, "/opt/nodeprep/agent")
from nodeprep.host.locks import run_lock
from nodeprep.host.machine import Host

host = Host()
work = "echo $$ >/run/child; kill -9 $PPID"
work += "; until [ -e /run/go ]; do sleep 0.05; done; echo late >/etc/a"
with run_lock(host.files, 0, print):
    host.processes.run(["sh", "-c", work], seconds=600, interruptible=sys.argv[1] == "True")
"""


def test_a_program_that_a_killed_run_left_behind_does_not_race_the_next(node):
    node.write("/root/a.yaml", document(file("/etc/a")))
    node.run("python3 - False", input=LEFT_BEHIND, check=False)
    impatient = node.run("nodeprep apply -c /root/a.yaml --lock-timeout 0.1", check=False)
    assert "is still at work" in impatient.stderr
    with node.spawn("nodeprep apply -c /root/a.yaml") as second:
        assert "which an interrupted run left behind" in second.stdout.readline()
        assert not node.exists("/etc/a")
        node.run("touch /run/go")
        second.communicate()
    assert (second.returncode, node.read("/etc/a")) == (0, "x")

    node.run("rm /run/go; python3 - True", input=LEFT_BEHIND, check=False)
    node.run("nodeprep apply")
    assert node.out("ps -o stat= -p $(cat /run/child)", check=False)[:1] in ("", "Z")


def test_root_refuses_input_that_others_can_write(node):
    for path in ("/root/a.yaml", "/etc/nodeprep/config.d/a.yaml"):
        node.write(path, document(file("/etc/a")), 0o666)
        done = node.run("nodeprep apply -c /root/a.yaml", check=False)
        assert (done.returncode, node.exists("/etc/a")) == (2, False)
        assert f"{path}: can be written by a user other than root" in done.stderr
        node.run(f"chmod 644 {path}")
    done = node.run("setpriv --reuid nobody nodeprep apply", check=False)
    assert (done.returncode, "needs root" in done.stderr) == (2, True)
