"""Lock files that must be regular files on every boot, before a pod's mount makes a directory.

lockFiles: [/run/xtables.lock]
"""

from __future__ import annotations

import os
import re
import stat
from functools import partial
from typing import Iterator

from nodeprep.config.errors import InputError, StepError, Where
from nodeprep.config.fields import AbsolutePath, Key, ListOf, Located
from nodeprep.engine.context import Context
from nodeprep.engine.step import Change, Phase, Step, Use
from nodeprep.steps.managed import managed_file

KEY = Key(
    ListOf(Located(AbsolutePath())),
    "Paths that must be regular files on every boot. An existing file is never replaced or "
    "removed, and an empty directory in its place is repaired.",
)
# As iptables makes its own: whoever can open a lock file can hold the lock.
_MODE = 0o600
# tmpfiles.d in systemd 219 has no quoting, and the path also names the entry's file.
_PLAIN_PATH = r"[A-Za-z0-9_./+@:-]{1,110}"


class LockFileStep(Step):
    phase = Phase.LOCK_FILES
    placed_by_path = True

    def __init__(self, path: str, where: Where) -> None:
        super().__init__(f"lockFile:{path}", where)
        if not re.fullmatch(_PLAIN_PATH, path):
            problem = "a lock file's path must be at most 110 letters, digits and signs of _./+@:-"
            raise InputError(problem, where)
        self._path = path
        name = path.replace("-", "--").replace("/", "-")
        self._entry_path = f"/etc/tmpfiles.d/nodeprep{name}.conf"
        self.paths = {path: Use.LOCK, self._entry_path: Use.FILE}

    def observe(self, context: Context) -> Iterator[Change]:
        files, path = context.host.files, self._path
        status = files.stat(path)
        if status and stat.S_ISDIR(status.st_mode) and not files.names(path):
            remove = partial(files.remove, files.resolve(path))
            yield Change(f"remove the empty directory {path}", remove, rehearse=remove)
            status = None
        if status is None:
            create = partial(files.create_empty, path, _MODE)
            yield Change(f"create {path}", create, rehearse=create)
        elif not stat.S_ISREG(status.st_mode):
            found = "a directory with content" if stat.S_ISDIR(status.st_mode) else "not a file"
            raise StepError(f"{path} is {found}; move it out of the way")
        yield from managed_file(context, self._entry_path, self._boot_entry())

    def _boot_entry(self) -> str:
        parent = os.path.dirname(self._path)
        # systemd 219 makes no parents for a file.
        is_lost = parent.startswith(("/run/", "/var/run/")) and not parent.endswith("/run/lock")
        directory = f"d {parent} - - - -\n" if is_lost else ""
        return f"{directory}f {self._path} {_MODE:04o} root root -\n"


def steps(paths: list[tuple[str, Where]]) -> list[Step]:
    return [LockFileStep(path, where) for path, where in paths]
