"""Reads what a command line names: a file, a folder or standard input, outside any `--root`."""

from __future__ import annotations

import os
import stat

from nodeprep.config.errors import InputError, Where

MAX_BYTES = 1024 * 1024
# Others in a folder are editors' and package managers' leftovers.
SUFFIXES = (".yaml", ".yml", ".json")


def read_source(path: str, *, must_be_trusted: bool = False) -> bytes:
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            if must_be_trusted and path != "-":
                refuse_if_others_can_write(path, os.fstat(file.fileno()))
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"can't be read: {error.strerror}", Where(path)) from None
    if len(content) > MAX_BYTES:
        raise InputError(f"is larger than the limit of {MAX_BYTES} bytes", Where(path))
    return content


def read_sources(path: str, *, must_be_trusted: bool) -> list[tuple[str, bytes]]:
    """Each file's name and content: one for a file, and those in a folder in name order."""
    if path == "-" or not os.path.isdir(path):
        return [(path, read_source(path, must_be_trusted=must_be_trusted))]
    if must_be_trusted:
        refuse_if_others_can_write(path, os.stat(path))
    paths = [os.path.join(path, name) for name in sorted(os.listdir(path)) if is_input(name)]
    return [(each, read_source(each, must_be_trusted=must_be_trusted)) for each in paths]


def is_input(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


def refuse_if_others_can_write(path: str, status: os.stat_result) -> None:
    """Whoever can write an input can run commands as root."""
    if stat.S_ISFIFO(status.st_mode):
        return
    owners = (0, int(os.environ.get("SUDO_UID") or 0))
    group_can_write = status.st_mode & stat.S_IWGRP and status.st_gid != 0
    if status.st_uid not in owners or group_can_write or status.st_mode & stat.S_IWOTH:
        raise InputError(
            "can be written by a user other than root; run `chown root: ...; chmod go-w ...` on it",
            Where(path),
        )
