"""A temporary root, and the checks that every step gets on one."""

import contextlib
import io
import json
import os
import stat
from pathlib import Path

from nodeprep.cli.main import main
from nodeprep.host import mutations

HEADER = "apiVersion: nodeprep/v1\nkind: NodePrep\n"
# Records, history and the lock are not part of the node that a run should arrive at.
BOOKKEEPING = ("var/lib/nodeprep", "run/nodeprep")
KILLED = 137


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
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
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
        assert outcome.status == status, outcome.stdout + outcome.stderr
        return outcome

    def apply(self, spec=None, *options, status=0):
        return self.run("apply", spec, *options, status=status)

    def plan(self, spec=None, *options, status=0):
        return self.run("plan", spec, *options, status=status)

    def apply_killed(self, spec, moment):
        """Dies at the nth moment before or after a mutation. False if the run ended first."""
        child = os.fork()
        if child == 0:
            moments = iter(range(1_000_000))
            mutations.observers.append(lambda *_: next(moments) == moment and os._exit(KILLED))
            try:
                self.apply(spec)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.WEXITSTATUS(os.waitpid(child, 0)[1])
        assert status in (0, KILLED)
        return status == KILLED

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
    names = iter(range(1_000_000))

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
        assert root.state() == wanted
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
        for moment in range(1_000_000):
            root = fresh(*earlier)
            if not root.apply_killed(each, moment):
                break
            root.apply(each)
            assert root.state() == wanted, f"killed at moment {moment}"
