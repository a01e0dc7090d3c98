"""Bounds the work that the shell of one input can cause, however it loops or expands."""

from __future__ import annotations

from typing import NoReturn

from nodeprep.config.errors import Where
from nodeprep.userdata.decoding import LimitError

MAX_TOKENS = 50_000
MAX_COMMANDS = 10_000
MAX_NESTING = 64
MAX_EXPANDED_CHARACTERS = 8 * 1024 * 1024
# Handling a word at all costs about as much as copying this many characters.
WORD_COST = 80


class Budget:
    """Counts work, not time, so that the same input gets the same answer on every machine."""

    def __init__(self, where: Where) -> None:
        self.where = where
        self._tokens = 0
        self._commands = 0
        self._characters = 0
        self._depth = 0

    def tokens(self, count: int) -> None:
        self._tokens += count
        if self._tokens > MAX_TOKENS:
            self.refuse(f"{MAX_TOKENS} words and operators")

    def command(self) -> None:
        self._commands += 1
        if self._commands > MAX_COMMANDS:
            self.refuse(f"{MAX_COMMANDS} commands, loops and functions followed")

    def characters(self, count: int) -> None:
        self._characters += count
        if self._characters > MAX_EXPANDED_CHARACTERS:
            self.refuse(f"{MAX_EXPANDED_CHARACTERS} characters, variables expanded")

    def __enter__(self) -> None:
        """`with budget:` is one level of nesting."""
        if self._depth == MAX_NESTING:
            self.refuse(f"{MAX_NESTING} levels of nesting")
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1

    def refuse(self, limit: str) -> NoReturn:
        raise LimitError(f"the shell is over the limit of {limit}", self.where)
