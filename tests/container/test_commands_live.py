"""Commands on a running system: guards, limits, output and hardened mounts."""

import json

import pytest

from rigs.container import wait_for
from rigs.tree import document

APPLY = "nodeprep apply --json -c - --name test"


@pytest.fixture(scope="module")
def node(boot_shared):
    return boot_shared("plain")


def apply(node, *commands, status=0, verb="apply", **spec):
    """The report's entry for each command, by name."""
    text = document({"commands": commands, **spec})
    done = node.run(APPLY.replace("apply", verb), input=text, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return {step["id"].partition(":")[2]: step for step in json.loads(done.stdout)["steps"]}


def ran(steps):
    return [name for name, step in steps.items() if step["status"] == "changed"]


def test_each_guard_over_replay_change_reboot_and_new_instance(boot):
    node = boot("plain", cloud_init=True)
    commands = [
        {"name": "creates", "run": "touch /srv/made", "creates": "/srv/made"},
        {"name": "unless", "run": "touch /run/made", "unless": "test -e /run/made"},
        *({"name": once, "run": "true", "once": once} for once in ("instance", "boot", "change")),
    ]
    assert ran(apply(node, *commands)) == [command["name"] for command in commands]
    before = node.snapshot()
    assert ran(apply(node, *commands)) == []
    assert before.changes(node.snapshot()) == []
    commands = [{**command, "environment": {"NEW": "1"}} for command in commands]
    assert ran(apply(node, *commands)) == ["change"]
    node.reboot()
    assert ran(apply(node, *commands)) == ["unless", "boot"]
    node.new_instance()
    assert ran(apply(node, *commands)) == ["unless", "instance", "boot", "change"]
    assert "stays" in apply(node)["creates"]["detail"] and node.exists("/srv/made")


def test_a_plan_runs_nothing_and_sees_a_watched_file_change(node):
    guarded = {"name": "guarded", "run": "touch /srv/no", "unless": "touch /srv/no"}
    assert apply(node, guarded, verb="plan")["guarded"]["status"] == "unknown"
    assert not node.exists("/srv/no")
    watcher = {"name": "watcher", "run": "true", "once": "change", "watch": ["/etc/watched"]}
    for content, runs in (("1", True), ("1", False), ("2", True)):
        for verb in ("plan", "apply"):
            files = [{"path": "/etc/watched", "content": content}]
            assert ("watcher" in ran(apply(node, watcher, files=files, verb=verb))) == runs


def test_phases_order_commands_whatever_the_input_s_order(node):
    commands = [
        {"name": phase, "run": f"echo {phase} >>/srv/order", "once": "boot", "phase": phase}
        for phase in ("afterJoin", "beforeJoin", "beforeStorage")
    ]
    assert apply(node, *commands)["afterJoin"]["status"] == "skipped"
    node.run("systemd-run -u kubelet sleep infinity")
    apply(node, *commands)
    assert node.read("/srv/order").split() == ["beforeStorage", "beforeJoin", "afterJoin"]


def test_a_failing_line_stops_the_script_and_what_it_made_is_not_trusted(node):
    run = "touch /srv/half\ntest -e /srv/fixed | cat\ntouch /srv/whole"
    command = {"name": "half", "run": run, "creates": "/srv/half"}
    for _ in range(2):
        assert "failed with status 1" in apply(node, command, status=1)["half"]["detail"]
    assert not node.exists("/srv/whole")
    node.run("touch /srv/fixed")
    assert ran(apply(node, command)) == ["half"] and node.exists("/srv/whole")


def test_a_command_that_does_not_make_its_path_fails(node):
    command = {"name": "idle", "run": "true", "creates": "/srv/never"}
    assert "did not create /srv/never" in apply(node, command, status=1)["idle"]["detail"]


def test_retries(node):
    run = "echo >>/srv/tries; [ $(wc -l </srv/tries) = 5 ]"
    command = {"name": "flaky", "run": run, "once": "boot", "retries": 2, "retryDelaySeconds": 0}
    apply(node, command, status=1)
    assert node.read("/srv/tries") == "\n" * 3
    assert "try 1 failed" in apply(node, command)["flaky"]["detail"]


def test_the_time_limit_ends_all_that_the_command_started(node):
    run = "(trap '' TERM; exec sleep 7001) & sleep 7002"
    command = {"name": "slow", "run": run, "once": "boot", "timeoutSeconds": 1}
    assert "stopped after 1 sec" in apply(node, command, status=1)["slow"]["detail"]
    wait_for(lambda: node.run(["pgrep", "-f", "sleep 700[12]"], check=False).returncode == 1)


def test_output_goes_to_the_journal_without_secrets(node):
    command = {
        "name": "talker",
        "run": 'echo one; echo "two $TOKEN" >&2; printf "$PWD $(umask)"; exit 3',
        "once": "boot",
        "secretEnvironment": {"TOKEN": "hunter2"},
    }
    assert "two [hidden]" in apply(node, command, status=1)["talker"]["detail"]
    logged = node.journal("-o", "cat", "NODEPREP_STEP=command:talker")
    assert logged.splitlines()[:3] == ["one", "two [hidden]", "/ 0022"]
    assert "hunter2" not in node.journal()


def test_an_interrupted_once_only_command_runs_again_and_alone(node):
    run = "echo >>/srv/began; [ -e /srv/go ] || { kill -9 $PPID; exec sleep 7003; }"
    command = {"name": "cut", "run": run, "once": "instance"}
    assert node.run(APPLY, input=document({"commands": [command]}), check=False).returncode
    node.run("touch /srv/go")
    assert ran(apply(node, command)) == ["cut"]
    assert node.run(["pgrep", "-f", "sleep 700[3]"], check=False).returncode == 1
    assert ran(apply(node, command)) == [] and node.read("/srv/began") == "\n\n"


def test_text_stays_text(node):
    words = ["-n", "a b", "$(touch /srv/no)", "'\"", "%s\n%h", "*", ""]
    show = (
        'import json, os, sys; json.dump([os.environ["TEXT"], *sys.argv[1:]], open("/srv/w", "w"))'
    )
    run = ["python3", "-c", show, *words]
    apply(node, {"name": "w", "run": run, "once": "boot", "environment": {"TEXT": "".join(words)}})
    assert json.loads(node.read("/srv/w")) == ["".join(words), *words]
    for run in ("--version", ["--version"], ["-c", "true"]):
        dash = {"name": "dash", "run": run, "once": "boot"}
        assert "not found" in apply(node, dash, status=1)["dash"]["detail"]
