"""Resolves a path inside a root, one name at a time, so that no link can redirect a write."""

from __future__ import annotations

import errno
import os
import stat

from nodeprep.config.errors import StepError

MAX_LINKS = 40  # the kernel's own limit
# A Python built on an old glibc lacks the name. The value is that of x86-64 and arm64.
_PATH_ONLY = getattr(os, "O_PATH", 0o10000000)
_DIRECTORY = _PATH_ONLY | os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC


class Place:
    """A name in an open directory. The name itself need not exist."""

    def __init__(self, directory: int, name: str, path: str) -> None:
        self.directory = directory
        self.name = name
        self.path = path

    def __enter__(self) -> Place:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        os.close(self.directory)
        if isinstance(error, OSError):
            error.filename = self.path

    def open(self, flags: int, mode: int = 0o600) -> int:
        flags |= os.O_NOFOLLOW | os.O_CLOEXEC | os.O_NONBLOCK
        return os.open(self.name, flags, mode, dir_fd=self.directory)

    @property
    def alias(self) -> str:
        """A path to it through the open directory, for calls that take no `dir_fd`."""
        return f"/proc/self/fd/{self.directory}/{self.name}"

    def sync_directory(self) -> None:
        descriptor = os.open(".", os.O_RDONLY | os.O_CLOEXEC, dir_fd=self.directory)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Tree:
    """Links are read as they would be after a chroot, so nothing leads out of the root."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._trusted_owners = {0, os.geteuid(), os.stat(root).st_uid}

    def locate(self, path: str, *, follow: bool = True) -> Place:
        """Raises FileNotFoundError or NotADirectoryError when a parent is missing."""
        opened = [os.open(self.root, _DIRECTORY & ~os.O_NOFOLLOW)]
        try:
            return self._walk(path, follow, opened)
        except OSError as error:
            error.filename = path
            raise
        finally:
            for descriptor in opened:
                os.close(descriptor)

    def _walk(self, path: str, follow: bool, opened: list[int]) -> Place:
        remaining = _names_reversed(path)
        walked: list[str] = []
        links = 0
        while remaining:
            name = remaining.pop()
            if name == "..":
                if walked:
                    walked.pop()
                    os.close(opened.pop())
                continue
            here = "/" + "/".join([*walked, name])
            target = self._link_target(opened[-1], name, here) if remaining or follow else None
            if target is not None:
                links += 1
                if links > MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                remaining += _names_reversed(target)
                if target.startswith("/"):
                    remaining += [".."] * len(walked)
            elif remaining:
                opened.append(os.open(name, _DIRECTORY, dir_fd=opened[-1]))
                walked.append(name)
            else:
                return Place(opened.pop(), name, here)
        return Place(opened.pop(), ".", "/" + "/".join(walked))

    def _link_target(self, directory: int, name: str, path: str) -> str | None:
        try:
            status = os.lstat(name, dir_fd=directory)
        except FileNotFoundError:
            return None
        if not stat.S_ISLNK(status.st_mode):
            return None
        parent = os.fstat(directory)
        strangers = {status.st_uid, parent.st_uid} - self._trusted_owners
        if strangers or parent.st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH:
            who = f"user {min(strangers)}" if strangers else "any user"
            raise StepError(
                f"{path} is a symbolic link that {who} can change, so it is not followed; "
                "remove it, or name its target instead"
            )
        return os.readlink(name, dir_fd=directory)


def _names_reversed(path: str) -> list[str]:
    return [name for name in reversed(path.split("/")) if name not in ("", ".")]


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")
