"""The program's own files, on a tree. tests/packaging tries the real bundles."""

import importlib.util
import itertools
import subprocess
import sys

import pytest

from nodeprep.host import mutations, program
from nodeprep.node import layout
from nodeprep.version import VERSION
from rigs.tree import Root, nodeprep

UNIT = "/usr/lib/systemd/system/nodeprep-{}.service"


class Killed(BaseException):
    pass


@pytest.fixture
def release(monkeypatch):
    """Has the running program pass for a small bundle of this version."""

    def become(version):
        bundle = {"nodeprep_bundle.py": f"VERSION = {version}\n".encode(), "data/text": b"text"}
        monkeypatch.setattr(program, "running_build", lambda: str(version))
        monkeypatch.setattr(program, "read_own", lambda _: bundle)
        monkeypatch.setattr(layout, "system_files", lambda: {UNIT.format(version): b"[Unit]\n"})

    return become


def tree(folder):
    root = Root(folder)
    for path in ("/usr/bin", "/usr/lib/systemd/system", "/etc/systemd/system"):
        (root / path).mkdir(parents=True)
    return root


def program_files(root):
    """Bytecode is named only, since it holds its source's time."""
    found = {path: entry for path, entry in root.state().items() if path.startswith("usr/")}
    return {path: path.endswith(".pyc") or entry for path, entry in found.items()}


def killed(root, command, moment):
    left = itertools.count(moment, -1)

    def count(*_):
        if next(left) <= 0:
            raise Killed

    mutations.observers.append(count)
    try:
        nodeprep(command, "--root", root.path)
    except Killed:
        return True
    finally:
        mutations.observers.remove(count)
    return False


def test_first_run_replay_drift_and_removal(tmp_path, release):
    release(1)
    root = tree(tmp_path)
    untouched = program_files(root)
    root.run("install")
    installed, exactly = program_files(root), root.state(identity=True)
    module = root / "/usr/lib/nodeprep/1/nodeprep_bundle.py"
    assert root.run("install").report["changed"] == 0
    assert root.state(identity=True) == exactly

    # Python takes the bytecode as it is.
    cache = importlib.util.cache_from_source(str(module))
    code = f"import sys; sys.path.append({str(module.parent)!r}); import nodeprep_bundle"
    imports = subprocess.run([sys.executable, "-ISBvc", code], capture_output=True, text=True)
    assert f"code object from {cache!r}" in imports.stderr

    module.write_text("VERSION = 'edited'\n")
    (root / "/usr/bin/nodeprep").chmod(0o600)
    (root / UNIT.format(1)).unlink()
    root.run("install")
    assert program_files(root) == installed
    root.run("uninstall")
    assert program_files(root) == untouched


def test_an_upgrade_killed_anywhere_leaves_one_whole_version_and_finishes(tmp_path, release):
    release(2)
    fresh = tree(tmp_path / "fresh")
    fresh.run("install")
    for moment in itertools.count():
        root = tree(tmp_path / str(moment))
        release(1)
        root.run("install")
        release(2)
        was_killed = killed(root, "install", moment)
        named = "1" if "/nodeprep/1'" in (root / "/usr/bin/nodeprep").read_text() else "2"
        bundle = root / f"/usr/lib/nodeprep/{named}"
        assert (bundle / "nodeprep_bundle.py").exists() and (bundle / "data/text").exists()
        root.run("install")
        assert program_files(root) == program_files(fresh)
        if not was_killed:
            break
    assert moment > 10


def test_an_environments_launcher_runs_that_environment(tmp_path):
    root = tree(tmp_path)
    assert "must stay in place" in root.run("install").steps["program:/usr/bin/nodeprep"]["detail"]
    said = subprocess.check_output([root / "/usr/bin/nodeprep", "--version"], text=True)
    assert said == f"nodeprep {VERSION}\n"
    assert (root / UNIT.format("late")).exists()


def test_the_rpms_files_are_left_to_rpm(tmp_path, release):
    release(1)
    root = tree(tmp_path)
    root.write("/usr/bin/nodeprep", layout.bundle_launcher("/usr/bin/python3", "0", layout.BY_RPM))
    root.write("/usr/lib/nodeprep/0/nodeprep_bundle.py", "")
    before = program_files(root)
    for command in ("install", "uninstall"):
        assert "the RPM provides it" in root.run(command).stdout
        assert program_files(root) == before
