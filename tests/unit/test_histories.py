"""After any history, one more apply gives the node that a fresh apply gives."""

import shutil
import tempfile

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from rigs.soak import SOAK
from rigs.tree import Root

STOCK = {
    "/etc/stock.conf": "stock\n",
    "/etc/edited.conf": "first\nlimit=1\nmiddle\nobsolete\nlast\n",
    "/opt/payload": "payload\n",
    "/opt/other-payload": "other\n",
    "/srv/kept/data": "data\n",
}


def file(path, content, **more):
    return "files", {"path": path, "content": content, **more}


def line(path="/etc/edited.conf", **entry):
    return "lines", {"path": path, **entry}


def directory(path, **more):
    return "directories", {"path": path, **more}


def link(path, target, **more):
    return "symlinks", {"path": path, "target": target, **more}


def drop_in(value):
    return "units", {"name": "app", "dropIns": [{"name": "a", "content": f"[Unit]\n#{value}"}]}


# An input takes at most one entry from each row. A path changes its kind along a row.
CHOICES = [
    [
        file("/etc/stock.conf", "one"),
        file("/etc/stock.conf", "two", mode="0600"),
        file("/etc/stock.conf", "stock\n", mode="0640"),
        link("/etc/stock.conf", "elsewhere", replace=True),
        line("/etc/stock.conf", line="added"),
    ],
    [
        file("/srv/new/deep/a", "one"),
        directory("/srv/new/deep/a", mode="0700"),
        link("/srv/new/deep/a", "/etc"),
        file("/srv/new/deep/a/below", "one"),
        line("/srv/new/deep/a", block="text"),
    ],
    [file("/srv/new/b", "one"), ("moves", {"from": "/opt/other-payload", "to": "/srv/new/b"})],
    [directory("/srv/new", mode="0750"), directory("/srv/new")],
    [directory("/srv/kept", mode="0700"), directory("/srv/kept", mode="0711")],
    [line(line="limit=2", match="^limit="), line(line="limit=3", match="^limit=")],
    [line(line="obsolete", absent=True), line(line="current", match="^obsolete")],
    [line(block="one", after="^first"), line(block="one\ntwo", after="^first")],
    [line(line="appended")],
    [("moves", {"from": "/opt/payload", "to": f"/srv/new/deep/{name}"}) for name in "mn"],
    [drop_in(1), drop_in(2)],
    [link("/srv/current", "release-1"), link("/srv/current", "/srv/new/release-2")],
    [file("/srv/current/config", "one")],
]


def as_spec(entries):
    spec = {}
    for kind, entry in filter(None, entries):
        spec.setdefault(kind, []).append(entry)
    return spec


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.mkdtemp()
        self.root = self.stock_root()
        self.entries = [None] * len(CHOICES)
        self.converged = False

    def stock_root(self):
        root = Root(tempfile.mkdtemp(dir=self.folder))
        for path, content in STOCK.items():
            root.write(path, content)
        return root

    @rule(entries=st.tuples(*(st.sampled_from([None, *row]) for row in CHOICES)))
    def replace_the_input(self, entries):
        self.entries, self.converged = list(entries), False

    @rule(row=st.sampled_from(range(len(CHOICES))), data=st.data())
    def change_one_entry(self, row, data):
        self.entries[row] = data.draw(st.sampled_from([None, *CHOICES[row]]))
        self.converged = False

    @rule(moment=st.integers(0, 90))
    def kill(self, moment):
        self.root.apply_killed(as_spec(self.entries), moment)

    @rule()
    def reboot(self):
        shutil.rmtree(self.root / "/run")
        (self.root / "/run").mkdir()

    @precondition(lambda self: self.converged and as_spec(self.entries).get("files"))
    @rule(
        data=st.data(), how=st.sampled_from(["edit", "remove", "chmod"]), moment=st.integers(0, 9)
    )
    def drift(self, data, how, moment):
        """Repaired at once: an edit outlives a dropped entry on purpose."""
        path = data.draw(st.sampled_from(as_spec(self.entries)["files"]))["path"]
        if path.startswith("/srv/current"):
            return
        if how == "edit":
            (self.root / path).write_text("drift")
        else:
            (self.root / path).unlink() if how == "remove" else (self.root / path).chmod(0o777)
        assert self.root.plan().report["changed"] == 1
        self.root.apply_killed(as_spec(self.entries), moment)
        self.apply()

    @rule()
    def apply(self):
        spec = as_spec(self.entries)
        before = self.root.state(identity=True)
        planned = self.root.plan(spec)
        assert self.root.state(identity=True) == before
        assert outline(self.root.apply(spec)) == outline(planned)
        fresh = self.stock_root()
        fresh.apply(spec)
        assert self.root.state() == fresh.state()
        before = self.root.state(identity=True), records(self.root)
        assert self.root.plan().report["changed"] == self.root.apply().report["changed"] == 0
        assert (self.root.state(identity=True), records(self.root)) == before
        self.converged = True

    def teardown(self):
        try:
            self.apply()
        finally:
            shutil.rmtree(self.folder)


def outline(outcome):
    return [(step["id"], step["status"], step["detail"]) for step in outcome.report["steps"]]


def records(root):
    found = (root / "/var/lib").rglob("*")
    files = [path for path in found if path.is_file() and "history" not in path.parts]
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


TestHistory = History.TestCase
TestHistory.settings = settings(max_examples=1000 if SOAK else 25, stateful_step_count=14)
