import os
import shutil
import tempfile
from pathlib import Path

import pytest

from nodeprep.host.files import Files
from nodeprep.host.mutations import Mutations
from rigs.tree import Root, check_step

FROM, TO = "/opt/stock/unit", "/etc/app/unit"
CONSUMED = "/etc/eks/iptables-restore.service"
INSTALLED = "/etc/systemd/system/iptables-restore.service"


@pytest.fixture
def root(tmp_path):
    return Root(tmp_path)


def move(source=FROM, to=TO, **more):
    return {"moves": [{"from": source, "to": to, **more}]}


@pytest.mark.parametrize("destination", [None, "content", "other"])
def test_a_move_goes_through_its_whole_life(tmp_path, destination):
    def prepare(root):
        root.write(FROM, "content", 0o750)
        if destination:
            root.write(TO, destination, 0o750)

    check_step(
        tmp_path,
        move(replace=True),
        move(to="/etc/elsewhere"),
        drift=lambda root: root.write(FROM, "content", 0o750),
        prepare=prepare,
    )


def test_a_source_alone_is_moved_with_its_mode(root):
    root.write(FROM, "content", 0o750)
    root.apply(move())
    assert (root.read(TO), root.mode(TO), (root / FROM).exists()) == ("content", 0o750, False)


def test_a_destination_alone_is_done_and_not_nodepreps(root):
    root.write(TO, "content")
    assert root.apply(move()).report["changed"] == 0
    assert root.apply({}).report["changed"] == 0


def test_neither_is_an_error_unless_optional(root):
    assert "add `optional: true`" in root.fails(move())
    assert root.apply(move(optional=True)).with_status("skipped") == [f"move:{FROM}"]


def test_a_different_destination_is_never_lost(root):
    root.write(FROM, "new")
    root.write(TO, "precious")
    assert "exists and differs" in root.fails(move())
    root.apply(move(replace=True))
    assert [path.read_text() for path in sorted((root / TO).parent.iterdir())] == [
        "new",
        "precious",
    ]


def test_an_edited_destination_stays_when_the_entry_goes(root):
    root.write(FROM, "content")
    root.apply(move())
    root.write(TO, "edited")
    assert "stays" in root.apply({}).steps[f"move:{FROM}"]["detail"]
    assert root.read(TO) == "edited"


def test_one_file_under_two_names_is_not_removed(root):
    root.write(FROM, "content")
    (root / "/etc/app").symlink_to("/opt/stock")
    assert "are one file" in root.fails(move())


@pytest.mark.parametrize("make", [Path.mkdir, lambda path: path.symlink_to(FROM)])
def test_only_regular_files_take_part(root, make):
    root.write(FROM, "content")
    make(root / "/etc/unit")
    assert "not a regular file" in root.fails(move(to="/etc/unit"))


def test_lines_can_be_kept_in_a_moved_file(tmp_path):
    def spec(line):
        return {**move(), "lines": [{"path": TO, "line": line}]}

    check_step(
        tmp_path,
        spec("a"),
        spec("b"),
        drift=lambda root: root.write(TO, "content\n"),
        prepare=lambda root: root.write(FROM, "content\n"),
    )


def test_a_file_that_bootstrap_consumes_is_copied(tmp_path):
    check_step(
        tmp_path,
        move(CONSUMED, INSTALLED),
        move(CONSUMED, "/etc/elsewhere"),
        drift=lambda root: (root / INSTALLED).unlink(),
        prepare=lambda root: root.write(CONSUMED, "[Unit]\n"),
    )


def test_a_consumed_file_that_was_already_moved_is_put_back_once(root):
    root.write(INSTALLED, "[Unit]\n")
    root.apply(move(CONSUMED, INSTALLED))
    assert root.read(CONSUMED) == root.read(INSTALLED) == "[Unit]\n"
    (root / CONSUMED).replace(root / INSTALLED)  # as the script does
    assert root.apply().report["changed"] == 0


def test_the_copy_stays_once_the_script_has_run(root):
    root.write(CONSUMED, "[Unit]\n")
    root.apply(move(CONSUMED, INSTALLED))
    root.write("/etc/kubernetes/pki/ca.crt", "")
    root.apply({})
    assert root.read(CONSUMED) == root.read(INSTALLED)


def test_a_large_file_crosses_filesystems_whole(tmp_path):
    content = os.urandom(3 * 1024 * 1024 + 1)
    other = Path(tempfile.mkdtemp(dir="/dev/shm"))
    try:
        assert other.stat().st_dev != tmp_path.stat().st_dev
        (tmp_path / "file").write_bytes(content)
        (tmp_path / "file").chmod(0o751)
        Files("/", Mutations(allowed=True)).move(str(tmp_path / "file"), str(other / "file"))
        assert (other / "file").read_bytes() == content
        assert (other / "file").stat().st_mode & 0o777 == 0o751
        assert not (tmp_path / "file").exists()
    finally:
        shutil.rmtree(other)
