import errno
import hashlib
import json
import os

import pytest

from nodeprep.config.errors import StepError
from nodeprep.engine import ledger
from nodeprep.engine.ledger import Ledger
from nodeprep.engine.records import Records, digest
from nodeprep.host import mutations
from nodeprep.host.machine import Host
from rigs.tree import Root

RECORD = "/var/lib/nodeprep/a.json"
SPEC = {"files": [{"path": "/etc/a", "content": "new"}]}


@pytest.fixture
def root(tmp_path):
    return Root(tmp_path)


def records(root, instance="i-1"):
    return Records(Host(str(root.path)).files, instance)


def opened(root, instance="i-1"):
    return Ledger(records(root, instance), in_memory=False)


def test_only_root_reads_records(root):
    records(root).save("a", [1])
    assert (root.mode(RECORD), root.mode("/var/lib/nodeprep")) == (0o600, 0o700)
    assert json.loads(root.read(RECORD))["data"] == [1]


def test_a_new_instance_keeps_ownership_and_drops_the_rest(root):
    records(root).save("a", [1])
    first = opened(root)
    first.set("owned", "x", 1)
    first.set("instance.done", "x", 1)
    assert records(root, "i-2").load("a") is None
    assert records(root, "i-2").load("a", any_instance=True) == [1]
    opened(root, "i-2").set("owned", "y", 2)
    assert opened(root, "i-2").section("owned") == {"x": 1, "y": 2}
    assert opened(root, "i-2").section("instance.done") == {}


def test_a_line_that_a_crash_cut_short_is_dropped(root):
    first = opened(root)
    first.set("s", "a", 1)
    first.set("s", "b", 2)
    root.write(ledger.PATH, root.read(ledger.PATH)[:-3])
    opened(root).set("s", "c", 3)
    assert opened(root).section("s") == {"a": 1, "c": 3}


@pytest.mark.parametrize("path", [RECORD, ledger.PATH])
def test_no_damage_changes_what_a_record_says(root, path):
    records(root).save("a", {"done": 1})
    written = opened(root)
    written.set("instance.done", "a", 1)
    written.set("instance.done", "b", 1)
    written.close()
    good = (root / path).read_bytes()
    flips = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(len(good))]
    cuts = [good[:at] for at in range(len(good))]
    for damaged in [*flips, *cuts, b"\0" * len(good), b"[]", b"null", b"[" * 100_000]:
        root.write(path, damaged)
        try:
            found = records(root).load("a"), opened(root).section("instance.done")
        except StepError as error:
            assert f"the record {path} is damaged" in str(error)
        else:
            assert found == ({"done": 1}, {"a": 1, "b": 1}), damaged


def kept_files(root):
    found = (root / "/var/lib").rglob("*")
    return sorted(path for path in found if path.is_file() and "history" not in path.parts)


@pytest.mark.parametrize("damage", ["garbage", "newer"])
def test_a_run_names_a_bad_record_and_changes_nothing(root, damage):
    root.write("/etc/a", "stock")
    root.apply(SPEC)
    assert len(kept_files(root)) >= 4
    for path in kept_files(root):
        good = path.read_bytes()
        bad = b"garbage" if damage == "garbage" else good.replace(b'"format": 1', b'"format": 2')
        if bad != good:
            path.write_bytes(bad)
            is_original = "replaced" in path.parts
            message = root.apply({} if is_original else None, status=1).stderr
            assert str(path.relative_to(root.path)) in message
            assert ("is damaged" if damage == "garbage" else "newer nodeprep") in message
            assert (root.read("/etc/a"), path.read_bytes()) == ("new", bad)
            path.write_bytes(good)
            root.apply(SPEC)


def test_a_removed_original_blocks_no_run(root):
    root.write("/etc/a", "stock")
    root.apply(SPEC)
    next((root / "/var/lib/nodeprep-secrets/replaced").iterdir()).unlink()
    assert "what it replaced is lost" in root.apply({}).stdout
    assert root.read("/etc/a") == "new"


def test_a_lost_ledger_loses_no_data(root):
    root.apply(SPEC)
    (root / ledger.PATH).unlink()
    root.apply({})
    assert root.read("/etc/a") == "new"


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_fails_from_any_write_on_is_named_and_the_next_run_finishes(tmp_path, number):
    spec = {**SPEC, "lines": [{"path": "/srv/b", "line": "b"}]}
    clean = Root(tmp_path / "clean")
    clean.apply(spec)
    for moment in range(1000):
        root, seen = Root(tmp_path / str(moment)), []
        root.write("/etc/a", "stock")
        untouched = root.state()

        def fail(when, description, seen=seen, moment=moment):
            seen += [description] * (when == "before")
            if len(seen) > moment:
                raise OSError(number, os.strerror(number), description)

        mutations.observers.append(fail)
        try:
            outcome = root.apply(spec, status=None)
        finally:
            mutations.observers.remove(fail)
        if len(seen) <= moment:
            break
        assert os.strerror(number) in outcome.stderr or "history" in seen[moment]
        assert outcome.status == 1 or "history" in seen[moment]
        root.apply(spec)
        assert root.state() == clean.state()
        root.apply({})
        assert root.state() == untouched
    assert moment > 8


@pytest.mark.parametrize("size", [0, 100, 100_000])
def test_a_digest_is_sha256_at_any_size(size):
    content = b"x" * size
    assert digest(content) == digest(iter([content])) == hashlib.sha256(content).hexdigest()
