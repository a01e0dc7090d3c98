import os

import pytest

from nodeprep.config.errors import StepError
from nodeprep.host.locks import run_lock
from nodeprep.host.machine import Host
from rigs.tree import Root


@pytest.fixture
def host(tmp_path):
    return Host(str(Root(tmp_path).path))


def test_a_failure_shows_the_output_and_not_the_arguments(host):
    with pytest.raises(StepError) as caught:
        host.processes.run(["sh", "-c", "echo out; echo err >&2; exit 3", "hunter2"])
    assert str(caught.value) == "`sh -c` failed with status 3:\nout\nerr"


def test_a_missing_program_is_named(host):
    with pytest.raises(StepError, match="can't run no-such-program"):
        host.processes.query(["no-such-program"])


def test_a_program_that_hangs_is_stopped(host):
    with pytest.raises(StepError, match="was stopped after"):
        host.processes.run(["sleep", "1000"], seconds=0.05)


def test_a_daemon_holds_neither_the_run_nor_its_lock(host):
    with run_lock(host.files, 0, pytest.fail):
        daemon = int(host.processes.run(["sh", "-c", "sleep 1000 & echo $!"]).stdout)
    try:
        with run_lock(host.files, 0, pytest.fail):
            os.kill(daemon, 0)
    finally:
        os.kill(daemon, 9)


def test_a_second_run_waits_for_a_limited_time(tmp_path):
    root = Root(tmp_path)
    spec = {"files": [{"path": "/a", "content": ""}]}
    with run_lock(Host(str(root.path)).files, 0, pytest.fail):
        message = root.apply(spec, "--lock-timeout", "0.05", status=1).stderr
        assert root.plan(spec).report["changed"] == 1
    assert "waiting for another nodeprep run" in message
    assert "still holds /run/nodeprep/lock after 0.05 seconds" in message
    assert root.apply(spec).report["changed"] == 1


def test_runs_at_once_lose_none_of_each_others_input(tmp_path):
    root = Root(tmp_path)
    children = []
    for number in range(6):
        children.append(os.fork())
        if children[-1] == 0:
            try:
                root.input = tmp_path / f"{number}.yaml"
                root.apply({"lines": [{"path": "/a", "line": number}]}, "--name", number)
                os._exit(0)
            finally:
                os._exit(1)
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 6
    assert sorted(root.read("/a").split()) == list("012345")
    assert len(root.apply().with_status("unchanged")) == 6
