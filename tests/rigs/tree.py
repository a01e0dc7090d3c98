"""A temporary root, and the checks that every step gets on one."""

import contextlib
import io
import itertools
import json
import os
import stat
from pathlib import Path
from unittest import mock

import pytest

from nodeprep.cli.main import main
from nodeprep.host import mutations
from rigs.soak import SOAK

HEADER = "apiVersion: nodeprep/v1\nkind: NodePrep\n"
# Records, history and the lock are not part of the node that a run should arrive at.
BOOKKEEPING = ("var/lib/nodeprep", "run/nodeprep")
KILLED = 137
NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


class Killed(BaseException):
    pass


def document(spec):
    """A NodePrep document from a dictionary, which JSON spells as YAML too."""
    return f"{HEADER}spec: {json.dumps(spec, indent=1, ensure_ascii=False)}\n"


class Outcome:
    def __init__(self, status, stdout, stderr):
        self.status = status
        self.stdout = stdout
        self.stderr = stderr
        self.report = json.loads(stdout) if stdout.startswith("{") else {}
        self.steps = {step["id"]: step for step in self.report.get("steps", [])}

    def with_status(self, status):
        return [name for name, step in self.steps.items() if step["status"] == status]


def nodeprep(*words):
    """Runs a command in this process."""
    stdout, stderr = io.StringIO(), io.StringIO()
    # A flush is most of a run's time, and matters only in a power cut, which the VM tests.
    unflushed = mock.patch("os.fsync", lambda _: None)
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr), unflushed:
        try:
            status = main([str(word) for word in words])
        except SystemExit as usage:
            status = usage.code
    return Outcome(status, stdout.getvalue(), stderr.getvalue())


class Root:
    def __init__(self, folder):
        self.path = Path(folder) / "root"
        self.input = Path(folder) / "input.yaml"
        for name in ("etc", "run", "var/lib"):
            (self.path / name).mkdir(parents=True)

    def __truediv__(self, path):
        return self.path / path.lstrip("/")

    def write(self, path, content, mode=0o644):
        (self / path).parent.mkdir(parents=True, exist_ok=True)
        (self / path).write_bytes(content.encode() if isinstance(content, str) else content)
        (self / path).chmod(mode)

    def run(self, command, spec=None, *options, status=0):
        """`spec` is a dictionary, a whole file's text, or None for the saved inputs alone."""
        if spec is not None:
            self.input.write_bytes((spec if isinstance(spec, str) else document(spec)).encode())
            options = ("-c", self.input, "--name", "test", *options)
        outcome = nodeprep(command, "--root", self.path, "--json", *options)
        assert status in (None, outcome.status), outcome.stdout + outcome.stderr
        return outcome

    def apply(self, spec=None, *options, status=0):
        return self.run("apply", spec, *options, status=status)

    def plan(self, spec=None, *options, status=0):
        return self.run("plan", spec, *options, status=status)

    def read(self, path):
        return (self / path).read_bytes().decode()

    def mode(self, path):
        return stat.S_IMODE((self / path).stat().st_mode)

    def refuses(self, spec):
        """The message for input that must be refused before anything has changed."""
        before = self.state(identity=True)
        message = self.apply(spec, status=2).stderr
        assert self.state(identity=True) == before
        return message

    def fails(self, spec):
        """The message of a step that fails, in the plan too, and leaves the tree as it was."""
        before = self.state(identity=True)
        planned, applied = self.plan(spec, status=1), self.apply(spec, status=1)
        assert planned.with_status("failed") == applied.with_status("failed")
        assert self.state(identity=True) == before
        return applied.stderr

    def apply_killed(self, spec, moment):
        """Dies at the nth moment before or after a mutation. False if the run ended first."""
        moments = itertools.count()

        def die(*_):
            # Every later mutation is stopped too, so no clean-up handler changes anything.
            if next(moments) >= moment:
                raise Killed

        mutations.observers.append(die)
        try:
            self.apply(spec)
        except Killed:
            return True
        finally:
            mutations.observers.remove(die)
        return False

    def state(self, identity=False):
        """Each path's kind, mode, owner and content; with `identity`, a rewrite shows too."""
        state = {}
        for path in self.path.rglob("*"):
            name = str(path.relative_to(self.path))
            if not name.startswith(BOOKKEEPING):
                found = path.lstat()
                content = os.readlink(path) if path.is_symlink() else None
                content = path.read_bytes() if stat.S_ISREG(found.st_mode) else content
                state[name] = (oct(found.st_mode), found.st_uid, found.st_gid, content)
                if identity and not path.is_dir():
                    state[name] += (found.st_ino, found.st_mtime_ns)
        return state


def check_step(folder, spec, changed_spec, drift, prepare=lambda root: None, removable=True):
    """First run, replay, drift, changed input, removal, and a kill at every mutation."""
    names = itertools.count()

    def fresh(*specs):
        root = Root(Path(folder) / str(next(names)))
        prepare(root)
        for each in specs:
            root.apply(each)
        return root

    def converges(root, each, wanted):
        before = root.state(identity=True)
        planned = root.plan(each).with_status("changed")
        assert root.state(identity=True) == before
        assert planned and root.apply(each).with_status("changed") == planned
        assert root.state() == wanted, _differences(root.state(), wanted)
        before = root.state(identity=True)
        assert root.apply(each).report["changed"] == 0
        assert root.state(identity=True) == before

    untouched, first, second = fresh().state(), fresh(spec).state(), fresh(changed_spec).state()
    assert untouched != first != second
    root = fresh()
    converges(root, spec, first)
    drift(root)
    converges(root, spec, first)
    converges(root, changed_spec, second)
    journeys = [((), spec, first), ((spec,), changed_spec, second)]
    if removable:
        converges(root, {}, untouched)
        journeys.append(((spec,), {}, untouched))
    for earlier, each, wanted in journeys:
        # The moment after one mutation leaves the same tree as the moment before the next.
        for moment in itertools.count(1, 1 if SOAK else 2):
            root = fresh(*earlier)
            if not root.apply_killed(each, moment):
                break
            root.apply(each)
            assert root.state() == wanted, (moment, _differences(root.state(), wanted))


def _differences(found, wanted):
    names = [name for name in {*found, *wanted} if found.get(name) != wanted.get(name)]
    return {name: {"found": found.get(name), "wanted": wanted.get(name)} for name in names}
