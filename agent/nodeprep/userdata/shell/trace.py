"""What reading the shell gives: every command that would run, in order, and where it stands."""

from __future__ import annotations

from bisect import bisect_right
from typing import Optional, Tuple

from nodeprep.config.errors import Where
from nodeprep.userdata.parts import Part
from nodeprep.userdata.shell.syntax import Program, Statement
from nodeprep.userdata.shell.values import UNKNOWN

# The arms taken at conditions that only the node can decide: (earlier arms, fork, arm).
Branch = Optional[Tuple["Branch", int, int]]


class Script:
    """Text from the user-data, as a script or as the content of a file that it writes.

    Its lines follow on from `where`, unless `lines` gives each one's number; the last number
    there also stands for any further lines. `key` names its place in a cloud-config.
    """

    def __init__(self, text: str, part: Part, where: Where, lines: list[int] | None = None) -> None:
        self.text = text
        self.part = part
        self.where = where
        self.lines = lines
        self.key: tuple[str, int] | None = None
        self.program: Program | None = None
        # The variables that its process assigns, each with the index of the next command.
        self.assigned: dict[str, int] = {}
        # Something changed the file in a way that isn't followed.
        self.edited = False
        self._breaks: list[int] | None = None

    def with_text(self, text: str) -> Script:
        other = Script(text, self.part, self.where, self.lines)
        other.edited = self.edited
        return other

    def line_numbers(self) -> list[int]:
        """The number of each line that a line break ends."""
        count = self.text.count("\n")
        if self.lines:
            return (self.lines + self.lines[-1:] * count)[:count]
        return list(range(self.where.line, self.where.line + count))

    def at(self, offset: int) -> Where:
        if self._breaks is None:
            self._breaks = [-1]
            for line in self.text.split("\n")[:-1]:
                self._breaks.append(self._breaks[-1] + len(line) + 1)
        index = bisect_right(self._breaks, offset - 1) - 1
        if self.lines:
            return Where(self.where.source, self.lines[min(index, len(self.lines) - 1)])
        return Where(self.where.source, self.where.line + index)


class Output:
    """A file that a command writes."""

    def __init__(self, path: str, appends: bool, content: str = UNKNOWN) -> None:
        self.path = path
        self.appends = appends
        self.content = content


class Command:
    """One simple command. `argv` is expanded, and rid of wrappers such as sudo and timeout."""

    def __init__(self, argv: list[str], script: Script, statement: Statement) -> None:
        self.argv = argv
        self.name = argv[0].rpartition("/")[2] if argv else ""
        self.script = script
        self.statement = statement
        # For a call of bootstrap.sh: its arguments, and the variables of its own that it sees.
        self.call: list[str] | None = None
        self.environ: dict[str, str] = {}
        self.outputs: list[Output] = []
        # From cloud-init inwards: each script on the way here, and its top-level statement.
        self.trail: tuple[tuple[Script, Statement], ...] = ()
        self.branch: Branch = None
        # It runs only after a look at the node, or only once.
        self.guarded = False
        # It doesn't hold up the script: it runs in the background, or under a time limit.
        self.detached = False
        # Its operands that the user-data has created by then.
        self.own_paths: set[str] = set()
        self.is_function = False
        self.stage = ""
        self.index = 0

    @property
    def where(self) -> Where:
        return self.script.at(self.statement.start)

    @property
    def operands(self) -> list[str]:
        return [word for word in self.argv[1:] if not word.startswith("-")]

    @property
    def runs_nodeadm_init(self) -> bool:
        return self.name == "nodeadm" and "init" in self.argv

    def excludes(self, other: Command) -> bool:
        """Whether the two stand in different arms of one condition, so that only one runs."""
        arms = dict(_arms(self.branch))
        return any(arms.get(fork, arm) != arm for fork, arm in _arms(other.branch))


def _arms(branch: Branch) -> list[tuple[int, int]]:
    arms = []
    while branch:
        branch, fork, arm = branch
        arms.append((fork, arm))
    return arms


class Trace:
    def __init__(self) -> None:
        self.commands: list[Command] = []
        # Every script that was read, once each.
        self.scripts: list[Script] = []
        # Configuration given to nodeadm or nodeprep: (content if known, part, command if any).
        self.configs: list[tuple[Script | None, Part, Command | None]] = []
