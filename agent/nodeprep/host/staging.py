"""The parts of an atomic change: make it under a spare name, finish it, and rename it."""

from __future__ import annotations

import errno
import os
from contextlib import suppress

from nodeprep.host import selinux
from nodeprep.host.paths import Place

# One run at a time means that one name is enough, and that a killed run's leftover is reused.
TEMPORARY_NAME = ".nodeprep-new"


def beside(place: Place) -> Place:
    """An unused name in the same directory. It borrows the descriptor of `place`."""
    staged = Place(place.directory, TEMPORARY_NAME, place.path)
    with suppress(FileNotFoundError):
        remove(staged)
    return staged


def remove(place: Place) -> None:
    try:
        os.unlink(place.name, dir_fd=place.directory)
    except IsADirectoryError:
        os.rmdir(place.name, dir_fd=place.directory)


def rename(old: Place, new: Place) -> None:
    os.rename(old.name, new.name, src_dir_fd=old.directory, dst_dir_fd=new.directory)
    new.sync_directory()


def set_label(place: Place, label: str | None) -> None:
    if label:
        _set_extended(place.alias, selinux.ATTRIBUTE, label.encode() + b"\0")


def _set_extended(target: int | str, name: str, value: bytes) -> None:
    try:
        os.setxattr(target, name, value, follow_symlinks=isinstance(target, int))
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise


def set_attributes(
    descriptor: int, mode: int, uid: int, gid: int, extended: dict[str, bytes] | None = None
) -> None:
    # A change of owner clears the set-id bits and capabilities, so it comes first.
    os.fchown(descriptor, uid, gid)
    for name, value in (extended or {}).items():
        _set_extended(descriptor, name, value)
    os.fchmod(descriptor, mode)
    os.fsync(descriptor)


def set_directory_attributes(place: Place, mode: int, uid: int, gid: int) -> None:
    descriptor = place.open(os.O_RDONLY | os.O_DIRECTORY)
    try:
        set_attributes(descriptor, mode, uid, gid)
    finally:
        os.close(descriptor)
