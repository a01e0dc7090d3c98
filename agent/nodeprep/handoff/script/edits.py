"""Carries a user's edits of a file over to a new version of it: a three-way merge."""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from typing import Any

from nodeprep.handoff.script.drift import as_jq_writes, json_object

_ABSENT = object()


def carry(base: str | None, edited: str | None, new: str | None) -> tuple[str | None, bool]:
    """`new` with the edits that made `edited` from `base`, and whether all of them fitted.

    Where `new` changes the same key or word as an edit, `new` wins.
    """
    if edited in (base, new):
        return new, True
    if new == base:
        return edited, True
    if base is None or edited is None or new is None:
        return new, False
    tables = [json_object(text) for text in (base, edited, new)]
    if None not in tables:
        value, whole = _carry_value(*tables)
        return new if value == tables[2] else as_jq_writes(value), whole
    for pieces in (r"[^\n]*\n|[^\n]+", r"[^\s']+|[\s']"):
        text, whole = _carry_pieces(*(re.findall(pieces, each) for each in (base, edited, new)))
        if whole:
            return text, True
    return _carry_pieces(*(each.splitlines(keepends=True) for each in (base, edited, new)))


def without_repeats(earlier: str, text: str) -> str:
    """Drops each added block that only doubles the lines beside it, as a replayed `>>` does."""
    old, new = earlier.splitlines(keepends=True), text.splitlines(keepends=True)
    kept: list[str] = []
    for tag, at, _, start, end in _opcodes(old, new):
        block = new[start:end]
        if tag != "insert" or not _stands_at(old, at, block):
            kept += block
    return "".join(kept)


def _carry_value(base: Any, edited: Any, new: Any) -> tuple[Any, bool]:
    if edited in (base, new):
        return new, True
    if new == base:
        return edited, True
    if not isinstance(edited, dict) or not isinstance(new, dict):
        return new, False
    base = base if isinstance(base, dict) else {}
    result, whole = {}, True
    for key in {**new, **edited}:
        value, fitted = _carry_value(*(table.get(key, _ABSENT) for table in (base, edited, new)))
        whole &= fitted
        if value is not _ABSENT:
            result[key] = value
    return result, whole


def _carry_pieces(base: list[str], edited: list[str], new: list[str]) -> tuple[str, bool]:
    place = {
        old + offset: at + offset
        for tag, old, end, at, _ in _opcodes(base, new)
        if tag == "equal"
        for offset in range(end - old)
    }
    result, whole = list(new), True
    for tag, start, end, first, last in reversed(_opcodes(base, edited)):
        block = edited[first:last]
        if tag == "insert":
            at = place[start - 1] + 1 if start - 1 in place else place.get(start)
            at = len(new) if at is None and start == len(base) else at
            whole &= at is not None
            if at is not None and not _stands_at(new, at, block):
                result[at:at] = block
        elif tag != "equal":
            at = place.get(start)
            if at is not None and new[at : at + end - start] == base[start:end]:
                result[at : at + end - start] = block
            else:
                whole &= bool(block) and "".join(block) in "".join(new)
    return "".join(result), whole


def _stands_at(pieces: list[str], at: int, block: list[str]) -> bool:
    """Whether the block is there already, in any rotation that a diff may have given it."""
    size = len(block)
    return any(
        pieces[start : start + size] == block[size - (at - start) :] + block[: size - (at - start)]
        for start in range(max(0, at - size), at + 1)
    )


def _opcodes(old: list[str], new: list[str]) -> list[tuple[str, int, int, int, int]]:
    return list(SequenceMatcher(None, old, new, autojunk=False).get_opcodes())
