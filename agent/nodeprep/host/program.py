"""Where nodeprep itself lives on a node, and the files that ship inside it."""

from __future__ import annotations

import os
import stat
import sys

# The same in every form: units, the hook and the gate all name this path.
EXECUTABLE = "/usr/bin/nodeprep"
LIBRARY = "/usr/lib/nodeprep"
SHIPPED_UNIT_DIRECTORY = "/usr/lib/systemd/system"
PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# Holds the package: a bundle, site-packages, or a checkout's source root.
SOURCE_ROOT = os.path.dirname(PACKAGE)


def shipped(folder: str) -> dict[str, bytes]:
    """The files under nodeprep/data/`folder`, by their paths within it."""
    return read_own(os.path.join(PACKAGE, "data", folder))


def read_own(directory: str) -> dict[str, bytes]:
    """The files under one of the running program's directories, be it in the single file."""
    archive = getattr(getattr(sys.modules[__name__], "__loader__", None), "archive", None)
    found = {}
    if archive:
        import zipfile

        prefix = os.path.relpath(directory, archive) + "/"
        with zipfile.ZipFile(archive) as zipped:
            for name in zipped.namelist():
                if name.startswith(prefix) and not name.endswith("/"):
                    found[name[len(prefix) :]] = zipped.read(name)
    else:
        for parent, children, names in os.walk(directory, followlinks=True):
            children[:] = [child for child in children if child != "__pycache__"]
            for path in (os.path.join(parent, name) for name in names):
                with open(path, "rb") as file:
                    found[os.path.relpath(path, directory)] = file.read()
    return dict(sorted(found.items()))


def running_build() -> str | None:
    """The name of the bundle that is running, or None in an ordinary Python environment."""
    return shipped("build").get("name", b"").decode() or None


def is_running_on(python: str) -> bool:
    return os.path.realpath(python) == base_python()


def base_python() -> str:
    """The running interpreter, outside any virtual environment."""
    return os.path.realpath(sys.executable)


def changeable_by_others(path: str) -> str | None:
    """The first of the path and its parents that someone other than root can change."""
    path = os.path.realpath(path)
    while path != "/":
        status = os.stat(path)
        if status.st_uid or (status.st_mode & 0o022 and not status.st_mode & stat.S_ISVTX):
            return path
        path = os.path.dirname(path)
    return None
