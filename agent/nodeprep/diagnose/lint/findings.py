"""A finding, what the rules look at, and the comment that silences one."""

from __future__ import annotations

import re

from nodeprep.config.errors import Where
from nodeprep.userdata.boot import Boot
from nodeprep.userdata.joins import joins_of
from nodeprep.userdata.parts import Part
from nodeprep.userdata.shell.trace import Command

ERROR = "error"
WARNING = "warning"
# Worth knowing, and no reason to fail a build.
INFO = "info"

AL2 = "al2"
AL2023 = "al2023"

_SILENCER = r"#\s*nodeprep:\s*ignore[= ]\s*([\w, -]+)"


class Finding:
    """`part` counts from 1; it is 0 for the user-data as a whole."""

    def __init__(self, rule: str, severity: str, part: int, where: Where, message: str) -> None:
        self.rule = rule
        self.severity = severity
        self.part = part
        self.where = where
        self.message = message

    def as_json(self) -> dict[str, object]:
        return {
            "rule": self.rule,
            "severity": self.severity,
            "part": self.part,
            "line": self.where.line or 1,
            "message": self.message,
        }


class Subject:
    """One user-data under review. `partial`: EKS, eksctl or Karpenter will add the join to it."""

    def __init__(self, boot: Boot, image: str | None, *, partial: bool) -> None:
        self.boot = boot
        self.joins = joins_of(boot)
        self.commands = boot.trace.commands
        self.partial = partial
        self.stated_image = image
        has_config = bool(boot.nodeconfigs or boot.opaque_inits)
        self.image = image or (AL2023 if has_config else AL2 if boot.calls else None)
        self.findings: list[Finding] = []
        self._lines: dict[int, list[str]] = {}

    def report(
        self, rule: str, severity: str, part: Part | None, where: Where, message: str
    ) -> None:
        if part:
            if part.number not in self._lines:
                self._lines[part.number] = part.text.split("\n")
            index = where.line - part.where.line
            if where.source == part.where.source and is_silenced(
                rule, self._lines[part.number], index
            ):
                return
        self.findings.append(Finding(rule, severity, part.number if part else 0, where, message))

    def report_command(self, rule: str, severity: str, command: Command, message: str) -> None:
        """A command of several lines takes its comment above the first or after the last."""
        text, statement = command.script.text, command.statement
        start = text.rfind("\n", max(statement.start - 500, 0), statement.start) + 1
        above = text[max(start - 500, 0) : start].split("\n")[-2:-1]
        after = text[statement.end : statement.end + 500].partition("\n")[0]
        if not is_silenced(rule, [*above, after], len(above)):
            self.report(rule, severity, command.script.part, command.where, message)


def is_silenced(rule: str, lines: list[str], index: int) -> bool:
    """By a comment on the line, or on a line of its own just above it."""
    if not 0 <= index < len(lines):
        return False
    above = lines[index - 1][:500] if index else ""
    text = lines[index][-500:] + "\n" + above * above.lstrip().startswith("#")
    return any(rule in re.split(r"[ ,]+", names) for names in re.findall(_SILENCER, text))
