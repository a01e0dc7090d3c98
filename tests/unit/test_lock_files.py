import os

import pytest

from rigs.tree import Root, check_step

LOCK = "/run/xtables.lock"
SPEC = {"lockFiles": [LOCK]}


def become_directory(root):
    (root / LOCK).unlink()
    (root / LOCK).mkdir()


@pytest.mark.parametrize("prepare", [lambda root: None, lambda root: (root / LOCK).mkdir()])
def test_a_lock_file_goes_through_its_whole_life(tmp_path, prepare):
    both = {"lockFiles": [LOCK, "/run/app/app.lock"]}
    check_step(tmp_path, SPEC, both, become_directory, prepare, removable=False)


def test_an_existing_file_keeps_its_inode_for_good(tmp_path):
    root = Root(tmp_path)
    root.write(LOCK, "held", 0o666)
    before = root.state(identity=True)
    root.apply(SPEC)
    assert root.read("/etc/tmpfiles.d/nodeprep-run-xtables.lock.conf").startswith(f"f {LOCK} ")
    root.apply({})
    assert root.state(identity=True) == before


@pytest.mark.parametrize(
    "prepare", [lambda root: root.write(f"{LOCK}/data", ""), lambda root: os.mkfifo(root / LOCK)]
)
def test_anything_else_in_its_place_is_left_alone(tmp_path, prepare):
    root = Root(tmp_path)
    prepare(root)
    assert "move it out of the way" in root.fails(SPEC)


@pytest.mark.parametrize("path", ["/run/a b", "/run/%m", "/run/*", '/run/"a'])
def test_a_path_that_tmpfiles_would_misread_is_refused(tmp_path, path):
    assert "a lock file's path" in Root(tmp_path).refuses({"lockFiles": [path]})
