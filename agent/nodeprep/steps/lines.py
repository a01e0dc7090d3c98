"""Lines and blocks in files that are otherwise left as they are.

lines:
  - {path: /etc/hosts, line: "10.0.0.5 registry.corp.example.com"}
  - {path: /etc/ssh/sshd_config, line: "PermitRootLogin no", match: "^#?PermitRootLogin "}
  - {path: /etc/fstab, match: "^[^#].*\\\\sswap\\\\s", absent: true}
  - path: /etc/security/limits.conf
    name: open-files
    block: |
      * soft nofile 65536
      * hard nofile 65536
"""

from __future__ import annotations

import re
from typing import Iterable

from nodeprep.config.errors import InputError
from nodeprep.config.fields import AbsolutePath, Boolean, Entry, Key, ListOf, Record, Text
from nodeprep.engine.context import Context
from nodeprep.engine.step import Change, Phase, Step, Unknown, Use
from nodeprep.steps import edits, shared_keys

_EXPRESSION = Text(".{1,1000}", "a regular expression of at most 1000 characters")
_ENTRY = {
    "path": Key(AbsolutePath(), "The file. It is made if it is missing.", required=True),
    "line": Key(Text(r".*\S.*", "a line of text", secret=True), "A line that the file must hold."),
    "match": Key(
        _EXPRESSION,
        "A Python regular expression. `line` replaces the first line that it finds, "
        "and the others go.",
    ),
    "absent": Key(Boolean(), "Remove `line`, and every line that `match` finds.", default=False),
    "block": Key(
        Text(multiline=True), "Lines to keep between two marker lines, instead of `line`."
    ),
    "name": Key(
        Text("[A-Za-z0-9_.-]{1,100}", "letters, digits, '.', '_' and '-'"),
        "The name in a block's markers. Each block of a file needs its own.",
    ),
    "comment": Key(
        Text(r"\S{1,10}", "a comment sign such as #"), "What a block's markers start with: `#`."
    ),
    "after": Key(
        _EXPRESSION, "New text goes below the first line that this finds, or else at the end."
    ),
    "restart": shared_keys.RESTART,
    "secret": shared_keys.SECRET,
}
KEY = Key(ListOf(Record(_ENTRY)), "Lines and blocks to keep in, or out of, a file.")


class LineStep(Step):
    phase = Phase.PATHS
    placed_by_path = True

    def __init__(self, entry: Entry) -> None:
        _check(entry)
        self.entry = entry
        self.path: str = entry["path"]
        self.line: str = entry["line"] or ""
        self.match: str = entry["match"] or ""
        self._name = entry["name"] or "default"
        if entry["block"] is None:
            # The id is logged, and a long digest would confirm a guess at a secret.
            length = 4 if entry["secret"] and not self.match else None
            step_id = f"line:{self.path}#{edits.line_name(self.line, self.match)[:length]}"
        else:
            step_id = f"block:{self.path}#{self._name}"
        super().__init__(step_id, entry.where)
        self.paths = {self.path: Use.EDIT}
        if entry["secret"]:
            self.secrets = shared_keys.secrets_in(entry["block"] or self.line)

    def observe(self, context: Context) -> Iterable[Change]:
        entry, path = self.entry, self.path
        if context.unforeseeable and not context.host.files.exists(path):
            raise Unknown(f"depends on {context.unforeseeable[-1]}, which may bring {path}")
        options = {
            "after": entry["after"] or "",
            "secret": entry["secret"],
            "restarts": entry["restart"],
        }
        if entry["block"] is None:
            options.update(match=self.match, absent=entry["absent"])
            return edits.managed_line(context, path, self.line, **options)
        options.update(comment=entry["comment"] or "#")
        return edits.managed_block(context, path, self._name, entry["block"], **options)


def steps(entries: list[Entry]) -> list[Step]:
    return [LineStep(entry) for entry in entries]


def combine(steps: list[LineStep]) -> list[LineStep]:
    """Refuses an entry that would take away the line that another one keeps."""
    kept: dict[str, dict[str, LineStep]] = {}
    for step in steps:
        if step.line and not step.entry["absent"]:
            kept.setdefault(step.path, {})[step.line] = step
    for step in steps:
        lines = kept.get(step.path, {})
        taken = [*filter(re.compile(step.match).search, lines)] if step.match else []
        for line in [*taken, step.line]:
            if line in lines and (line != step.line or step.entry["absent"]):
                raise InputError(
                    f"this entry would remove the line of {step.path} that the entry at "
                    f"{lines[line].where} keeps; narrow its `match`, or drop one",
                    step.where,
                )
    return steps


def _check(entry: Entry) -> None:
    is_block = entry["block"] is not None
    kind = "block" if is_block else "line"
    for key in ("line", "match", "absent") if is_block else ("name", "comment"):
        if entry[key]:
            raise InputError(f"{key} doesn't go with a {kind}; remove it", entry.where)
    if not (is_block or entry["line"] or (entry["absent"] and entry["match"])):
        problem = "an entry of lines needs a line, a block, or a match with `absent: true`"
        raise InputError(problem, entry.where)
    if edits.holds_marker(entry["block"] or entry["line"] or ""):
        raise InputError(f"the {kind} holds one of nodeprep's own markers; remove it", entry.where)
    for key in ("match", "after"):
        try:
            re.compile(entry[key] or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise InputError(f"{key} is not a regular expression: {error}", entry.where) from None
