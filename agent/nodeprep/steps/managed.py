"""A file that a step keeps at a given content, and that goes away with the step."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress
from functools import partial
from typing import Any, Callable, Iterator, Sequence

from nodeprep.config.errors import StepError
from nodeprep.engine.context import Context
from nodeprep.engine.ownership import Claim
from nodeprep.engine.records import digest
from nodeprep.engine.step import Change
from nodeprep.host.files import KEEP, as_bytes, not_regular
from nodeprep.host.paths import is_within
from nodeprep.host.staging import TEMPORARY_NAME
from nodeprep.host.systemd import UNIT_DIRECTORY

_UNIT_DIRECTORIES = (
    UNIT_DIRECTORY,
    "/run/systemd/system",
    "/usr/lib/systemd/system",
    "/usr/local/lib/systemd/system",
    "/lib/systemd/system",
)
_LARGEST_DIFF = 256 * 1024
# What was made only to hold something else, and goes when it is empty.
SCAFFOLDING = "scaffolding"


class Download:
    """Content that is known by its checksum, and fetched only to be written."""

    def __init__(self, sha256: str, fetch: Callable[[], bytes]) -> None:
        self.sha256 = sha256
        self.fetch = fetch


def managed_file(
    context: Context,
    path: str,
    content: bytes | str | Download,
    *,
    mode: int = 0o644,
    uid: int = KEEP,
    gid: int = KEEP,
    restarts: Sequence[str] = (),
    secret: bool = False,
    label: str | None = None,
    undo: str = "managed",
) -> Iterator[Change]:
    """The changes that bring the file to this state, if it isn't there already.

    It is root's unless an owner is given. What stood there before is kept, and put back when no
    step holds the path any more. A file that is secret, or that others can't read, gets no diff.
    """
    files = context.host.files
    path = files.resolve(path)
    status = files.stat(path)
    if status and not stat.S_ISREG(status.st_mode):
        raise not_regular(path)
    context.owned.reserve(path, whole=True)
    claim = context.owned.hold(path)
    if context.host.privileged:
        uid, gid = max(uid, 0), max(gid, 0)
    wanted = content if isinstance(content, Download) else as_bytes(content)
    same = status is not None and _holds(context, path, wanted)
    if context.joiner_edits.watch(path, partial(_sha256, wanted)):
        context.note("the hand-off has rewritten it, and its version stays")
    elif same and status and has_attributes(status, mode, uid, gid):
        if claim:
            context.owned.record(path, {**claim, "restarts": list(restarts)})
    else:
        found = digest(files.chunks(path)) if status else None
        claim = claim or first_claim(context, path, status, undo)
        # A kill may fall on either side of the write, so both contents count as nodeprep's.
        written = [name for name in claim.get("written", []) if name == found]
        written.append(_sha256(wanted))
        shown = not secret and mode & stat.S_IROTH and (not status or status.st_mode & stat.S_IROTH)
        own_label = label if files.selinux.enabled else None
        write = partial(files.write, path, mode=mode, uid=uid, gid=gid, label=own_label)

        def new_content() -> bytes | Iterator[bytes]:
            if not isinstance(wanted, Download):
                return wanted
            return files.chunks(path) if same else b"" if context.planning else wanted.fetch()

        scaffold(context, files.missing_parents(path))
        yield path_change(
            f"set mode {mode:04o} and owner of {path}" if same else f"write {path}",
            path,
            lambda: write(new_content()),
            diff=file_diff(context, path, wanted) if shown and isinstance(wanted, bytes) else "",
            restarts=() if same else restarts,
            claim=(path, {**claim, "written": written, "restarts": list(restarts)}),
        )
    yield from labelled(context, path, stat.S_IFREG, label)


def undo(context: Context, claim: Claim) -> Iterator[Change]:
    files = context.host.files
    path = claim["path"]
    if is_rerouted(context, path):
        return
    status = files.stat(path, follow=False)
    is_file = status is not None and stat.S_ISREG(status.st_mode)
    found = digest(files.chunks(path)) if is_file else None
    known = [*claim["written"], *claim.get("kept", ()), *context.joiner_edits.edited_digests(path)]
    if (status and not is_file) or found not in (None, *known):
        context.note(f"{path} stays, because someone has changed it since nodeprep wrote it")
    elif "original" in claim:
        yield from put_back(context, claim, same=found == claim["kept"][0])
    elif found:
        yield path_change(
            f"remove {path}", path, partial(files.remove, path), restarts=claim["restarts"]
        )
    forget_label(context, path)
    context.joiner_edits.forget(path)
    yield from prune(context, os.path.dirname(path))


def is_rerouted(context: Context, path: str) -> bool:
    """Whether a link has appeared above a claimed path. What lies behind it is not nodeprep's."""
    directory = os.path.dirname(path)
    with suppress(StepError, OSError):
        if context.host.files.resolve(directory) == directory:
            return False
    context.note(f"{path} stays, because a link now leads it elsewhere")
    return True


def first_claim(context: Context, path: str, status: os.stat_result | None, undo: str) -> Claim:
    """Keeps the regular file that is about to be replaced, if there is one."""
    claim: Claim = {"undo": undo, "path": path}
    if status:
        claim["kept"] = [context.owned.keep(context.host.files.read(path) or b"")]
        claim["original"] = attributes(status)
    return claim


def put_back(context: Context, claim: Claim, *, same: bool) -> Iterator[Change]:
    files, path = context.host.files, claim["path"]
    status = files.stat(path, follow=False)
    if not (same and status and has_attributes(status, *claim["original"])):
        original = context.owned.kept(claim["kept"][0])
        restore = partial(files.write, path, original, *claim["original"])
        restarts = () if same else claim["restarts"]
        yield path_change(f"put back {path}", path, restore, restarts=restarts)


def path_change(description: str, path: str, action: Callable[[], object], **more: Any) -> Change:
    """A change that touches only `host.files`, so that a plan can rehearse it."""
    return Change(description, action, reload=is_read_by_systemd(path), rehearse=action, **more)


def is_read_by_systemd(path: str) -> bool:
    return any(is_within(path, directory) for directory in _UNIT_DIRECTORIES)


def attributes(status: os.stat_result) -> list[int]:
    return [stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid]


def has_attributes(status: os.stat_result, mode: int, uid: int, gid: int) -> bool:
    return all(each in (KEEP, found) for each, found in zip((mode, uid, gid), attributes(status)))


def scaffold(context: Context, paths: Sequence[str]) -> None:
    """Notes what the next change makes in passing."""
    for path in paths:
        context.ledger.set(SCAFFOLDING, path, True, flush=False)


def prune(context: Context, directory: str) -> Iterator[Change]:
    """Removes this directory and its parents, as far as they are empty scaffolding."""
    files = context.host.files
    gone = []
    while directory in context.ledger.section(SCAFFOLDING):
        status = files.stat(directory, follow=False)
        if status and stat.S_ISDIR(status.st_mode):
            if any(name != TEMPORARY_NAME for name in files.scan(directory)):
                break
            remove = partial(_remove_directory, context, directory)
            yield Change(f"remove {directory}", remove, rehearse=remove)
        gone.append(directory)
        directory = os.path.dirname(directory)
    # Only now, so that a run that is killed on the way up can take the same way again.
    for each in gone:
        context.ledger.set(SCAFFOLDING, each, None, flush=False)


def holds_only_claimed(context: Context, directory: str) -> bool:
    """Whether nodeprep made all that is in it."""
    pending = [directory]
    while pending:
        parent = pending.pop()
        for name in context.host.files.names(parent):
            path = f"{parent}/{name}"
            if path in context.ledger.section(SCAFFOLDING):
                pending.append(path)
            elif not context.owned.was_claimed(path):
                return False
    return True


def _remove_directory(context: Context, directory: str) -> None:
    try:
        context.host.files.remove(f"{directory}/{TEMPORARY_NAME}")
        context.host.files.remove(directory)
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.ENOTEMPTY):
            raise
        context.note(f"{directory} stays, because it is in use")


def labelled(context: Context, path: str, kind: int, label: str | None) -> Iterator[Change]:
    """Gives the path this SELinux label, or else the one that the policy has for it."""
    files = context.host.files
    if not files.selinux.enabled:
        if label:
            context.note("no label is set, because SELinux is off")
        return
    if files.is_rehearsed(path):
        return
    found = files.label(path)
    # Loading the policy takes longer than a replay, so its answer for each path is remembered.
    proper = label or context.ledger.section("labels").get(path)
    if label is None and (proper is None or proper != found):
        proper = files.selinux.label_for(path, kind)
        proper = found if proper is None or files.selinux.accepts(found, proper) else proper
    if proper and proper != found:
        yield Change(f"label {path} {proper}", partial(files.set_label, path, proper))
        if not context.planning and files.label(path) != proper:
            if label:
                raise StepError(f"the filesystem of {path} takes no labels; drop selinuxLabel")
            context.note("its filesystem takes no labels")
            proper = found
    context.ledger.set("labels", path, None if label else proper, flush=False)


def forget_label(context: Context, path: str) -> None:
    context.ledger.set("labels", path, None, flush=False)


def _sha256(wanted: bytes | Download) -> str:
    return wanted.sha256 if isinstance(wanted, Download) else digest(wanted)


def _holds(context: Context, path: str, wanted: bytes | Download) -> bool:
    if isinstance(wanted, Download):
        return digest(context.host.files.chunks(path)) == wanted.sha256
    return context.host.files.read(path, len(wanted) + 1) == wanted


def file_diff(context: Context, path: str, new: bytes, around: int = 3) -> str:
    """For a plan: from what the file holds now."""
    if not context.planning:
        return ""
    return diff(path, context.host.files.read(path, _LARGEST_DIFF + 1), new, around)


def diff(path: str, old: bytes | None, new: bytes, around: int = 3) -> str:
    import difflib

    if len(old or b"") + len(new) > _LARGEST_DIFF or b"\0" in (old or b"") + new:
        return "" if old == new else f"{path}: binary or large content differs\n"
    before, after = (each.decode(errors="replace").splitlines(True) for each in (old or b"", new))
    lines = difflib.unified_diff(
        before, after, "/dev/null" if old is None else path, path, n=around
    )
    ending = "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + ending for line in lines)
