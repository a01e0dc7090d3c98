"""A translation under way: edits to the scripts, and what there is to tell about them."""

from __future__ import annotations

import re
from bisect import bisect_left

from nodeprep.config.errors import Where
from nodeprep.userdata import parts
from nodeprep.userdata.boot import Boot
from nodeprep.userdata.cloud_config import CloudConfig
from nodeprep.userdata.parts import Part
from nodeprep.userdata.shell.syntax import Statement
from nodeprep.userdata.shell.trace import Command, Script
from nodeprep.userdata.shell.wrappers import ASSIGNMENT
from nodeprep.userdata.translate.after_join import deferred
from nodeprep.userdata.translate.writing import NewPart, dump_yaml

NOT_CARRIED = "# not carried over: "


class Edits:
    """Changes to one script. Text from `split` on is to run after the join."""

    def __init__(self, script: Script) -> None:
        self.script = script
        self.statements = script.program.statements if script.program else []
        self.split: int | None = None
        self.number = 0
        self.variables: list[str] = []
        self._changes: dict[int, tuple[int, str]] = {}
        heredocs = script.program.heredocs if script.program else []
        self._heredocs = sorted((each.position, each.end) for each in heredocs)
        self._removed: set[int] = set()

    def replace(self, start: int, end: int, text: str) -> None:
        if end >= self._changes.get(start, (0, ""))[0]:
            self._changes[start] = (end, text)

    def end_of(self, statement: Statement) -> int:
        """Past a top-level statement and the bodies of its here-documents."""
        index = bisect_left(self._heredocs, (statement.end, 0)) - 1
        position, end = self._heredocs[index] if index >= 0 else (-1, 0)
        return max(statement.end, end) if position >= statement.start else statement.end

    def stands_alone(self, statement: Statement) -> bool:
        text = self.script.text
        before = text[text.rfind("\n", 0, statement.start) + 1 : statement.start]
        after = text[statement.end : self._line_end(statement.end)].strip()
        return not before.strip() and (not after or after.startswith("#"))

    def remove(self, statement: Statement, *, keep_as_comment: bool = False) -> None:
        """Takes out a top-level statement."""
        text, end = self.script.text, self.end_of(statement)
        if self.stands_alone(statement):
            start, end = text.rfind("\n", 0, statement.start) + 1, self._line_end(end)
            lines = text[start:end].rstrip("\n").split("\n") if keep_as_comment else []
            self.replace(start, end, "".join(f"{NOT_CARRIED}{line}\n" for line in lines))
        elif end == statement.end:
            self.replace(statement.start, end, ":")
        else:
            return
        self._removed.add(statement.start)

    def has_effects(self, start: int = 0) -> bool:
        """Whether anything that is left from `start` on does more than set up the shell."""
        left = (s for s in self.statements if s.end > start and s.start not in self._removed)
        return not all(map(_only_sets_up, left))

    def drop_unused_variables(self) -> None:
        """Takes out the assignments that only removed commands used, such as a long CA."""
        before, after = (_names(text) for text in (self.script.text, self._text(0, None)))
        for statement in self.statements:
            name = statement.words[0].partition("=")[0] if len(statement.words) == 1 else ""
            if _only_sets_up(statement) and before.get(name, 0) > 1 == after.get(name):
                self.remove(statement)

    def render(self) -> str:
        if self.split is None:
            return self._text(0, None)
        head = self._text(0, self.split).rstrip(" \t")
        head += "\n" * bool(head and not head.endswith("\n"))
        return head + deferred(self._text(self.split, None), self.number, self.variables)

    def _line_end(self, offset: int) -> int:
        return self.script.text.find("\n", offset) + 1 or len(self.script.text)

    def _text(self, position: int, limit: int | None) -> str:
        text = self.script.text[:limit]
        pieces = []
        for start, (end, new) in sorted(self._changes.items()):
            if position <= start < len(text):
                pieces += [text[position:start], new]
                position = end
        return "".join(pieces) + text[position:]


def _only_sets_up(statement: Statement) -> bool:
    words = statement.words
    if statement.kind != "simple" or any("$(" in word or "`" in word for word in words):
        return False
    if words in (["exec"], ["exit"], ["exit", "0"]) or words[:1] in (["set"], ["export"]):
        return True
    return not statement.redirects and all(map(ASSIGNMENT.match, words))


def _names(text: str) -> dict[str, int]:
    counts: dict[str, int] = {}
    for name in re.findall(r"\w+", text):
        counts[name] = counts.get(name, 0) + 1
    return counts


class Draft:
    """`losses` make the translation incomplete; `notes` only explain it."""

    def __init__(self, boot: Boot) -> None:
        self.boot = boot
        self.losses: list[str] = []
        self.notes: list[str] = []
        # The calls that became a script which writes their kubelet arguments for nodeadm.
        self.computed: list[Command] = []
        self.edits: dict[Script, Edits] = {}
        # By the number of the part: new parts to go before it, and what is to stand in its place.
        self.before: dict[int, list[NewPart]] = {}
        self.instead: dict[int, list[NewPart]] = {}
        self.last: list[NewPart] = []

    def lose(self, where: Where, text: str) -> None:
        self.losses.append(f"{where}: {text}")

    def edit(self, script: Script) -> Edits:
        if script not in self.edits:
            self.edits[script] = Edits(script)
        return self.edits[script]

    def replace_command(self, command: Command, text: str = "") -> bool:
        """Puts `text`, or nothing, where the command is written, if that place can be found."""
        script, top = command.trail[-1]
        statement = command.statement
        typed = command.script.text[statement.start : statement.end]
        if re.search(r"^\W*\$\{?[@*1]", typed):
            return self._replace_caller(command, text)
        if not command.script.key:
            return not text and self._remove_inside_text(command, typed)
        if script is command.script and not text and _is_all_of(statement, top):
            self.edit(script).remove(top)
        else:
            self.edit(command.script).replace(statement.start, statement.end, text or ":")
        return True

    def _replace_caller(self, command: Command, text: str) -> bool:
        """For `retry /etc/eks/bootstrap.sh ...`, where the function serves others too."""
        for earlier in reversed(self.boot.trace.commands[: command.index]):
            if earlier.is_function and command.argv[0] in earlier.argv:
                return self.replace_command(earlier, text)
        return False

    def _remove_inside_text(self, command: Command, typed: str) -> bool:
        """For a command in a here-document, in `$(...)` or in the argument of `bash -c`."""
        for script in self.boot.trace.scripts:
            if script.key and script.part is command.script.part:
                for match in re.finditer(re.escape(typed), script.text):
                    if script.at(match.start()).line == command.where.line:
                        self.edit(script).replace(match.start(), match.end(), ":")
                        return True
        return False

    def drop_nodeconfigs(self) -> None:
        """Takes out the NodeConfig documents. A NodePrep beside one stays."""
        for part in {placed.part for placed in self.boot.nodeconfigs if not placed.script}:
            own = [p.document for p in self.boot.documents if p.part is part and not p.script]
            kept = []
            line = part.where.line
            for text in re.split(r"(?m)^(?=---(?:\s|$))", part.text):
                lines = range(line, line + text.count("\n") + (not text.endswith("\n")))
                if any(d.kind == "NodePrep" and d.root.where.line in lines for d in own):
                    kept.append(text)
                line += text.count("\n")
            new = NewPart(parts.NODEPREP_TYPE, "".join(kept))
            self.instead[part.number] = [new] if kept else []

    def new_parts(self) -> list[NewPart]:
        written = []
        for part in self.boot.user_data.parts:
            written += self.before.get(part.number, [])
            written += self.instead[part.number] if part.number in self.instead else self._new(part)
        return written + self.last

    def _new(self, part: Part) -> list[NewPart]:
        edits = [each for script, each in self.edits.items() if script.part is part]
        config = next((each for each in self.boot.cloud_configs if each.part is part), None)
        if part.kind == parts.DOCUMENTS and not part.content_type:
            is_config = any(placed.part is part for placed in self.boot.nodeconfigs)
            return [NewPart(parts.NODECONFIG_TYPE if is_config else parts.NODEPREP_TYPE, part.text)]
        if not edits:
            return [NewPart.like(part)]
        if config:
            return [NewPart.like(part, _edited_cloud_config(config, edits))]
        text = edits[0].render()
        is_empty = edits[0].split is None and not edits[0].has_effects() and NOT_CARRIED not in text
        return [] if is_empty else [NewPart.like(part, text)]


def _is_all_of(statement: Statement, top: Statement) -> bool:
    """Whether the top-level statement is the command, with at most a `| tee` after it."""
    if top.kind == "pipeline" and top.children[0] is statement:
        return all(child.words[:1] in (["tee"], ["logger"]) for child in top.children[1:])
    return top is statement


def _edited_cloud_config(config: CloudConfig, edits: list[Edits]) -> str:
    data = config.root.plain()
    for each in edits:
        key, index = each.script.key or ("", 0)
        if key == "write_files":
            data[key][index]["content"] = each.render()
            data[key][index].pop("encoding", None)
        else:
            data[key] = [each.render()] if each.render().strip() else []
    data = {key: value for key, value in data.items() if value != []}
    return "#cloud-config\n" + dump_yaml(data)


def editable_place(command: Command) -> tuple[Script, Statement]:
    """The innermost top-level statement that led to the command and stands in the user-data."""
    return next((entry for entry in reversed(command.trail) if entry[0].key), command.trail[0])
