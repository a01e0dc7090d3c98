import hashlib
import os

import pytest

from rigs.tree import HEADER, NOBODY, Root, check_step, needs_root
from rigs.web import Web

PATH = "/etc/example/a.conf"


@pytest.fixture
def root(tmp_path):
    return Root(tmp_path)


def files(content, **more):
    return {"files": [{"path": PATH, "content": content, **more}]}


@pytest.mark.parametrize("existing", [False, True])
def test_a_file_goes_through_its_whole_life(tmp_path, existing):
    check_step(
        tmp_path,
        files("one\n"),
        files("two\n", mode="0600"),
        drift=lambda root: root.write(PATH, "edited"),
        prepare=lambda root: existing and root.write(PATH, "stock\n", 0o640),
    )


@pytest.mark.parametrize("umask", [0o000, 0o027, 0o077])
def test_modes_do_not_depend_on_the_umask(root, umask):
    before = os.umask(umask)
    try:
        root.apply(files("x"))
    finally:
        os.umask(before)
    assert (root.mode(PATH), root.mode("/etc/example")) == (0o644, 0o755)


@pytest.mark.parametrize("mode", ["0640", '"0640"', "640", "0o640"])
def test_a_mode_is_octal_however_it_is_written(root, mode):
    root.apply(f"{HEADER}spec:\n  files:\n    - {{path: /a, content: x, mode: {mode}}}\n")
    assert root.mode("/a") == 0o640


@needs_root
def test_owners_come_from_the_tree_and_go_back_to_root(root):
    root.write("/etc/passwd", "app:x:901:902::/:/bin/false\n")
    root.write("/etc/group", "staff:x:903:\n")

    def owner():
        return (root / PATH).stat().st_uid, (root / PATH).stat().st_gid

    spec = files("x", owner="app", group="staff", mode="4750")
    root.apply(spec)
    assert (owner(), root.mode(PATH)) == ((901, 903), 0o4750)
    os.chown(root / PATH, NOBODY, 903)
    assert root.apply(spec).report["changed"] == 1
    assert owner() == (901, 903)
    root.apply(files("x"))
    assert owner() == (0, 0)
    assert "the owner ghost does not exist" in root.fails(files("x", owner="ghost"))


def test_a_plan_shows_a_diff(root):
    root.write(PATH, "same\nold\n")
    diff = root.plan(files("same\nnew")).steps[f"file:{PATH}"]["diff"]
    assert diff.endswith(" same\n-old\n+new\n\\ No newline at end of file\n")


@pytest.mark.parametrize("more", [{"secret": True, "mode": "0644"}, {"mode": "0600"}])
def test_secret_content_reaches_no_output_and_no_record(root, more):
    root.write(PATH, "old-password\n")
    spec = files("new-password\n", **more)
    shown = "".join(each.stdout + each.stderr for each in (root.plan(spec), root.apply(spec)))
    records = [path for path in (root / "/var/lib/nodeprep").rglob("*") if path.is_file()]
    assert records
    assert "-password" not in shown + "".join(path.read_text() for path in records)
    assert root.mode("/var/lib/nodeprep-secrets") == 0o700


def test_a_secret_file_is_private_unless_a_mode_is_given(root):
    root.apply(files("x", secret=True))
    assert root.mode(PATH) == 0o600


def test_base64_gives_any_bytes(root):
    root.apply({"files": [{"path": PATH, "base64": "AP8K\nAQ==\n"}]})
    assert (root / PATH).read_bytes() == b"\x00\xff\n\x01"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({}, "found none"),
        ({"content": "", "url": "https://example.com/a"}, "found content and url"),
        ({"url": "https://example.com/a"}, "url and sha256 go together"),
        ({"content": "", "sha256": "0" * 64}, "url and sha256 go together"),
        ({"url": "file:///etc/shadow", "sha256": "0" * 64}, "an http or https URL"),
        ({"content": "1", "path": "/proc/sys/vm/swappiness"}, "use `sysctl`"),
        ({"content": "", "path": "/var/lib/nodeprep/a"}, "nodeprep's records"),
        ({"base64": "a!"}, "is not valid"),
        ({"content": "", "owner": "a b"}, "a name or a number"),
        ({"content": "", "restart": ["--now"]}, "a unit's name"),
    ],
)
def test_a_bad_entry_is_refused(root, entry, message):
    assert message in root.refuses({"files": [{"path": PATH, **entry}]})


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_what_is_not_a_file_is_not_replaced(root, make):
    make(root / "/etc/a")
    assert "not a regular file" in root.fails({"files": [{"path": "/etc/a", "content": ""}]})


def test_a_file_in_the_place_of_a_parent_is_named(root):
    root.write("/etc/example", "")
    assert "/etc/example is not a directory" in root.fails(files("x"))


def test_an_edited_file_outlives_its_entry(root):
    root.apply(files("x"))
    root.write(PATH, "precious")
    assert "stays" in root.apply({}).steps[f"file:{PATH}"]["detail"]
    assert root.read(PATH) == "precious"


def test_a_file_that_was_already_right_is_not_taken_away(root):
    root.write(PATH, "x")
    assert root.apply(files("x")).report["changed"] == 0
    root.apply({})
    assert root.read(PATH) == "x"


def test_an_original_is_kept_only_while_it_is_needed(root):
    shelf = root / "/var/lib/nodeprep-secrets/replaced"
    root.write(PATH, "stock")
    root.apply(files("x"))
    assert [path.read_text() for path in shelf.iterdir()] == ["stock"]
    root.apply({})
    assert not list(shelf.iterdir())


def test_a_shared_parent_goes_with_its_last_file(root):
    untouched = root.state()
    first, second = ({"path": f"/opt/a/b/{name}", "content": name} for name in "12")
    for entries in ([first, second], [second], []):
        root.apply({"files": entries})
    assert root.state() == untouched


def test_a_file_moved_behind_a_link_is_not_removed_as_stale(root):
    root.apply(files("x"))
    (root / "/etc/example").rename(root / "/etc/elsewhere")
    (root / "/etc/example").symlink_to("elsewhere")
    root.apply(files("x"))
    assert root.read(PATH) == "x"


@pytest.fixture
def web():
    with Web({"/tool": b"\x7fELF tool"}) as web:
        yield web


def test_a_download_happens_once_and_never_in_a_plan(root, web):
    sha256 = hashlib.sha256(web.pages["/tool"]).hexdigest()

    def spec(**more):
        return {"files": [{"path": PATH, "url": f"{web.url}/tool", "sha256": sha256, **more}]}

    assert root.plan(spec()).report["changed"] == 1
    assert not web.requests
    root.apply(spec())
    assert root.apply(spec()).report["changed"] == 0
    root.apply(spec(mode="0755"))
    assert (root.read(PATH), root.mode(PATH), len(web.requests)) == ("\x7fELF tool", 0o755, 1)
    assert "check the URL and the checksum" in root.apply(spec(sha256="0" * 64), status=1).stderr
    assert root.read(PATH) == "\x7fELF tool"
    root.apply({})
    assert not (root / PATH).exists()
