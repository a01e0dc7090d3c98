"""Decides `test`, `[` and `[[` where the text alone can. None means that only the node knows."""

from __future__ import annotations

import operator
import re
from typing import Iterable, Optional

from nodeprep.userdata.shell.budget import Budget
from nodeprep.userdata.shell.values import UNKNOWN
from nodeprep.userdata.shell.words import matches

Truth = Optional[bool]

_NUMERIC = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def negate(truth: Truth) -> Truth:
    return None if truth is None else not truth


def any_of(truths: Iterable[Truth]) -> Truth:
    found = set(truths)
    return True if True in found else None if None in found else False


def all_of(truths: Iterable[Truth]) -> Truth:
    return negate(any_of(map(negate, truths)))


def decide(words: list[str], budget: Budget, *, patterns: bool) -> Truth:
    """`patterns` is for `[[`, where the right side of `==` is one."""
    if "(" in words or ")" in words:
        return None
    return any_of(
        all_of(_simple(term, budget, patterns) for term in _split(group, ("&&", "-a")))
        for group in _split(words, ("||", "-o"))
    )


def _split(words: list[str], separators: tuple[str, str]) -> list[list[str]]:
    groups: list[list[str]] = [[]]
    for word in words:
        if word in separators and groups[-1]:
            groups.append([])
        else:
            groups[-1].append(word)
    return groups


def _simple(words: list[str], budget: Budget, patterns: bool) -> Truth:
    if words[:1] == ["!"] and 1 < len(words) <= 4:
        return negate(_simple(words[1:], budget, patterns))
    if len(words) <= 1:
        return _is_filled("".join(words))
    if len(words) == 2 and words[0] in ("-n", "-z"):
        return _is_filled(words[1]) if words[0] == "-n" else negate(_is_filled(words[1]))
    if len(words) != 3 or UNKNOWN in "".join(words):
        return None
    left, comparison, right = words
    if comparison in ("=", "==", "!="):
        same = matches(left, right, budget) if patterns else left == right
        return negate(same) if comparison == "!=" else same
    if comparison in _NUMERIC and re.fullmatch(r"(-?[0-9]{1,18} ){2}", f"{left} {right} "):
        return bool(_NUMERIC[comparison](int(left), int(right)))
    return None


def _is_filled(text: str) -> Truth:
    return None if text and not text.strip(UNKNOWN) else bool(text)
