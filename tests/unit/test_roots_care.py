"""What another user plants can't redirect a write, and --root stays inside its tree."""

import os

import pytest

from nodeprep.config.errors import InputError
from nodeprep.host.sources import read_sources
from rigs.tree import NOBODY, Root, needs_root

SHADOW = "root:secret-hash\n"


def every_kind(path):
    return [
        {"files": [{"path": path, "content": "x", "mode": "0666"}]},
        {"lines": [{"path": path, "line": "x"}]},
        {"directories": [{"path": path, "mode": "0777", "owner": NOBODY}]},
        {"moves": [{"from": "/opt/source", "to": path, "replace": True}]},
        {"moves": [{"from": path, "to": "/opt/taken"}]},
        {"lockFiles": [path]},
    ]


@pytest.fixture
def root(tmp_path):
    root = Root(tmp_path)
    root.write("/etc/shadow", SHADOW, 0o600)
    root.write("/opt/source", "source")
    (root / "/home/user").mkdir(parents=True)
    if os.geteuid() == 0:
        os.chown(root / "/home/user", NOBODY, NOBODY)
    return root


def plant(root, path, target):
    (root / path).symlink_to(target)
    os.lchown(root / path, NOBODY, NOBODY)


@needs_root
@pytest.mark.parametrize("spec", every_kind("/home/user/link"))
@pytest.mark.parametrize("target", ["/etc/shadow", "/etc", "/etc/nologin"])
def test_a_planted_link_is_not_followed(root, spec, target):
    plant(root, "/home/user/link", target)
    assert "/home/user/link is " in root.fails(spec)


@needs_root
@pytest.mark.parametrize(
    "spec",
    [
        *every_kind("/home/user/link/shadow"),
        {"symlinks": [{"path": "/home/user/link/shadow", "target": "x", "replace": True}]},
    ],
)
def test_a_planted_parent_is_not_followed(root, spec):
    plant(root, "/home/user/link", "../../etc")
    assert f"user {NOBODY} can change" in root.fails(spec)


def test_no_link_is_followed_in_a_directory_that_anyone_can_change(root):
    (root / "/opt").chmod(0o777)
    (root / "/opt/link").symlink_to("/etc/shadow")
    assert "any user can change" in root.fails(every_kind("/opt/link")[0])


@needs_root
@pytest.mark.parametrize("spec", every_kind("/home/user/file")[:2])
def test_a_planted_hard_link_or_staging_name_changes_nothing_else(root, spec):
    os.link(root / "/etc/shadow", root / "/home/user/file")
    plant(root, "/home/user/.nodeprep-new", "/etc/shadow")
    assert "secret-hash" not in root.plan(spec).stdout
    root.apply(spec)
    assert (root.read("/etc/shadow"), root.mode("/etc/shadow")) == (SHADOW, 0o600)


@needs_root
def test_a_planted_file_with_the_right_content_becomes_roots(root):
    root.write("/home/user/file", "x")
    os.chown(root / "/home/user/file", NOBODY, NOBODY)
    root.apply({"files": [{"path": "/home/user/file", "content": "x"}]})
    assert (root / "/home/user/file").stat().st_uid == 0


@needs_root
@pytest.mark.parametrize("spec", every_kind("/home/user/d/shadow")[:4])
def test_a_link_planted_later_redirects_no_removal_and_blocks_no_run(root, spec):
    if "directories" not in spec:
        root.write("/home/user/d/shadow", "old\n")
    root.apply(spec)
    (root / "/home/user/d").rename(root / "/home/user/away")
    plant(root, "/home/user/d", "/etc")
    before = root.state(identity=True)
    assert "stays" in root.apply({}).stdout
    assert root.state(identity=True) == before


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("spec", every_kind("/opt/out/victim"))
def test_a_link_never_leads_out_of_the_tree(root, tmp_path, spec, relative):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "victim").write_text("untouched")
    (root / "/opt/out").symlink_to("../../outside" if relative else outside)
    (root / "/var/lib/nodeprep").symlink_to("../../../outside" if relative else outside)
    before = (outside / "victim").stat()
    root.apply(spec, status=1 if "taken" in str(spec) else 0)
    assert os.listdir(outside) == ["victim"]
    assert (outside / "victim").stat() == before


@needs_root
@pytest.mark.parametrize(
    ("mode", "owner", "group"), [(0o646, 0, 0), (0o664, 0, NOBODY), (0o600, NOBODY, 0)]
)
@pytest.mark.parametrize("loose", ["folder", "folder/a.yaml"])
def test_input_that_others_can_write_is_refused(tmp_path, loose, mode, owner, group):
    (tmp_path / "folder").mkdir(0o755)
    (tmp_path / "folder/a.yaml").touch(0o644)
    assert read_sources(str(tmp_path / "folder"), must_be_trusted=True)
    os.chown(tmp_path / loose, owner, group)
    os.chmod(tmp_path / loose, mode)
    with pytest.raises(InputError, match="can be written by a user other than root"):
        read_sources(str(tmp_path / "folder"), must_be_trusted=True)
