"""Reads and changes files under the root. Every change is atomic, and on disk when it returns."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress
from typing import Iterable, Iterator

from nodeprep.config.errors import StepError
from nodeprep.host import selinux, staging
from nodeprep.host.mutations import Mutations
from nodeprep.host.paths import Tree

_ABSENT = (FileNotFoundError, NotADirectoryError)
KEEP = -1  # as a uid or gid: whoever runs nodeprep, or for a directory its present owner
_CHUNK_BYTES = 1024 * 1024


class Files:
    def __init__(self, root: str, mutations: Mutations) -> None:
        self.tree = Tree(root)
        self.mutations = mutations
        self.selinux = selinux.Policy(self)

    def is_rehearsed(self, path: str) -> bool:
        """Whether what is there is only what a plan expects."""
        return False

    def stat(self, path: str, *, follow: bool = True) -> os.stat_result | None:
        try:
            with self.tree.locate(path, follow=follow) as place:
                return os.lstat(place.name, dir_fd=place.directory)
        except _ABSENT:
            return None

    def exists(self, path: str) -> bool:
        return self.stat(path) is not None

    def read(self, path: str, limit: int = -1) -> bytes | None:
        """A regular file's content, or None when it is absent."""
        try:
            descriptor = self._open_regular(path)
        except _ABSENT:
            return None
        with open(descriptor, "rb") as file:
            return file.read(limit)

    def chunks(self, path: str) -> Iterator[bytes]:
        """The content of an existing file of any size."""
        with open(self._open_regular(path), "rb") as file:
            yield from iter(lambda: file.read(_CHUNK_BYTES), b"")

    def read_text(self, path: str) -> str | None:
        """Bytes that aren't UTF-8 survive a round trip through `write`."""
        content = self.read(path)
        return None if content is None else content.decode(errors="surrogateescape")

    def read_link(self, path: str) -> str | None:
        status = self.stat(path, follow=False)
        if status is None or not stat.S_ISLNK(status.st_mode):
            return None
        with self.tree.locate(path, follow=False) as place:
            return os.readlink(place.name, dir_fd=place.directory)

    def resolve(self, path: str) -> str:
        """The path with its links followed, as far as it exists."""
        try:
            with self.tree.locate(path) as place:
                return place.path
        except _ABSENT:
            parent = self.resolve(os.path.dirname(path))
            path = os.path.normpath(os.path.join(parent, os.path.basename(path)))
            target = self.read_link(path)
            return path if target is None else self.resolve(os.path.join(parent, target))

    def names(self, directory: str) -> list[str]:
        """A directory's entries in order; none when it is absent."""
        return sorted(self.scan(directory))

    def scan(self, directory: str) -> Iterator[str]:
        """The same in any order, for a caller that may stop early."""
        try:
            with self.tree.locate(directory) as place:
                descriptor = place.open(os.O_RDONLY | os.O_DIRECTORY)
        except _ABSENT:
            return
        try:
            with os.scandir(descriptor) as entries:
                yield from (entry.name for entry in entries)
        finally:
            os.close(descriptor)

    def label(self, path: str) -> str | None:
        """The SELinux label of a file or directory, if it has one."""
        try:
            with self.tree.locate(path) as place:
                found = os.getxattr(place.alias, selinux.ATTRIBUTE, follow_symlinks=False)
        except OSError:
            return None
        return found.rstrip(b"\0").decode(errors="replace")

    def missing_parents(self, path: str) -> list[str]:
        """The directories that writing `path` would make, outermost first."""
        parent = os.path.dirname(path)
        status = self.stat(parent)
        if status is None:
            parent = self.resolve(parent)
            return [*self.missing_parents(parent), parent]
        if not stat.S_ISDIR(status.st_mode):
            raise StepError(f"{parent} is not a directory; move it out of the way")
        return []

    def write(
        self,
        path: str,
        content: bytes | str | Iterable[bytes],
        mode: int = 0o644,
        uid: int = KEEP,
        gid: int = KEEP,
        *,
        label: str | None = None,
        like: str | None = None,
    ) -> None:
        """Replaces the file, with the extended attributes of the file `like`, such as an ACL.

        Its SELinux label is `label`, or that of the file it replaces, or the policy's.
        """
        path = self._prepare(path)
        if self.selinux.enabled:
            label = label or self.label(path) or self.selinux.label_for(path, stat.S_IFREG)
        extended = self._extended_attributes(like) if like else {}
        with self.mutations(f"write {path}"), self.tree.locate(path) as place:
            staged = staging.beside(place)
            try:
                with open(staged.open(os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb") as file:
                    whole = isinstance(content, (bytes, str))
                    file.writelines([as_bytes(content)] if whole else content)  # type: ignore
                    file.flush()
                    staging.set_label(staged, label)
                    staging.set_attributes(file.fileno(), mode, uid, gid, extended)
                staging.rename(staged, place)
            except BaseException:
                with suppress(OSError):
                    staging.remove(staged)
                raise

    def append(self, path: str, content: bytes | str) -> None:
        """Adds to an existing file. A crash can leave only part of it written."""
        with self.mutations(f"append to {path}"), self.tree.locate(path) as place:  # noqa: SIM117
            with open(place.open(os.O_WRONLY | os.O_APPEND), "ab") as file:
                file.write(as_bytes(content))
                file.flush()
                os.fsync(file.fileno())

    def create_empty(self, path: str, mode: int) -> None:
        """Makes a file unless one has appeared meanwhile, whose inode is then kept."""
        path = self._prepare(path)
        label = self.selinux.label_for(path, stat.S_IFREG)
        with self.mutations(f"create {path}"), self.tree.locate(path) as place:
            with suppress(FileExistsError):  # noqa: SIM117
                with open(place.open(os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                    staging.set_label(place, label)
                    staging.set_attributes(file.fileno(), mode, KEEP, KEEP)
            place.sync_directory()

    def make_directory(
        self,
        path: str,
        mode: int = 0o755,
        uid: int = KEEP,
        gid: int = KEEP,
        *,
        label: str | None = None,
    ) -> None:
        """Makes it and its parents. An existing directory is left as it is."""
        if self.exists(path):
            return
        path = self._prepare(path)
        label = label or self.selinux.label_for(path, stat.S_IFDIR)
        with self.mutations(f"make directory {path}"), self.tree.locate(path) as place:
            # Staged, so that it never stands there with the umask's mode.
            staged = staging.beside(place)
            os.mkdir(staged.name, 0o700, dir_fd=staged.directory)
            staging.set_label(staged, label)
            staging.set_directory_attributes(staged, mode, uid, gid)
            staging.rename(staged, place)

    def set_label(self, path: str, label: str) -> None:
        with self.mutations(f"label {path}"), self.tree.locate(path) as place:
            status = os.lstat(place.name, dir_fd=place.directory)
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                raise StepError(f"{path} is a hard link, so it is not labelled; make it a copy")
            staging.set_label(place, label)

    def set_attributes(self, path: str, mode: int, uid: int = KEEP, gid: int = KEEP) -> None:
        """For directories. A file is written anew, since it may be a hard link to another."""
        with self.mutations(f"set mode and owner of {path}"), self.tree.locate(path) as place:
            staging.set_directory_attributes(place, mode, uid, gid)

    def symlink(self, path: str, target: str) -> None:
        self._make_parents(path)
        label = self.selinux.label_for(path, stat.S_IFLNK)
        with self.mutations(f"link {path}"), self.tree.locate(path, follow=False) as place:
            staged = staging.beside(place)
            os.symlink(target, staged.name, dir_fd=staged.directory)
            staging.set_label(staged, label)
            staging.rename(staged, place)

    def move(self, source: str, destination: str) -> None:
        """Moves a regular file. Across filesystems a crash can leave it in both places."""
        try:
            self.rename(source, destination)
        except OSError as error:
            status = self.stat(source)
            if error.errno != errno.EXDEV or status is None:
                raise
            attributes = (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid)
            self.write(destination, self.chunks(source), *attributes, like=source)
            self.remove(source)

    def rename(self, source: str, destination: str) -> None:
        """Within one filesystem; across two it raises OSError with EXDEV."""
        self._make_parents(destination)
        with self.mutations(f"rename {source}"):  # noqa: SIM117
            with self.tree.locate(source, follow=False) as old:
                with self.tree.locate(destination, follow=False) as new:
                    staging.rename(old, new)
                old.sync_directory()

    def remove(self, path: str) -> None:
        """Removes a file, a link or an empty directory, if it is there."""
        if self.stat(path, follow=False) is None:
            return
        with self.mutations(f"remove {path}"), self.tree.locate(path, follow=False) as place:
            staging.remove(place)
            place.sync_directory()

    def _make_parents(self, path: str) -> None:
        self.make_directory(os.path.dirname(path))

    def _prepare(self, path: str) -> str:
        """Resolves the path and makes its parents, also those of a link's target."""
        resolved = self.resolve(path)
        self._make_parents(resolved)
        return resolved

    def _open_regular(self, path: str) -> int:
        with self.tree.locate(path) as place:
            # Merely opening a device can set it off, so the kind is checked before and after.
            if not stat.S_ISREG(os.lstat(place.name, dir_fd=place.directory).st_mode):
                raise not_regular(path)
            descriptor = place.open(os.O_RDONLY)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise not_regular(path)
        return descriptor

    def _extended_attributes(self, path: str) -> dict[str, bytes]:
        with suppress(OSError), open(self._open_regular(path), "rb") as file:
            names = set(os.listxattr(file.fileno())) - {selinux.ATTRIBUTE}
            return {name: os.getxattr(file.fileno(), name) for name in names}
        return {}


def not_regular(path: str) -> StepError:
    return StepError(f"{path} is not a regular file; move it out of the way")


def as_bytes(content: bytes | str) -> bytes:
    return content.encode(errors="surrogateescape") if isinstance(content, str) else content
