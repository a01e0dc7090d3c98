"""One run at a time. The kernel drops the lock with its process, so none is ever stale."""

from __future__ import annotations

import fcntl
import os
import time
from contextlib import contextmanager
from typing import Callable, Iterator

from nodeprep.config.errors import StepError
from nodeprep.host.files import Files

RUN_DIRECTORY = "/run/nodeprep"
LOCK_PATH = f"{RUN_DIRECTORY}/lock"
_POLL_SECONDS = 0.02


@contextmanager
def run_lock(files: Files, seconds: float, waiting: Callable[[str], None]) -> Iterator[None]:
    with files.tree.locate("/run") as place:
        _make_directory(place.name, 0o755, place.directory)
    with files.tree.locate(RUN_DIRECTORY) as place:
        _make_directory(place.name, 0o700, place.directory)
    with files.tree.locate(LOCK_PATH) as place:
        descriptor = place.open(os.O_RDWR | os.O_CREAT | os.O_APPEND)
    try:
        deadline = time.monotonic() + seconds
        if not _try_lock(descriptor):
            waiting("waiting for another nodeprep run to end")
            while not _try_lock(descriptor):
                if time.monotonic() > deadline:
                    raise StepError(
                        f"another nodeprep run still holds {LOCK_PATH} after {seconds:g} "
                        "seconds; let it end, then run this again"
                    )
                time.sleep(_POLL_SECONDS)
        if files.tree.root == "/" and os.fstat(descriptor).st_size:
            from nodeprep.host import orphans

            orphans.outwait(descriptor, deadline, waiting)
        files.mutations.lock = descriptor
        yield
        if os.fstat(descriptor).st_size:
            os.ftruncate(descriptor, 0)
    finally:
        files.mutations.lock = None
        os.close(descriptor)


def _make_directory(name: str, mode: int, parent: int) -> None:
    """Unlike `Files.make_directory`, this is safe before the lock is held."""
    try:
        os.mkdir(name, mode, dir_fd=parent)
    except FileExistsError:
        return
    os.chmod(name, mode, dir_fd=parent)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
