"""One key in one section of an INI or TOML file that isn't nodeprep's, such as dnf.conf.

The file itself says what was done to it, so the edit can be taken back whatever else changes.
"""

from __future__ import annotations

import stat
from functools import partial
from typing import Callable, Iterator, Sequence

from nodeprep.engine.context import Context
from nodeprep.engine.ownership import Claim
from nodeprep.engine.step import Change
from nodeprep.steps.managed import path_change

_OURS = "# nodeprep sets the next line"
_OUR_SECTION = "# nodeprep added this section"
_REPLACED = "# nodeprep replaced: "


def key_in_section(
    context: Context,
    path: str,
    section: str,
    line: str,
    *,
    private: bool = False,
    restarts: Sequence[str] = (),
    check: Callable[[str], None] = lambda _: None,
) -> Iterator[Change]:
    """Puts `key=value` in an existing file. `private` closes it to others for as long as it stays.

    `check` sees the new text before it is written, and raises if it won't do.
    """
    files = context.host.files
    path = files.resolve(path)
    status, found = files.stat(path), files.read_text(path)
    if status is None or found is None:
        return
    context.owned.reserve(path, whole=False)
    resource = f"{path} [{section}]"
    mode = stat.S_IMODE(status.st_mode)
    claim = context.owned.hold(resource) or {"undo": "sections", "path": path, "mode": mode}
    claim = {**claim, "key": _key(line), "restarts": list(restarts)}
    wanted = with_line(found, section, line)
    wanted_mode = mode & ~0o077 if private else _mode_afterwards(claim, mode)
    if (wanted, wanted_mode) != (found, mode):
        check(wanted)
        yield path_change(
            f"set {_key(line)} in {path}",
            path,
            partial(
                files.write, path, wanted, wanted_mode, status.st_uid, status.st_gid, like=path
            ),
            restarts=restarts,
            claim=(resource, claim),
        )


def undo(context: Context, claim: Claim) -> Iterator[Change]:
    files, path = context.host.files, claim["path"]
    status, found = files.stat(path), files.read_text(path)
    if status is None or found is None:
        return
    mode = stat.S_IMODE(status.st_mode)
    wanted, wanted_mode = without_line(found, claim["key"]), _mode_afterwards(claim, mode)
    if (wanted, wanted_mode) != (found, mode):
        yield path_change(
            f"take nodeprep's {claim['key']} out of {path}",
            path,
            partial(
                files.write, path, wanted, wanted_mode, status.st_uid, status.st_gid, like=path
            ),
            restarts=claim["restarts"],
        )


def _mode_afterwards(claim: Claim, mode: int) -> int:
    original: int = claim["mode"]
    return original if mode == original & ~0o077 else mode


def with_line(text: str, section: str, line: str) -> str:
    lines = without_line(text, _key(line)).split("\n")
    headers = [number for number, each in enumerate(lines) if _bare(each) == _bare(f"[{section}]")]
    if not headers:
        end = len(lines) - (lines[-1] == "")
        lines[end:end] = [_OUR_SECTION, f"[{section}]", _OURS, line]
        return "\n".join(lines)
    rivals = [number for number in _body(lines, headers[0]) if _key(lines[number]) == _key(line)]
    if [_bare(lines[number]) for number in rivals] != [_bare(line)]:
        for number in rivals:
            lines[number] = _REPLACED + lines[number]
        lines[headers[0] + 1 : headers[0] + 1] = [_OURS, line]
    return "\n".join(lines)


def without_line(text: str, key: str) -> str:
    lines = text.split("\n")
    while _OURS in lines:
        start = lines.index(_OURS)
        is_intact = [_key(line) for line in lines[start + 1 : start + 2]] == [key]
        del lines[start : start + 1 + is_intact]
    if _OUR_SECTION in lines:
        start = lines.index(_OUR_SECTION)
        is_empty = not any(lines[number].strip() for number in _body(lines, start + 1))
        if is_empty and "".join(lines[start + 1 : start + 2]).startswith("["):
            del lines[start : start + 2]
    return "\n".join(
        line[len(_REPLACED) :] if line.startswith(_REPLACED) else line for line in lines
    )


def _body(lines: list[str], header: int) -> range:
    later = range(header + 1, len(lines))
    end = next((number for number in later if lines[number].lstrip().startswith("[")), len(lines))
    return range(header + 1, end)


def _key(line: str) -> str:
    return line.partition("=")[0].strip() if "=" in line else ""


def _bare(line: str) -> str:
    """Without what may differ between two spellings of the same header or setting."""
    return "".join(line.partition("#")[0].replace('"', "").replace("'", "").split())
