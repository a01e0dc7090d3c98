"""Units and restarts, under real systemd."""

import json

import pytest

from rigs.container import script, wait_for
from rigs.soak import sample
from rigs.tree import document

INSTALL = "[Install]\nWantedBy=multi-user.target\n"


def service(name, unit="", install=INSTALL):
    """Logs what it loaded at each start, before the start counts as done."""
    log = f"/bin/sh -c 'echo $VALUE $(cat /etc/{name}.conf 2>/dev/null) >>/var/log/{name}.starts'"
    return (
        f"[Unit]\n{unit}\n[Service]\nExecStartPre={log}\nExecStart=/bin/sleep infinity\n{install}"
    )


def app(value="a", setting="1", name="app", **more):
    drop_in = {"name": "value", "content": f"[Service]\nEnvironment=VALUE={value}\n"}
    unit = {"name": name, "content": service(name), "dropIns": [drop_in]}
    return {
        "files": [{"path": f"/etc/{name}.conf", "content": setting, "restart": [name]}],
        "units": [{**unit, "enabled": True, "state": "started", **more}],
    }


def run(node, command, spec, status=0):
    done = node.run(f"nodeprep {command} --json -c -", input=document(spec), check=False)
    assert status in (None, done.returncode), done.stdout + done.stderr
    return {step["id"]: step for step in json.loads(done.stdout or '{"steps": []}')["steps"]}


def converge(node, spec):
    """Applies as planned, and a replay then has nothing to do."""
    planned, applied = run(node, "plan", spec), run(node, "apply", spec)
    assert statuses(planned) == statuses(applied)
    assert set(statuses(run(node, "apply", spec)).values()) <= {"unchanged"}
    return applied


def statuses(steps):
    return {name: step["status"] for name, step in steps.items()}


def starts(node, name="app"):
    return node.run(f"cat /var/log/{name}.starts", check=False).stdout.splitlines()


def state(node, name="app"):
    return node.out(f"systemctl is-enabled {name}; systemctl is-active {name}", check=False).split()


@pytest.fixture
def node(boot):
    return boot("plain")


def test_a_unit_goes_through_its_whole_life(node):
    untouched = node.snapshot()
    converge(node, app())
    assert (starts(node), state(node)) == (["a 1"], ["enabled", "active"])
    converge(node, app("b", "2"))
    assert starts(node) == ["a 1", "b 2"]
    node.run("systemctl disable app; systemctl stop app; echo 9 >/etc/app.conf")
    converge(node, app("b", "2"))
    assert (starts(node)[2:], state(node)) == (["b 2"], ["enabled", "active"])
    node.reboot()
    before = node.snapshot()
    node.run("nodeprep plan --check && nodeprep apply")
    assert before.changes(node.snapshot()) == []
    converge(node, app("c", "2", state="stopped"))
    assert (len(starts(node)), state(node)) == (4, ["enabled", "inactive"])
    converge(node, app(enabled=False))
    assert (starts(node)[4:], state(node)) == (["a 1"], ["disabled", "active"])
    converge(node, {})
    assert not node.active("app")
    assert untouched.differences(node.snapshot()) == []


def test_a_stock_unit_goes_back_to_how_it_was(node):
    node.write("/usr/lib/systemd/system/app.service", service("app"))
    node.run("systemctl enable app && systemctl start app")
    converge(
        node, {"units": [{"name": "app", "enabled": False, "state": "stopped", "masked": True}]}
    )
    assert state(node) == ["masked", "inactive"]
    failed = run(node, "apply", {"units": [{"name": "missing", "enabled": True}]}, status=1)
    assert "missing.service does not exist" in failed["unit:missing.service"]["detail"]
    assert state(node) == ["enabled", "active"]
    converge(node, {"units": [{"name": "app", "content": service("app", "Description=own")}]})
    converge(node, {})
    assert (len(starts(node)), state(node)) == (4, ["enabled", "active"])
    run(node, "apply", {"units": [{"name": "app", "state": "stopped"}]})
    node.run("rm /var/log/app.starts; mkdir /var/log/app.starts")  # it can't start any more
    assert "failed for app.service" in run(node, "apply", {})["unit:app.service"]["detail"]


def test_an_init_script_counts_as_a_unit(node):
    header = ["BEGIN INIT INFO", "Provides: old", "Default-Start: 2 3 4 5", "Default-Stop: 0 6"]
    lines = [f"### {header[0]}", *(f"# {line}" for line in header[1:]), "### END INIT INFO"]
    node.write("/etc/init.d/old", "\n".join(["#!/bin/sh", *lines, ""]))
    node.run("systemctl daemon-reload")
    converge(node, {"units": [{"name": "old", "enabled": True, "state": "started"}]})
    assert state(node, "old") == ["enabled", "active"]


def test_each_service_restarts_once_however_many_changes_reach_it(node):
    def spec(value):
        paths = ["/etc/top.conf", "/etc/base.conf", "/etc/both.conf"]
        needs = "base.service pull.service"
        pull = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo >>/var/log/pull.starts'"
        restart = ["top", "base", "idle", "missing"]
        return {
            "files": [{"path": path, "content": value, "restart": restart} for path in paths],
            "units": [
                {
                    "name": "top",
                    "content": service("top", f"Requires={needs}\nAfter={needs}"),
                    "state": "started",
                },
                {"name": "base", "content": service("base"), "state": "started"},
                {"name": "pull", "content": pull},
                {"name": "idle", "content": service("idle")},
            ],
        }

    converge(node, spec("1"))
    steps = converge(node, spec("2"))
    assert [starts(node, name) for name in ("top", "base", "idle")] == [["1", "2"], ["1", "2"], []]
    assert len(starts(node, "pull")) == 2
    assert "missing.service is not restarted" in steps["restart:services"]["detail"]


def test_a_run_ends_only_when_the_units_that_a_restart_takes_along_are_up(node):
    slow = service("slow", "Requires=app.service\nAfter=app.service", "ExecStartPost=/bin/sleep 1")
    node.write("/etc/systemd/system/slow.service", slow)
    run(node, "apply", app())
    node.run("systemctl start slow")
    after = node.out("nodeprep apply -c -; systemctl is-active slow", input=document(app("b")))
    assert (after.split()[-1], len(starts(node, "slow"))) == ("active", 2)


def test_units_of_other_shapes_settle_too(node):
    def spec(word, target):
        job = f"[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo {word} >>/var/log/job.starts'"
        kept = f"[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true\n{INSTALL}"
        never = service("never", "ConditionPathExists=/nowhere")
        timer = f"[Timer]\nOnActiveSec=1d\n[Install]\nWantedBy={target}"
        return {
            "units": [
                {"name": "job", "content": job, "state": "started", "enabled": True},
                {"name": "job.timer", "content": timer, "state": "started", "enabled": True},
                {"name": "kept", "content": kept, "state": "started", "enabled": True},
                {"name": "never", "content": never, "state": "started"},
                {"name": "many@.service", "content": service("many")},
                {"name": "many@one", "state": "started", "enabled": True},
            ]
        }

    steps = converge(node, spec("one", "multi-user.target"))
    assert "no [Install] section" in steps["unit:job.service"]["detail"]
    node.run("systemctl stop kept")
    converge(node, spec("two", "timers.target"))
    assert node.active("kept")
    assert starts(node, "job") == ["one", "two"]
    assert node.out("cd /etc/systemd/system; ls */job.timer") == "timers.target.wants/job.timer"
    converge(node, {})
    assert not node.active("many@one") and not node.active("job.timer")


def test_a_restart_that_failed_is_still_owed_once_the_cause_is_gone(node):
    def spec(value):
        unit = service("app").replace(
            "ExecStart=", "ExecStartPre=/bin/grep -q ok /etc/app.conf\nExecStart="
        )
        file = {"path": "/etc/app.conf", "content": value, "restart": ["app"]}
        return {"files": [file], "units": [{"name": "app", "content": unit}]}

    run(node, "apply", spec("ok"))
    node.run("systemctl start app")
    assert "app.service" in run(node, "apply", spec("bad"), status=1)["restart:services"]["detail"]
    node.run("for try in 1 2 3 4 5 6; do ! systemctl start app; done")  # up to the start limit
    converge(node, spec("ok again"))
    assert (starts(node)[-1], node.active("app")) == ("ok again", True)


def test_a_killed_run_still_ends_with_the_service_on_the_new_settings(node):
    run(node, "apply", app())
    with node.mutations() as seen:
        run(node, "apply", app("b", "b"))
    for number in sample(range(1, len(seen) + 1), 5):
        with node.mutations(kill_at=number, moment="after"):
            run(node, "apply", app(number, number), status=None)
        assert node.killed
        run(node, "apply", app(number, number))
        assert (starts(node)[-1], node.active("app")) == (f"{number} {number}", True)


@pytest.mark.parametrize("after", ["cloud-final.service", "multi-user.target", "helper.service"])
def test_a_start_from_user_data_never_waits_for_cloud_init_itself(boot, after):
    spec = app(content=service("app", f"Wants=helper.service\nAfter={after}", install=""))
    spec["units"] += [
        {"name": "helper", "content": service("helper", "After=cloud-final.service")},
        {"name": "free", "content": service("free"), "state": "started"},
        {"name": "cloud-final", "dropIns": [{"name": "a", "content": "[Unit]\nDescription=a"}]},
    ]
    # This makes multi-user.target wait for cloud-final, as on Amazon Linux.
    waits = {"/etc/systemd/system/multi-user.target.d/a.conf": "[Unit]\nAfter=cloud-final.service"}
    node = boot(
        "plain",
        files={"/root/node.yaml": document(spec), **waits},
        user_data=script(
            "nodeprep apply -c /root/node.yaml >/root/report; systemctl is-active free"
        ),
    )
    assert node.cloud_init_errors() == []
    assert "app.service is queued" in node.read("/root/report")
    assert "nodeprep itself runs in it" in node.read("/root/report")
    assert starts(node) == ["a 1"]


def test_a_start_from_any_other_unit_never_waits_for_that_unit(node):
    node.write("/root/node.yaml", document(app(content=service("app", "After=caller.service"))))
    caller = "[Service]\nType=oneshot\nExecStart=/usr/bin/nodeprep apply -c /root/node.yaml"
    node.write("/etc/systemd/system/caller.service", caller)
    node.run("systemctl start caller")
    wait_for(lambda: node.active("app"), "the queued start")
    assert starts(node) == ["a 1"]
