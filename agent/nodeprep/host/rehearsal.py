"""The files as a plan sees them: the real ones, under the changes that it has rehearsed."""

from __future__ import annotations

import errno
import os
import stat
from typing import Iterable, Iterator

from nodeprep.host.files import KEEP, Files, as_bytes, not_regular
from nodeprep.host.mutations import Mutations
from nodeprep.host.paths import MAX_LINKS


class _Entry:
    """`content` is a link's target too. Without any, it is that of the real path `origin`."""

    def __init__(self, mode: int, uid: int, gid: int, content: bytes | None, origin: str = ""):
        uid, gid = os.geteuid() if uid == KEEP else uid, os.getegid() if gid == KEEP else gid
        self.status = os.stat_result((mode, 0, 0, 1, uid, gid, len(content or b""), 0, 0, 0))
        self.content = content
        self.origin = origin
        self.target = os.fsdecode(content or b"") if stat.S_ISLNK(mode) else None


class RehearsedFiles(Files):
    def __init__(self, root: str, mutations: Mutations) -> None:
        super().__init__(root, mutations)
        self._real = Files(root, mutations)
        # By directory, then by name. None stands for a removal.
        self._entries: dict[str, dict[str, _Entry | None]] = {}

    def is_rehearsed(self, path: str) -> bool:
        return self._find(path)[0]

    def stat(self, path: str, *, follow: bool = True) -> os.stat_result | None:
        rehearsed, entry, path = self._find(path, follow)
        if not rehearsed:
            return self._real.stat(path, follow=follow)
        return entry.status if entry else None

    def read(self, path: str, limit: int = -1) -> bytes | None:
        rehearsed, entry, path = self._find(path)
        if not rehearsed:
            return self._real.read(path, limit)
        if entry is None:
            return None
        if not stat.S_ISREG(entry.status.st_mode):
            raise not_regular(path)
        if entry.content is None:
            return self._real.read(entry.origin, limit)
        return entry.content if limit < 0 else entry.content[:limit]

    def chunks(self, path: str) -> Iterator[bytes]:
        rehearsed, entry, path = self._find(path)
        if rehearsed and not (entry and entry.origin):
            return iter([self.read(path) or b""])
        return self._real.chunks(entry.origin if entry else path)

    def read_link(self, path: str) -> str | None:
        rehearsed, entry, path = self._find(path, follow=False)
        if not rehearsed:
            return self._real.read_link(path)
        return entry.target if entry else None

    def resolve(self, path: str) -> str:
        return self._find(path)[2] if self._entries else self._real.resolve(path)

    def scan(self, directory: str) -> Iterator[str]:
        rehearsed, entry, directory = self._find(directory)
        changed = self._entries.get(directory, {})
        if not rehearsed or (entry and entry.origin):
            yield from (name for name in self._real.scan(directory) if name not in changed)
        yield from (name for name, each in changed.items() if each)

    def label(self, path: str) -> str | None:
        rehearsed, _, path = self._find(path)
        return None if rehearsed else self._real.label(path)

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
        whole = as_bytes(content) if isinstance(content, (bytes, str)) else b"".join(content)
        self._put(path, _Entry(stat.S_IFREG | mode, uid, gid, whole))

    def create_empty(self, path: str, mode: int) -> None:
        self.write(path, b"", mode)

    def make_directory(
        self,
        path: str,
        mode: int = 0o755,
        uid: int = KEEP,
        gid: int = KEEP,
        *,
        label: str | None = None,
    ) -> None:
        if not self.exists(path):
            self._put(path, _Entry(stat.S_IFDIR | mode, uid, gid, None))

    def set_attributes(self, path: str, mode: int, uid: int = KEEP, gid: int = KEEP) -> None:
        _, entry, path = self._find(path)
        origin = entry.origin if entry else path
        self._put(path, _Entry(stat.S_IFDIR | mode, uid, gid, None, origin))

    def symlink(self, path: str, target: str) -> None:
        link = _Entry(stat.S_IFLNK | 0o777, KEEP, KEEP, os.fsencode(target))
        self._put(path, link, follow=False)

    def move(self, source: str, destination: str) -> None:
        _, entry, source = self._find(source, follow=False)
        status = self.stat(source)
        if entry is None and status:
            entry = _Entry(status.st_mode, status.st_uid, status.st_gid, None, source)
        self._put(destination, entry, follow=False)
        self.remove(source)

    def remove(self, path: str) -> None:
        if self.stat(path, follow=False):
            self._put(path, None, follow=False)

    def _put(self, path: str, entry: _Entry | None, *, follow: bool = True) -> None:
        if not self.mutations.rehearsing:
            raise RuntimeError(f"a read-only run tried to change {path}")
        directory, name = os.path.split(self._walk(path, follow))
        self.make_directory(directory)
        self._entries.setdefault(directory, {})[name] = entry

    def _find(self, path: str, follow: bool = True) -> tuple[bool, _Entry | None, str]:
        """Whether the rehearsal decides what is there, what that is, and the resolved path."""
        if not self._entries:
            return False, None, path
        path = self._walk(path, follow)
        return (*self._entry(path), path)

    def _entry(self, path: str) -> tuple[bool, _Entry | None]:
        directory, name = os.path.split(path)
        if name in self._entries.get(directory, ()):
            return True, self._entries[directory][name]
        if not name:
            return False, None
        rehearsed, parent = self._entry(directory)
        return rehearsed and not (parent and parent.origin), None

    def _walk(self, path: str, follow: bool) -> str:
        remaining = path.split("/")[::-1]
        walked, links = "/", 0
        while remaining:
            here = os.path.normpath(os.path.join(walked, remaining.pop()))
            target = self._link_target(here) if remaining or follow else None
            if target is None:
                walked = here
                continue
            links += 1
            if links > MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            remaining += target.split("/")[::-1]
            walked = "/" if target.startswith("/") else walked
        return walked

    def _link_target(self, path: str) -> str | None:
        rehearsed, entry = self._entry(path)
        if rehearsed:
            return entry.target if entry else None
        target = self._real.read_link(path)
        if target is not None:
            self._real.stat(path)  # refuses a link that others can change
        return target
