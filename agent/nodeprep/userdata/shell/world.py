"""What all the scripts of one boot share: the files that they write, and the trace."""

from __future__ import annotations

from typing import Optional, Tuple

from nodeprep.userdata.shell.budget import WORD_COST, Budget
from nodeprep.userdata.shell.syntax import Program, Statement, parse
from nodeprep.userdata.shell.trace import Branch, Command, Script, Trace
from nodeprep.userdata.shell.values import UNKNOWN

BOOTSTRAP_SH = "/etc/eks/bootstrap.sh"
MAX_JOINS = 64

# A file's last piece and all before it, so that appending costs the same at any length.
_Pieces = Tuple[Optional["_Pieces"], Script]


class World:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.trace = Trace()
        self._files: dict[str, _Pieces] = {}
        self._own: set[str] = set()
        # Files that a patch makes bootstrap.sh read its variables from.
        self.bootstrap_sources: list[str] = []
        self.stage = ""
        self.trail: tuple[tuple[Script, Statement], ...] = ()
        self.branch: Branch = None
        self.guarded = False
        self.detached = False
        self.forks = 0
        # Counts the looks at the node, such as `test -f` and `blkid`.
        self.probes = 0
        self._joins = 0
        self._programs: dict[str, Program] = {}

    def program(self, script: Script) -> Program:
        if script.program is None:
            if script.text not in self._programs:
                self._programs[script.text] = parse(script.text, self.budget)
            script.program = self._programs[script.text]
            self.trace.scripts.append(script)
        return script.program

    def record(self, command: Command) -> None:
        command.stage, command.trail = self.stage, self.trail
        command.branch, command.guarded, command.detached = self.branch, self.guarded, self.detached
        command.index = len(self.trace.commands)
        self.trace.commands.append(command)

    def count_join(self) -> None:
        self._joins += 1
        if self._joins > MAX_JOINS:
            self.budget.refuse(f"{MAX_JOINS} calls of bootstrap.sh, nodeadm and nodeprep")

    def exists(self, path: str) -> bool:
        return path in self._files

    def is_own(self, path: str) -> bool:
        """Whether the user-data wrote the file from its start, and not only appended to it."""
        return path in self._own

    def read(self, path: str) -> Script | None:
        pieces: _Pieces | None = self._files.get(path)
        scripts = []
        while pieces:
            pieces, script = pieces
            scripts.append(script)
        return self.concatenate(scripts[::-1]) if scripts else None

    def write(self, path: str, content: Script, *, appends: bool = False) -> None:
        earlier: _Pieces | None = self._files.get(path) if appends else None
        if appends and not earlier:
            content = content.with_text(content.text)
            content.edited = True  # The image may have had lines there.
        self._files[path] = (earlier, content)
        if not appends:
            self._own.add(path)

    def in_folder(self, folder: str) -> list[str]:
        self.budget.characters(len(self._files) * 4)
        folder = folder.rstrip("/")
        return sorted(path for path in self._files if path.rpartition("/")[0] == folder)

    def concatenate(self, scripts: list[Script]) -> Script:
        self.budget.characters(sum(len(script.text) + WORD_COST // 4 for script in scripts))
        if len(scripts) == 1:
            return scripts[0]
        first = scripts[0]
        lines = [line for script in scripts for line in script.line_numbers()]
        whole = Script("".join(script.text for script in scripts), first.part, first.where, lines)
        whole.edited = any(script.edited for script in scripts)
        return whole


def resolve(path: str, folder: str) -> str:
    """The path from the root, as far as its text tells."""
    names: list[str] = []
    absolute = path if path.startswith(("/", UNKNOWN, "~")) else f"{folder}/{path}"
    for name in absolute.split("/"):
        if name == "..":
            del names[-1:]
        elif name not in ("", "."):
            names.append(name)
    return "/" * absolute.startswith("/") + "/".join(names)
