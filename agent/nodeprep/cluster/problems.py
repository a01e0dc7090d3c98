"""What is wrong with a call or a NodeConfig. The boot path and lint read the same list."""

from __future__ import annotations

from typing import Iterable

from nodeprep.config.errors import InputError, Where


class Problem:
    """`rule` is a stable name. A fatal problem refuses the input; any other is reported."""

    def __init__(self, rule: str, message: str, where: Where, *, fatal: bool = True) -> None:
        self.rule = rule
        self.message = message
        self.where = where
        self.fatal = fatal

    def __str__(self) -> str:
        return f"{self.where}: {self.message}"

    def __repr__(self) -> str:
        return f"Problem({self.rule!r}, {str(self)!r})"


def refuse_fatal(problems: Iterable[Problem]) -> None:
    """Raise one error that names every fatal problem."""
    fatal = [problem for problem in problems if problem.fatal]
    if fatal:
        lines = [fatal[0].message] + [str(problem) for problem in fatal[1:10]]
        if len(fatal) > 10:
            lines.append(f"and {len(fatal) - 10} more")
        raise InputError("\n".join(lines), fatal[0].where)


def quoted(text: str) -> str:
    """A user's text for a message: short, on one line, and without a URL's password."""
    if "@" in text:
        text = "...@" + text.rpartition("@")[2]
    return repr(text if len(text) <= 80 else text[:77] + "...")
