"""Text of which some is known only at run time, and the store that holds it across branches."""

from __future__ import annotations

import re
from typing import Any, Dict, List, Union

from nodeprep.userdata.shell.budget import WORD_COST, Budget

# Stands for any text that depends on the running node. A private-use character.
UNKNOWN = "\ue000"

# Its value is itself a row of flags.
_FLAG_OF_FLAGS = "--kubelet-extra-args"

Value = Union[str, List[str]]
Changes = Dict[str, Any]


def shown(text: str) -> str:
    return text.replace(UNKNOWN, "...")


def blur(first: Value | None, second: Value | None) -> Value:
    """One value that stands for either. Words and flag names that they share stay known."""
    if first == second:
        return first or ""
    if isinstance(first, list) or isinstance(second, list):
        return blur_words(_as_list(first), _as_list(second))
    return " ".join(blur_words((first or "").split(), (second or "").split())) or UNKNOWN


def _as_list(value: Value | None) -> list[str]:
    return value if isinstance(value, list) else [value] if value else []


def blur_words(first: list[str], second: list[str]) -> list[str]:
    """Each flag that differs keeps its name and loses its value."""
    groups = _flag_groups(first), _flag_groups(second)
    shared = set(groups[0]) & set(groups[1])
    inner = [
        next((g[-1] for g in reversed(side) if g[0] == _FLAG_OF_FLAGS and g[1:]), "").split()
        for side in groups
    ]
    nested = " ".join(blur_words(*inner)) if inner[0] != inner[1] else UNKNOWN
    words: list[str] = []
    seen = set()
    for group in groups[0] + groups[1]:
        if group not in shared:
            if not group[0].startswith("--"):
                group = (UNKNOWN,)
            elif len(group) == 1:
                flags = re.findall(r"(?<!\S)--[\w-]+", group[0])
                group = (" ".join(f"{flag}={UNKNOWN}" for flag in flags) or UNKNOWN,)
            else:
                group = (group[0], nested if group[0] == _FLAG_OF_FLAGS else UNKNOWN)
        if group not in seen:
            seen.add(group)
            words.extend(group)
    return words


def _flag_groups(words: list[str]) -> list[tuple[str, ...]]:
    groups: list[tuple[str, ...]] = []
    for word in words[:1000]:
        last = groups[-1] if groups else ("",)
        waits = len(last) == 1 and last[0].startswith("--") and "=" not in last[0]
        if waits and (not word.startswith("--") or last[0] == _FLAG_OF_FLAGS):
            groups[-1] = (last[0], word)
        else:
            groups.append((word,))
    return groups + [(UNKNOWN,)] if len(words) > 1000 else groups


class Store:
    """Names and values, with a way to try something and see only what it changed."""

    def __init__(self, budget: Budget) -> None:
        self.values: dict[str, Any] = {}
        self._journals: list[Changes] = []
        self._budget = budget

    def set(self, name: str, value: Any) -> None:
        """None removes the name."""
        if self._journals:
            self._journals[-1].setdefault(name, self.values.get(name))
        self._put(name, value)

    def begin(self) -> None:
        self._journals.append({})

    def undo(self) -> Changes:
        """Goes back to the matching `begin`, and returns the values that were set since."""
        journal = self._journals.pop()
        self._budget.characters(len(journal) * WORD_COST // 4)
        changes = {name: self.values.get(name) for name in journal}
        for name, value in journal.items():
            self._put(name, value)
        return changes

    def _put(self, name: str, value: Any) -> None:
        if value is None:
            self.values.pop(name, None)
        else:
            self.values[name] = value
