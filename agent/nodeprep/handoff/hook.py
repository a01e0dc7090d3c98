"""The one line that sends every call of an image's script through nodeprep."""

from __future__ import annotations

from typing import Iterable

from nodeprep.host.files import Files

MARK = "# nodeprep hook"
# Set for the script when nodeprep itself calls it.
IN_JOINER = "NODEPREP_IN_JOINER"


def is_hooked(files: Files, paths: Iterable[str]) -> bool:
    return any(MARK in (files.read_text(path) or "") for path in paths)


def line_for(program: str, words: str, *, unless_set: str = "") -> str:
    """Plain POSIX shell, and safe under `set -eu`. A script that was sourced must not `exec`."""
    call = f'{program} {words} "$@"'
    guard = unless_set and f'[ -z "${{{unless_set}-}}" ] && '
    return (
        f"if {guard}[ -x {program} ]; then "
        f'[ "${{BASH_SOURCE-$0}}" != "$0" ] || exec {call}; {call}; return; fi {MARK}\n'
    )


def without_hook(text: str) -> str:
    return "".join(line for line in text.splitlines(keepends=True) if MARK not in line)


def with_hook(text: str, line: str) -> str:
    """The line follows `#!`, and so comes before whatever user-data patches in."""
    text = without_hook(text)
    if not text.startswith("#!"):
        return line + text
    first, _, rest = text.partition("\n")
    return f"{first}\n{line}{rest}"
