"""Moves of a file that are safe to replay.

moves:
  - from: /etc/eks/iptables-restore.service
    to: /etc/systemd/system/iptables-restore.service
    optional: true
"""

from __future__ import annotations

import os
import stat
from functools import partial
from typing import Iterator

from nodeprep.config.errors import InputError, StepError
from nodeprep.config.fields import AbsolutePath, Boolean, Entry, Key, ListOf, Record
from nodeprep.engine.context import Context
from nodeprep.engine.ownership import Claim
from nodeprep.engine.records import digest
from nodeprep.engine.step import Change, Phase, Skipped, Step, Unknown, Use
from nodeprep.host.systemd import UNIT_DIRECTORY
from nodeprep.steps import managed, shared_keys

_ENTRY = {
    "from": Key(AbsolutePath(), "The file to move.", required=True),
    "to": Key(AbsolutePath(), "Its new path, with its name.", required=True),
    "optional": Key(Boolean(), "Skip the move when neither path exists.", default=False),
    "replace": Key(
        Boolean(),
        "Set a different file at `to` aside as `<to>.nodeprep-<checksum>`, instead of failing.",
        default=False,
    ),
    "restart": shared_keys.RESTART,
}
KEY = Key(
    ListOf(Record(_ENTRY)),
    "Files to move once. A file that bootstrap.sh needs for itself is copied instead.",
)
# What bootstrap.sh takes, and where it puts each.
CONSUMED = {
    "/etc/eks/iptables-restore.service": f"{UNIT_DIRECTORY}/iptables-restore.service",
    "/etc/eks/containerd/containerd-config.toml": "/etc/containerd/config.toml",
    "/etc/eks/containerd/sandbox-image.service": f"{UNIT_DIRECTORY}/sandbox-image.service",
    "/etc/eks/containerd/kubelet-containerd.service": f"{UNIT_DIRECTORY}/kubelet.service",
}
_WRITTEN_BY_BOOTSTRAP = "/etc/kubernetes/pki/ca.crt"


class MoveStep(Step):
    phase = Phase.PATHS
    placed_by_path = True

    def __init__(self, entry: Entry) -> None:
        super().__init__(f"move:{entry['from']}", entry.where)
        if entry["from"] == entry["to"]:
            raise InputError("from and to are the same path; change one", entry.where)
        self._entry = entry
        self._copies = entry["from"] in CONSUMED
        # Lines may be kept in the moved file; kept in the source, they would bring it back.
        self.paths = {entry["from"]: Use.MOVE if self._copies else Use.FILE, entry["to"]: Use.MOVE}

    def observe(self, context: Context) -> Iterator[Change]:
        path, _ = _regular_file(context, self._entry["to"])
        claim = context.owned.hold(path)
        # When `to` has changed, this brings the file back from where it went before.
        yield from context.owned.release_unheld(context)
        source, old = _regular_file(context, self._entry["from"])
        new = context.host.files.stat(path)
        same_inode = old and new and old.st_ino and os.path.samestat(old, new)
        if source == path or (same_inode and old and old.st_nlink == 1):
            raise StepError(f"{source} and {path} are one file; drop this move")
        if claim:
            context.owned.record(path, {**claim, "restarts": list(self._entry["restart"])})
        if self._copies and (old or new or claim):
            yield from self._copy(context, source, path, claim)
        elif old:
            yield from self._move(context, source, path, claim)
        elif not new and not self._entry["optional"]:
            raise context.missing(
                f"neither {source} nor {path} exists; correct the path, or add `optional: true`"
            )
        elif not new:
            if context.unforeseeable:
                raise Unknown(f"depends on {context.unforeseeable[-1]}, which may bring {source}")
            raise Skipped(f"neither {source} nor {path} exists")
        if context.owned.hold(path):
            yield from managed.labelled(context, path, stat.S_IFREG, None)

    def _move(
        self, context: Context, source: str, path: str, old: Claim | None
    ) -> Iterator[Change]:
        files = context.host.files
        claim = self._claim(source, path, digest(files.chunks(source)), old)
        if files.exists(path) and digest(files.chunks(path)) == claim["digest"]:
            remove = partial(files.remove, source)
            description = f"remove {source}, which is already at {path}"
            claim = old or {**claim, "shared": True}
            yield managed.path_change(description, source, remove, claim=(path, claim))
            return
        yield from self._set_aside(context, path, claim)
        managed.scaffold(context, files.missing_parents(path))
        yield _moving(context, source, path, claim, record=True)

    def _copy(
        self, context: Context, source: str, path: str, old: Claim | None
    ) -> Iterator[Change]:
        """After the first run both files are the script's, and only a lost copy is made again."""
        files = context.host.files
        if old and files.exists(path) and not old.get("pending"):
            return
        origin = source if files.exists(source) else path
        status = files.stat(origin)
        if old and origin == path:
            content, attributes = context.owned.kept(old["digest"]), old["attributes"]
        else:
            content = files.read(origin) or b""
            attributes = managed.attributes(status) if status else []
        claim = self._claim(source, path, context.owned.keep(content), old)
        claim.update(kept=[claim["digest"]], attributes=attributes, pending=True)
        if old is None and files.read(path) == content:
            claim["shared"] = True
        elif files.read(path) != content:
            yield from self._set_aside(context, path, claim)
        for each, verb in ((source, "put back"), (path, f"copy {source} to")):
            if not files.exists(each):
                managed.scaffold(context, files.missing_parents(each))
                write = partial(files.write, each, content, *attributes)
                restarts = claim["restarts"] if each == path else ()
                yield managed.path_change(
                    f"{verb} {each}", each, write, restarts=restarts, claim=(path, dict(claim))
                )
        context.owned.record(path, {**claim, "pending": False})

    def _claim(self, source: str, path: str, name: str, old: Claim | None) -> Claim:
        new = {"undo": "moves", "path": path, "source": source, "digest": name}
        return {**(old or {}), **new, "restarts": list(self._entry["restart"])}

    def _set_aside(self, context: Context, path: str, claim: Claim) -> Iterator[Change]:
        files = context.host.files
        if not files.exists(path):
            return
        if not self._entry["replace"]:
            raise StepError(
                f"{path} exists and differs from {claim['source']}; remove the one that you "
                "don't want, or add `replace: true`"
            )
        aside = f"{path}.nodeprep-{digest(files.chunks(path))[:12]}"
        claim.setdefault("aside", aside)
        yield _moving(context, path, aside, claim, record=True)


def steps(entries: list[Entry]) -> list[Step]:
    return [MoveStep(entry) for entry in entries]


def undo(context: Context, claim: Claim) -> Iterator[Change]:
    files, path, source = context.host.files, claim["path"], claim["source"]
    if managed.is_rerouted(context, path) or managed.is_rerouted(context, source):
        return

    def holds_content(each: str) -> bool:
        status = files.stat(each, follow=False)
        is_file = status is not None and stat.S_ISREG(status.st_mode)
        return is_file and digest(files.chunks(each)) == claim["digest"]

    taken_over = CONSUMED.get(source) == path and files.exists(_WRITTEN_BY_BOOTSTRAP)
    has_source = files.stat(source, follow=False) is not None
    if taken_over:
        context.note(f"{path} stays, because bootstrap.sh installs it too")
    elif not holds_content(path) or (has_source and not holds_content(source)):
        if files.exists(path) and not holds_content(source):
            context.note(f"{path} stays, because it or {source} has changed since the move")
    elif not claim.get("shared"):
        remove = partial(files.remove, path)
        removal = managed.path_change(f"remove {path}", path, remove, restarts=claim["restarts"])
        yield removal if has_source else _moving(context, path, source, claim)
    elif not has_source:
        status = files.stat(path)
        attributes = managed.attributes(status) if status else []
        copy = partial(files.write, source, files.chunks(path), *attributes, like=path)
        yield managed.path_change(f"put back {source}", source, copy)
    if "aside" in claim and files.exists(claim["aside"]) and not files.exists(path):
        yield _moving(context, claim["aside"], path, claim)
    managed.forget_label(context, path)
    yield from managed.prune(context, os.path.dirname(path))


def _moving(context: Context, old: str, new: str, claim: Claim, *, record: bool = False) -> Change:
    change = managed.path_change(
        f"move {old} to {new}",
        new,
        partial(context.host.files.move, old, new),
        restarts=claim["restarts"],
        claim=(claim["path"], dict(claim)) if record else None,
    )
    change.reload = change.reload or managed.is_read_by_systemd(old)
    return change


def _regular_file(context: Context, path: str) -> tuple[str, os.stat_result | None]:
    """The path with its directory resolved, and the file's status if it is there."""
    directory, name = os.path.split(path)
    path = os.path.join(context.host.files.resolve(directory), name)
    status = context.host.files.stat(path, follow=False)
    if status and not stat.S_ISREG(status.st_mode):
        raise StepError(
            f"{path} is not a regular file; give the file's whole path in from and to, and "
            "move a directory or a link with a command"
        )
    return path, status
