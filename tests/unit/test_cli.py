import base64
import gzip
import os
import subprocess
import sys
import textwrap

import pytest

from rigs.cache import REPOSITORY
from rigs.tree import HEADER, NOBODY, Root, document, needs_root, nodeprep

SPEC = {"files": [{"path": "/etc/a", "content": "one\n"}]}


@pytest.fixture
def root(tmp_path):
    return Root(tmp_path)


def python(*words, text=""):
    environ = {**os.environ, "PYTHONPATH": str(REPOSITORY / "agent")}
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, input=text, env=environ, capture_output=True, text=True)


def test_json_has_the_documented_shape(root):
    report = root.apply(SPEC).report
    assert (report["ok"], report["changed"]) == (True, 1)
    assert list(report["steps"][0]) == ["id", "status", "detail", "seconds"]
    refused = root.apply("kind: Other", status=2).report
    assert (refused["ok"], refused["changed"], refused["steps"]) == (False, 0, [])


def test_the_text_report(root):
    root.input.write_text(document(SPEC))
    assert nodeprep("plan", "-c", root.input, "--root", root.path).stdout.splitlines() == [
        "changed   file:/etc/a  write /etc/a",
        "    --- /dev/null",
        "    +++ /etc/a",
        "    @@ -0,0 +1 @@",
        "    +one",
        "plan: 1 changed",
    ]
    assert nodeprep("apply", "--root", root.path).stdout == "nothing to do\n"


def test_a_file_cannot_drive_the_terminal(root):
    root.apply(SPEC)
    root.write("/etc/a", "\x1b[2J\n")
    assert "-\\x1b[2J" in nodeprep("plan", "--root", root.path).stdout


def test_a_plan_leaves_no_trace_and_check_finds_drift(root):
    before = sorted(root.path.rglob("*"))
    root.plan(SPEC, "--check", status=1)
    assert sorted(root.path.rglob("*")) == before
    root.apply(SPEC)
    root.plan(None, "--check", status=0)


def test_an_input_holds_until_it_is_forgotten(root):
    root.apply(SPEC)
    root.input.unlink()
    (root / "/etc/a").unlink()
    assert root.apply().report["changed"] == 1
    assert "did you mean 'test'?" in root.run("forget", None, "tset", status=2).stderr
    assert root.run("forget", None, "test").with_status("changed") == ["file:/etc/a"]
    assert not [path for path in (root / "/var/lib/nodeprep-secrets").rglob("*") if path.is_file()]


def test_an_input_is_forgotten_by_the_relative_path_that_gave_it(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root.input.write_text(document(SPEC))
    root.apply(None, "-c", "input.yaml")
    assert root.run("forget", None, "./input.yaml").report["changed"] == 1


def test_refused_input_leaves_the_saved_one_in_force(root):
    root.apply(SPEC)
    root.refuses({"files": [{"path": "/etc/b", "content": ""}, {"path": "b"}]})
    assert list(root.apply().steps) == ["file:/etc/a"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-c", "/no/such.yaml"], "/no/such.yaml: can't be read"),
        (["-c", ""], "-c"),
        (["--name", "a"], "pass both"),
        (["--root", "/no/such"], "is not a directory"),
        (["--root", ""], "is not a directory"),
        (["--lock-timeout", "nan"], "a number of seconds"),
        (["--force"], "unrecognized arguments"),
    ],
)
def test_bad_usage_exits_2(root, words, message):
    outcome = nodeprep("apply", "--root", root.path, *words)
    assert (outcome.status, message in outcome.stderr) == (2, True)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: textwrap.indent(text, "    ").encode(),
        lambda text: base64.encodebytes(gzip.compress(text.encode())),
    ],
    ids=["windows", "utf-16", "indented", "packed"],
)
def test_a_file_as_people_save_it_gives_the_same_node(root, save):
    text = f"{HEADER}spec:\n  files:\n    - path: /a\n      content: |\n        é\n          b\n"
    root.input.write_bytes(save(text))
    root.apply(None, "-c", root.input)
    assert root.read("/a") == "é\n  b\n"


def test_standard_input_and_a_replay_that_imports_nothing_heavy(root):
    spec = {
        **SPEC,
        "lines": [{"path": "/b", "line": "b"}],
        "directories": [{"path": "/c"}],
        "symlinks": [{"path": "/d", "target": "c"}],
        "units": [{"name": "e", "content": "[Unit]"}],
        "lockFiles": ["/run/f"],
    }
    first = python("-m", "nodeprep", "apply", "--root", root.path, "-c", "-", text=document(spec))
    assert first.stdout.endswith("6 changed\n"), first.stderr
    program = """if True:
        import sys, yaml
        before = set(sys.modules)
        from nodeprep.cli.main import main
        main(sys.argv[1:])
        print(*set(sys.modules) - before)"""
    replay = python("-c", program, "apply", "--root", root.path).stdout
    assert "6 unchanged" in replay
    heavy = {"requests", "tenacity", "ssl", "email", "logging", "tempfile", "difflib", "ctypes"}
    assert not heavy & set(replay.split())


@needs_root
def test_a_tree_needs_no_privileges(root):
    spec = {"files": [{"path": "/etc/a", "content": "", "owner": "root", "mode": "0400"}]}
    root.plan(spec)  # imports what the user may not be able to read
    Root(root.path.parent / "other").apply(spec)
    subprocess.run(["chown", "-R", str(NOBODY), root.path.parent], check=True)
    child = os.fork()
    if child == 0:
        try:
            os.chroot(root.path.parent)
            os.chdir("/")
            os.setuid(NOBODY)
            words = ["apply", "-c", "/input.yaml", "--root", "/root"]
            first, replay = nodeprep(*words).stdout, nodeprep(*words).stdout
            os._exit(not ("that needs root" in first and replay.endswith("1 unchanged\n")))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert root.mode("/etc/a") == 0o400
