import os

import pytest

from rigs.tree import NOBODY, Root, check_step, needs_root

PATH = "/etc/app/config"
STOCK = "[main]\n#limit=1\nother=2\nlimit=3\n[extra]\nlast=4\n"


@pytest.fixture
def root(tmp_path):
    return Root(tmp_path)


def lines(*entries):
    return {"lines": [{"path": PATH, **entry} for entry in entries]}


def edit(old, new):
    return lambda root: root.write(PATH, root.read(PATH).replace(old, new), root.mode(PATH))


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "drift"),
    [
        ({"line": "a=1"}, {"line": "a=2"}, edit("a=1\n", "")),
        (
            {"line": "limit=8", "match": "^#?limit="},
            {"line": "limit=9", "match": "^#?limit="},
            edit("limit=8", "limit=7"),
        ),
        ({"block": "a\nb\n"}, {"block": "c"}, edit("\nb\n", "\nedited\n")),
    ],
    ids=["line", "match", "block"],
)
def test_an_edit_goes_through_its_whole_life(tmp_path, first, second, drift, existing):
    def prepare(root):
        if existing:
            root.write(PATH, STOCK, 0o640)

    check_step(tmp_path, lines(first), lines(second), drift, prepare)


def test_an_absent_line_goes_through_its_whole_life(tmp_path):
    check_step(
        tmp_path,
        lines({"match": "limit=", "absent": True}),
        lines({"match": "limit=", "line": "limit=5"}),
        drift=edit("last=4\n", "last=4\nlimit=0\n"),
        prepare=lambda root: root.write(PATH, STOCK),
    )


@pytest.mark.parametrize(
    ("before", "entry", "after"),
    [
        (b"a\n", {"line": "b"}, b"a\nb\n"),
        (b"a", {"line": "b"}, b"a\nb\n"),
        (b"b\nb", {"line": "b"}, b"b\nb"),
        (b"a\r\n", {"line": "b"}, b"a\r\nb\r\n"),
        (b"b\r\na\n", {"line": "b"}, b"b\r\na\n"),
        (b"\xef\xbb\xbfk=1\n", {"line": "k=2", "match": "^k="}, b"\xef\xbb\xbfk=2\n"),
        (b"caf\xe9\x0c\n", {"line": "b"}, b"caf\xe9\x0c\nb\n"),
        (b"k=1\nx\nk=2\n", {"line": "k=3", "match": "^k="}, b"k=3\nx\n"),
        (b"k=1\n", {"line": r"k=\1$&", "match": "(k)="}, b"k=\\1$&\n"),
        (b"[a]\n[b]\n", {"line": "k=1", "after": r"^\[a\]"}, b"[a]\nk=1\n[b]\n"),
        (b"a\nb\n", {"line": "a", "absent": True}, b"b\n"),
        (
            b"a\r\n",
            {"block": "b", "name": "n", "comment": ";"},
            b"a\r\n; BEGIN nodeprep n\r\nb\r\n; END nodeprep n\r\n",
        ),
    ],
)
def test_the_rest_of_the_file_stays(root, before, entry, after):
    root.write(PATH, before)
    root.apply(lines(entry))
    assert (root / PATH).read_bytes() == after
    assert root.apply().report["changed"] == 0


def test_a_line_that_its_match_does_not_find_is_still_replaced(root):
    root.write(PATH, "#k=0\n")
    for value in "12":
        root.apply(lines({"line": f"k={value}", "match": "^#k="}))
    assert root.read(PATH) == "k=2\n"


@needs_root
def test_owner_mode_and_extended_attributes_stay(root):
    root.write(PATH, STOCK, 0o604)
    os.chown(root / PATH, NOBODY, NOBODY)
    os.setxattr(root / PATH, "trusted.note", b"kept")
    root.apply(lines({"line": "a"}))
    assert (root.mode(PATH), (root / PATH).stat().st_gid) == (0o604, NOBODY)
    assert os.getxattr(root / PATH, "trusted.note") == b"kept"


def test_later_edits_by_others_survive_removal(root):
    root.write(PATH, STOCK)
    root.apply(lines({"line": "limit=8", "match": "^limit="}, {"block": "x"}, {"line": "y"}))
    root.write(PATH, "new\n" + root.read(PATH).replace("limit=8", "limit=100"))
    root.apply({})
    assert root.read(PATH) == "new\n" + STOCK.replace("limit=3", "limit=100")


def test_a_match_does_not_reach_into_a_block(root):
    root.apply(lines({"block": "k=1"}, {"match": "k=", "absent": True}))
    assert "k=1" in root.read(PATH)
    assert root.apply().report["changed"] == 0


def test_a_block_without_its_end_is_not_guessed_at(root):
    root.write(PATH, "a\n# BEGIN nodeprep default\nprecious\n")
    assert f"{PATH}:2: the block default" in root.fails(lines({"block": "x"}))


def test_a_stray_marker_does_not_make_lines_pile_up(root):
    root.write(PATH, "# BEGIN nodeprep other\n")
    root.apply(lines({"line": "a"}))
    assert root.apply().report["changed"] == 0


def test_a_binary_file_is_not_edited(root):
    root.write(PATH, b"\0")
    assert "not a text file" in root.fails(lines({"line": "a"}))


def test_no_diff_or_record_holds_a_secret_line(root):
    root.write(PATH, "token=old-secret\n")
    spec = lines({"line": "token=new-secret", "match": "^token=", "secret": True}, {"line": "b"})
    shown = root.plan(spec).stdout + root.apply(spec).stdout + root.plan({}).stdout
    assert "+b" in shown
    assert "-secret" not in shown + root.read("/var/lib/nodeprep/ledger.jsonl")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([{}], "needs a line, a block"),
        ([{"match": "a"}], "needs a line, a block"),
        ([{"line": "a\nb"}], "one line"),
        ([{"line": "a", "block": "b"}], "line doesn't go with a block"),
        ([{"line": "a", "name": "n"}], "name doesn't go with a line"),
        ([{"line": "a", "match": "("}], "match is not a regular expression"),
        ([{"block": "# END nodeprep x"}], "own markers"),
        ([{"block": "a"}, {"block": "b"}], "given twice"),
        ([{"line": "k=1"}, {"line": "k=2", "match": "^k="}], "would remove the line"),
        ([{"line": "k=1"}, {"match": "k", "absent": True}], "would remove the line"),
    ],
)
def test_a_bad_entry_is_refused(root, entries, message):
    assert message in root.refuses(lines(*entries))
