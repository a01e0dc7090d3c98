"""A line or a block that a step keeps in a file that is otherwise someone else's.

The file's other lines, line ends, mode, owner and extended attributes stay as they are. Claims
hold digests only: any line may be a secret, so replaced lines are kept apart.
"""

from __future__ import annotations

import json
import os
import re
import stat
from functools import lru_cache, partial
from typing import Any, Iterator, Sequence

from nodeprep.config.errors import StepError
from nodeprep.engine.context import Context
from nodeprep.engine.ownership import Claim
from nodeprep.engine.records import digest
from nodeprep.engine.step import Change
from nodeprep.host.files import as_bytes
from nodeprep.steps import managed

_BEGIN, _END = " BEGIN nodeprep ", " END nodeprep "
_LARGEST_FILE = 16 * 1024 * 1024


class _Parsed:
    """A file's content as lines without their ends."""

    def __init__(self, content: bytes) -> None:
        text = content.decode(errors="surrogateescape")
        self.mark = "\ufeff" if text.startswith("\ufeff") else ""
        self.end = "\r\n" if 0 < text.count("\r\n") == text.count("\n") else "\n"
        self.lines = text[len(self.mark) :].split(self.end)
        if not self.lines[-1]:
            self.lines.pop()
        # The lines outside nodeprep's blocks, with their places.
        self.loose: list[tuple[int, str]] = []
        begun = None
        for index, line in enumerate(self.lines):
            self.loose.append((index, line.rstrip("\r")))
            if _BEGIN in line:
                begun = len(self.loose) - 1
            elif _END in line and begun is not None:
                del self.loose[begun:]
                begun = None
        self.texts = {text for _, text in self.loose}


# Many steps in a row may look at one file.
_parse = lru_cache(maxsize=1)(_Parsed)


class _Text:
    """A file being edited: `found` is as it was read, and `lines` is changed."""

    def __init__(self, context: Context, path: str) -> None:
        self._context = context
        self.path = context.host.files.resolve(path)
        status = context.host.files.stat(self.path)
        too_large = status is not None and status.st_size > _LARGEST_FILE
        content = None if too_large else context.host.files.read(self.path)
        if too_large or b"\0" in (content or b""):
            raise StepError(f"{path} is not a text file of at most {_LARGEST_FILE} bytes")
        self.exists = content is not None
        self.found = _parse(content or b"")
        self.lines = list(self.found.lines)

    def insertion_point(self, after: str) -> int:
        found = (index + 1 for index, line in self.found.loose if re.search(after, line))
        return next(found, len(self.lines)) if after else len(self.lines)

    def place_of(self, index: int, above: str | None) -> int:
        """Where a line goes that once stood at `index`, below the line `above`."""
        places = [number + 1 for number, line in enumerate(self.lines) if line == above]
        return min(places or [index], key=lambda place: abs(place - index))

    def block(self, name: str) -> slice | None:
        """Where the block is, markers included."""
        begins, ends = (
            [index for index, line in enumerate(self.lines) if line.rstrip().endswith(word + name)]
            for word in (_BEGIN, _END)
        )
        if not begins and not ends:
            return None
        if len(begins) != 1 or len(ends) != 1 or ends < begins:
            raise StepError(
                f"{self.path}:{min(begins + ends) + 1}: the block {name} must have one BEGIN "
                "marker and then one END marker; repair them, or delete the block"
            )
        return slice(begins[0], ends[0] + 1)

    def change(
        self,
        description: str,
        restarts: Sequence[str],
        claim: tuple[str, Claim] | None = None,
        secret: bool = True,
    ) -> Change:
        """Writes the lines as they now are."""
        context, path = self._context, self.path
        files = context.host.files
        status = files.stat(path)
        content = as_bytes(self.found.mark + "".join(line + self.found.end for line in self.lines))
        if status is None:
            managed.scaffold(context, [*files.missing_parents(path), path])
        mode_and_owner = managed.attributes(status) if status else [0o600 if secret else 0o644]
        write = partial(files.write, path, content, *mode_and_owner, like=path)
        shown = not secret and mode_and_owner[0] & stat.S_IROTH
        # Lines of context could be another step's secret, or somebody else's.
        diff = managed.file_diff(context, path, content, around=0) if shown else ""
        return managed.path_change(
            description, path, write, diff=diff, restarts=restarts, claim=claim
        )


def managed_block(
    context: Context,
    path: str,
    name: str,
    text: str,
    *,
    comment: str = "#",
    after: str = "",
    secret: bool = False,
    restarts: Sequence[str] = (),
) -> Iterator[Change]:
    """Keeps `text` between two marker lines: at the end, or below the line that `after` finds."""
    file = _open_for_edit(context, path)
    resource = f"{file.path}#{name}"
    claim = {"undo": "edits", "path": file.path, "block": name, "restarts": list(restarts)}
    if holds_marker(text):
        raise StepError(f"the block {name} holds a line like nodeprep's own markers")
    body = text.rstrip("\n").split("\n") if text.strip("\n") else []
    wanted = [f"{comment}{_BEGIN}{name}", *body, f"{comment}{_END}{name}"]
    place = file.block(name)
    if place and file.lines[place] == wanted:
        context.owned.record(resource, claim)
        return
    if place is None:
        start = file.insertion_point(after)
        place = slice(start, start)
    file.lines[place] = wanted
    yield file.change(f"write the block {name} in {path}", restarts, (resource, claim), secret)


def managed_line(
    context: Context,
    path: str,
    line: str,
    *,
    match: str = "",
    after: str = "",
    absent: bool = False,
    secret: bool = False,
    restarts: Sequence[str] = (),
) -> Iterator[Change]:
    """Keeps `line` in the file, as the only line that `match` finds. `absent` leaves none."""
    file = _open_for_edit(context, path)
    resource = f"{file.path}#{line_name(line, match)}"
    claim = context.owned.hold(resource)
    own = claim["lines"] if claim else []
    # A line of nodeprep's that `match` doesn't find is known by its digest.
    strays = set(own) - {_digest(line)}
    texts = file.found.texts
    found = {line} & texts if line else set()
    found.update(filter(re.compile(match).search, texts) if match else ())
    found.update(text for text in (texts if strays else ()) if _digest(text) in strays)
    if found == (set() if absent else {line}):
        if claim:
            lines = [] if absent else [_digest(line)]
            context.owned.record(resource, {**claim, "lines": lines, "restarts": list(restarts)})
        return
    hits = [index for index, text in file.found.loose if text in found]
    if claim is None:
        replaced = [[i, file.lines[i - 1] if i else None, file.lines[i]] for i in hits]
        kept = [context.owned.keep(json.dumps([match, replaced]).encode())] if hits else []
        claim = {"undo": "edits", "path": file.path, "kept": kept}
    if hits:
        start = hits[0]
    elif claim["kept"] and context.owned.can_restore(claim):
        start = file.place_of(*_replaced(context, claim)[1][0][:2])
    else:
        start = file.insertion_point(after)
    for index in reversed(hits):
        del file.lines[index]
    # A kill may fall on either side of the write, so both lines count as nodeprep's.
    lines = sorted(set(own) & set(map(_digest, found)))
    if not absent:
        file.lines.insert(start, line)
        lines.append(_digest(line))
    claim = {**claim, "lines": lines, "restarts": list(restarts)}
    verb = "remove" if absent else "replace" if hits else "add"
    yield file.change(f"{verb} a line in {path}", restarts, (resource, claim), secret)
    context.owned.record(resource, {**claim, "lines": [] if absent else [_digest(line)]})


def undo(context: Context, claim: Claim) -> Iterator[Change]:
    files, path = context.host.files, claim["path"]
    if managed.is_rerouted(context, path):
        return
    status = files.stat(path, follow=False)
    if status and not stat.S_ISREG(status.st_mode):
        context.note(f"{path} stays, because it is no longer a regular file")
        return
    file = _Text(context, path)
    if "block" in claim:
        del file.lines[file.block(claim["block"]) or slice(0)]
    elif file.exists:
        _restore_lines(context, file, claim)
    if not file.lines and path in context.ledger.section(managed.SCAFFOLDING):
        if file.exists:
            remove = partial(files.remove, path)
            yield managed.path_change(f"remove {path}", path, remove, restarts=claim["restarts"])
        yield from managed.prune(context, os.path.dirname(path))
        context.ledger.set(managed.SCAFFOLDING, path, None, flush=False)
    elif file.lines != file.found.lines:
        yield file.change(f"undo the edit of {path}", claim["restarts"])


def line_name(line: str, match: str) -> str:
    """What tells one managed line of a file from another, without giving its text away."""
    return _digest(f"match {match}" if match else line)[:12]


def holds_marker(text: str) -> bool:
    return _BEGIN in text or _END in text


def _open_for_edit(context: Context, path: str) -> _Text:
    file = _Text(context, path)
    context.owned.reserve(file.path, whole=False)
    return file


def _replaced(context: Context, claim: Claim) -> Any:
    """The entry's `match`, and each line that it took out, with its place and the line above."""
    return json.loads(context.owned.kept(claim["kept"][0])) if claim["kept"] else ("", [])


def _restore_lines(context: Context, file: _Text, claim: Claim) -> None:
    match, replaced = _replaced(context, claim)
    originals = [text for _, _, text in replaced]
    loose = file.found.loose
    own = [index for index, text in loose if _digest(text) in claim["lines"]]
    others = [
        text for index, text in loose if index not in own and file.lines[index] not in originals
    ]
    if match and not own and any(re.search(match, text) for text in others):
        context.note(f"a line of {file.path} stays, because someone has changed it")
        return
    for index in reversed(own):
        del file.lines[index]
    for number, (index, above, text) in enumerate(replaced):
        if file.lines.count(text) < originals[: number + 1].count(text):
            file.lines.insert(own[0] if own and number == 0 else file.place_of(index, above), text)


def _digest(line: str) -> str:
    return digest(as_bytes(line))
