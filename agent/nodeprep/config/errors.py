"""The errors that users see, and the place in their input that each points at."""

from __future__ import annotations

from typing import Iterable


class Where:
    """A place in the input. Line 0 means the source as a whole."""

    __slots__ = ("source", "line")

    def __init__(self, source: str, line: int = 0) -> None:
        self.source = source
        self.line = line

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source

    def __repr__(self) -> str:
        return f"Where({self.source!r}, {self.line})"


class NodeprepError(Exception):
    """A failure with a message for the user, shown without a traceback."""

    exit_status = 1


class InputError(NodeprepError):
    """Bad usage or input. Nothing has been changed."""

    exit_status = 2

    def __init__(self, problem: str, where: Where | None = None) -> None:
        super().__init__(f"{where}: {problem}" if where else problem)
        self.problem = problem
        self.where = where


class StepError(NodeprepError):
    """The machine could not be observed or changed as asked."""


def describe(error: BaseException) -> str:
    """Any error in words for the user."""
    if isinstance(error, NodeprepError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"unexpected {type(error).__name__}: {error} (run with --debug for a traceback)"


def nearest(name: str, valid: Iterable[str]) -> str | None:
    """The valid name that `name` most likely stands for."""
    import difflib

    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    matches = difflib.get_close_matches(name.lower()[:100], by_lower_case, n=1, cutoff=0.6)
    return by_lower_case[matches[0]] if matches else None


def suggestion(name: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = sorted(valid)
    match = nearest(name, names)
    return f"did you mean {match!r}?" if match else "use one of " + ", ".join(names)
