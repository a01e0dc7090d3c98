"""Reads and changes files under the root. Every change is atomic, and on disk when it returns."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from nodeprep.config.errors import StepError
from nodeprep.host.mutations import Mutations
from nodeprep.host.paths import Place, Tree

_ABSENT = (FileNotFoundError, NotADirectoryError)
# One run at a time means that one name is enough, and that a killed run's leftover is reused.
TEMPORARY_NAME = ".nodeprep-new"
KEEP = -1  # as a uid or gid: whoever runs nodeprep, or the present owner


class Files:
    def __init__(self, root: str, mutations: Mutations) -> None:
        self.tree = Tree(root)
        self._mutation = mutations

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
            with self.tree.locate(path) as place:
                descriptor = place.open(os.O_RDONLY)
        except _ABSENT:
            return None
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise StepError(f"{path} is not a regular file; move it out of the way")
            with open(descriptor, "rb", closefd=False) as file:
                return file.read(limit)
        finally:
            os.close(descriptor)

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
            return os.path.join(self.resolve(os.path.dirname(path)), os.path.basename(path))

    def names(self, directory: str) -> list[str]:
        """A directory's entries in order; none when it is absent."""
        try:
            with self.tree.locate(directory) as place:
                descriptor = place.open(os.O_RDONLY | os.O_DIRECTORY)
        except _ABSENT:
            return []
        try:
            return sorted(os.listdir(descriptor))
        finally:
            os.close(descriptor)

    def missing_parents(self, path: str) -> list[str]:
        """The directories that writing `path` would make, outermost first."""
        parent = os.path.dirname(path)
        return [] if self.exists(parent) else [*self.missing_parents(parent), parent]

    def write(
        self, path: str, content: bytes | str, mode: int = 0o644, uid: int = KEEP, gid: int = KEEP
    ) -> None:
        """Replaces the file. It is staged beside its place, so it gets that directory's label."""
        self._make_parents(path)
        with self._mutation(f"write {path}"), self.tree.locate(path) as place:
            staged = _staging_place(place)
            try:
                with open(staged.open(os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb") as file:
                    file.write(as_bytes(content))
                    file.flush()
                    _set_attributes(file.fileno(), mode, uid, gid)
                _move(staged, place)
            except BaseException:
                _staging_place(place)
                raise

    def append(self, path: str, content: bytes | str) -> None:
        """Adds to an existing file. A crash can leave only part of it written."""
        with self._mutation(f"append to {path}"), self.tree.locate(path) as place:  # noqa: SIM117
            with open(place.open(os.O_WRONLY | os.O_APPEND), "ab") as file:
                file.write(as_bytes(content))
                file.flush()
                os.fsync(file.fileno())

    def create_empty(self, path: str, mode: int) -> None:
        """Makes a file unless one has appeared meanwhile, whose inode is then kept."""
        self._make_parents(path)
        with self._mutation(f"create {path}"), self.tree.locate(path) as place:
            with suppress(FileExistsError):  # noqa: SIM117
                with open(place.open(os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                    _set_attributes(file.fileno(), mode, KEEP, KEEP)
            place.sync_directory()

    def make_directory(
        self, path: str, mode: int = 0o755, uid: int = KEEP, gid: int = KEEP
    ) -> None:
        """Makes it and its parents. An existing directory is left as it is."""
        if self.exists(path):
            return
        self._make_parents(path)
        with self._mutation(f"make directory {path}"), self.tree.locate(path) as place:
            # Staged, so that it never stands there with the umask's mode.
            staged = _staging_place(place)
            os.mkdir(staged.name, 0o700, dir_fd=staged.directory)
            _set_attributes_at(staged, mode, uid, gid)
            _move(staged, place)

    def set_attributes(self, path: str, mode: int, uid: int = KEEP, gid: int = KEEP) -> None:
        """For directories. A file is written anew, since it may be a hard link to another."""
        with self._mutation(f"set mode and owner of {path}"), self.tree.locate(path) as place:
            _set_attributes_at(place, mode, uid, gid)

    def symlink(self, path: str, target: str) -> None:
        self._make_parents(path)
        with self._mutation(f"link {path}"), self.tree.locate(path, follow=False) as place:
            staged = _staging_place(place)
            os.symlink(target, staged.name, dir_fd=staged.directory)
            _move(staged, place)

    def rename(self, source: str, destination: str) -> None:
        """Within one filesystem; across two it raises OSError with EXDEV."""
        self._make_parents(destination)
        with self._mutation(f"rename {source}"):  # noqa: SIM117
            with self.tree.locate(source, follow=False) as old:
                with self.tree.locate(destination, follow=False) as new:
                    _move(old, new)
                old.sync_directory()

    def remove(self, path: str) -> None:
        """Removes a file, a link or an empty directory, if it is there."""
        if self.stat(path, follow=False) is None:
            return
        with self._mutation(f"remove {path}"), self.tree.locate(path, follow=False) as place:
            _remove(place)
            place.sync_directory()

    def _make_parents(self, path: str) -> None:
        self.make_directory(os.path.dirname(path))


def as_bytes(content: bytes | str) -> bytes:
    return content.encode(errors="surrogateescape") if isinstance(content, str) else content


def _staging_place(beside: Place) -> Place:
    """An unused name in the same directory. It borrows the descriptor of `beside`."""
    staged = Place(beside.directory, TEMPORARY_NAME, beside.path)
    with suppress(FileNotFoundError):
        _remove(staged)
    return staged


def _remove(place: Place) -> None:
    try:
        os.unlink(place.name, dir_fd=place.directory)
    except IsADirectoryError:
        os.rmdir(place.name, dir_fd=place.directory)


def _move(old: Place, new: Place) -> None:
    os.rename(old.name, new.name, src_dir_fd=old.directory, dst_dir_fd=new.directory)
    new.sync_directory()


def _set_attributes(descriptor: int, mode: int, uid: int, gid: int) -> None:
    # A change of owner clears the set-id bits, so it comes first.
    os.fchown(descriptor, uid, gid)
    os.fchmod(descriptor, mode)
    os.fsync(descriptor)


def _set_attributes_at(place: Place, mode: int, uid: int, gid: int) -> None:
    descriptor = place.open(os.O_RDONLY | os.O_DIRECTORY)
    try:
        _set_attributes(descriptor, mode, uid, gid)
    finally:
        os.close(descriptor)
