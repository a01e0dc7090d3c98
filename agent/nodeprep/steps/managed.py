"""A file that a step keeps at a given content, and that goes away with the step."""

from __future__ import annotations

import stat
from functools import partial
from typing import Iterator, Sequence

from nodeprep.engine.context import Context
from nodeprep.engine.ownership import Claim
from nodeprep.engine.records import digest
from nodeprep.engine.step import Change
from nodeprep.host.files import KEEP, as_bytes
from nodeprep.host.paths import is_within
from nodeprep.host.systemd import UNIT_DIRECTORY

ORIGINALS = "originals"
_LARGEST_DIFF = 256 * 1024


def managed_file(
    context: Context,
    path: str,
    content: bytes | str,
    *,
    mode: int = 0o644,
    uid: int = KEEP,
    gid: int = KEEP,
    restarts: Sequence[str] = (),
) -> Iterator[Change]:
    """The change that brings the file to this state, if it isn't there already.

    What stood there before is kept, and put back when no step holds the path any more. A file
    that others can't read gets no diff.
    """
    files = context.host.files
    wanted = as_bytes(content)
    claim = context.owned.hold(path)
    status = files.stat(path)
    found = files.read(path)
    owned_as_asked = status and uid in (KEEP, status.st_uid) and gid in (KEEP, status.st_gid)
    if status and owned_as_asked and found == wanted and stat.S_IMODE(status.st_mode) == mode:
        if claim:
            context.owned.record(path, {**claim, "restarts": list(restarts)})
        return
    if claim is None:
        claim = {"undo": "managed", "path": path, "parents": files.missing_parents(path)}
        if status and found is not None:
            if not context.planning:
                context.records.keep_content(ORIGINALS, found)
            attributes = [stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid]
            claim["original"] = [digest(found), *attributes]
    # A kill may fall on either side of the write, so both contents count as nodeprep's.
    written = [name for name in claim.get("written", []) if found and name == digest(found)]
    public = mode & stat.S_IROTH and (status is None or status.st_mode & stat.S_IROTH)
    yield Change(
        f"write {path}" if found != wanted else f"set mode {mode:04o} and owner of {path}",
        partial(files.write, path, wanted, mode, uid, gid),
        diff=diff(path, found, wanted) if public and context.planning else "",
        restarts=restarts if found != wanted else (),
        reload=is_within(path, UNIT_DIRECTORY),
        claim=(path, {**claim, "written": [*written, digest(wanted)], "restarts": list(restarts)}),
    )


def undo(context: Context, claim: Claim) -> Iterator[Change]:
    files = context.host.files
    path = claim["path"]
    found = files.read(path)
    change = partial(Change, restarts=claim["restarts"], reload=is_within(path, UNIT_DIRECTORY))
    if "original" in claim and found is not None and digest(found) == claim["original"][0]:
        pass
    elif found is not None and digest(found) not in claim["written"]:
        context.note(f"{path} stays, because someone has edited it since nodeprep wrote it")
    elif "original" in claim:
        name, mode, uid, gid = claim["original"]
        original = context.records.content(ORIGINALS, name)
        yield change(f"put back {path}", partial(files.write, path, original, mode, uid, gid))
    elif found is not None:
        yield change(f"remove {path}", partial(files.remove, path))
    for parent in reversed(claim["parents"]):
        if not context.planning and not files.names(parent):
            files.remove(parent)


def diff(path: str, old: bytes | None, new: bytes) -> str:
    import difflib

    if b"\0" in (old or b"") + new or len(old or b"") + len(new) > _LARGEST_DIFF:
        return f"{path}: binary or large content differs\n"
    before, after = (each.decode(errors="replace").splitlines() for each in (old or b"", new))
    lines = difflib.unified_diff(
        before, after, "/dev/null" if old is None else path, path, lineterm=""
    )
    return "".join(line + "\n" for line in lines)
