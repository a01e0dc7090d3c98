"""Finds where quotes, expansions and here-documents end, and hides them from the grammar.

tree-sitter-bash is good at statements, but it ends a here-document at an indented word, takes
quadratic time on a long one, and loses the rest of a script at a template's `${var.name}`. So it
is given a mask of the script, of the same length, in which each of these is a plain quoted word.
"""

from __future__ import annotations

import re
from bisect import bisect_left

from nodeprep.userdata.shell.budget import MAX_NESTING, WORD_COST, Budget

_CODE_MARK = re.compile(r"""[\\'"`$#()\n]|<<<|<<|[<>]\(|\{\{|%\{|\[(?= )""")
_QUOTED_MARK = re.compile(r'[\\"`$]')
_BRACED_MARK = re.compile(r"""[\\'"`$}]""")
_ESCAPED_UNTIL = {"`": re.compile(r"\\.|`", re.S), "'": re.compile(r"\\.|'", re.S)}
_PARAMETER = re.compile(r"\$(?:[A-Za-z_]\w*|[0-9@*#?$!-])", re.A)
_TEMPLATE = re.compile(r"\{\{[^{}\n]{1,200}\}\}|%\{[^{}\n]{1,200}\}")
_HEREDOC = re.compile(r"""<<(-?)[ \t]*((?:'[^'\n]*'|"[^"\n]*"|\\.|[^\s|&;<>()'"\\])+)""")
_UNUSUAL = re.compile(r"[^\t\n -~]")
_SEPARATORS = " \t\n;&|()"


class Heredoc:
    """`start` is the offset of the body, `end` the offset just past the closing word."""

    def __init__(self, delimiter: str, strips_tabs: bool, position: int) -> None:
        self.word = re.sub(r"""['"\\]""", "", delimiter)
        self.expands = self.word == delimiter
        self.strips_tabs = strips_tabs
        self.position = position
        self.body = ""
        self.start = self.end = position


class Scanner:
    """`faults` are (name, offset) pairs. A construct that never closes ends with the text."""

    def __init__(self, text: str, budget: Budget) -> None:
        self.text = text
        self.heredocs: dict[int, Heredoc] = {}
        self.faults: list[tuple[str, int]] = []
        self._budget = budget
        self._line_starts: dict[str, list[int]] = {}

    def mask(self) -> str:
        covers: list[tuple[int, str]] = []
        self._code(0, covers)
        pieces = []
        position = 0
        for start, cover in covers:
            pieces += [self.text[position:start], cover]
            position = start + len(cover)
        mask = _UNUSUAL.sub("_", "".join(pieces) + self.text[position:])
        return re.sub(r"(\bfor \w{1,40}) do\b", r"\1;do", mask)  # The grammar wants the `;`.

    def end_of(self, start: int, *, quoted: bool = False) -> int:
        """The offset past the quote, escape or expansion that opens at `start`."""
        text = self.text
        opener = text[start : start + 2]
        self._budget.characters(WORD_COST // 4)
        if opener[0] == "\\":
            return start + len(opener)
        if opener[0] == "'":
            return text.find("'", start + 1) + 1 or self._unclosed(start)
        if opener[0] == "`" or (opener == "$'" and not quoted):
            mark = "`" if opener[0] == "`" else "'"
            found = _ESCAPED_UNTIL[mark].finditer(text, text.index(mark, start) + 1)
            return next((m.end() for m in found if m.group() == mark), 0) or self._unclosed(start)
        if opener[0] == '"':
            return self._until(start, start + 1, _QUOTED_MARK, '"', True)
        if opener == "${":
            return self._until(start, start + 2, _BRACED_MARK, "}", quoted)
        if opener in ("$(", "<(", ">(", "(("):
            arithmetic = text.startswith(("$((", "(("), start)
            with self._budget:
                end = self._code(text.index("(", start) + 1, None, arithmetic)
            return end or self._unclosed(start)
        match = _PARAMETER.match(text, start) or _TEMPLATE.match(text, start)
        return match.end() if match else start + 1

    def _until(
        self, start: int, position: int, marks: re.Pattern[str], closer: str, quoted: bool
    ) -> int:
        with self._budget:
            while True:
                match = marks.search(self.text, position)
                if not match:
                    return self._unclosed(start)
                if match.group() == closer:
                    return match.end()
                if quoted and match.group() == "'":
                    position = match.end()
                else:
                    position = self.end_of(match.start(), quoted=quoted)

    def _unclosed(self, start: int) -> int:
        self.faults.append(("unclosed", start))
        return len(self.text)

    def _code(
        self, position: int, covers: list[tuple[int, str]] | None, arithmetic: bool = False
    ) -> int:
        """Reads commands: all of them into `covers`, or without it up to a closing `)`."""
        text = self.text
        pending: list[Heredoc] = []
        depth = 0
        while True:
            match = _CODE_MARK.search(text, position)
            if not match:
                self._bodies(pending, len(text))
                return 0
            self._budget.characters(WORD_COST // 4)
            start, mark, cover = match.start(), match.group(), ""
            position = match.end()
            starts_word = not start or text[start - 1] in _SEPARATORS
            if mark == "\n":
                start, position = position, self._bodies(pending, position)
                cover = " " * (position - start)
            elif mark == "(" and not (starts_word and not arithmetic and self._is_sum(start)):
                depth += 1
                if depth > MAX_NESTING:
                    self._budget.refuse(f"{MAX_NESTING} levels of nesting")
            elif mark == ")":
                if not depth and covers is None:
                    return position
                depth = max(depth - 1, 0)
            elif mark == "#":
                if starts_word and not arithmetic:
                    position = text.find("\n", start) % (len(text) + 1)
                    cover = " " * (position - start)
            elif mark == "[":
                cover = "_" if starts_word else ""  # To bash, `[` is an ordinary command.
            elif mark == "<<":
                opening = None if arithmetic else _HEREDOC.match(text, start)
                if opening:
                    self._budget.tokens(2)  # Its body and closing word, which the mask hides.
                    pending.append(Heredoc(opening.group(2), bool(opening.group(1)), start))
                    self.heredocs[start] = pending[-1]
                    position = opening.end()
                    cover = "<" + "_" * (position - start - 1)
            elif text.startswith("\\\n", start):
                position = start + 2
                while text.startswith("\\\n", position):
                    position += 2
                joins = not starts_word and text[position : position + 1] not in _SEPARATORS
                cover = self._cover(start, position) if joins else " " * (position - start)
            elif mark != "<<<":
                position = self.end_of(start)
                cover = self._cover(start, position)
            if cover and covers is not None:
                covers.append((start, cover))

    def _is_sum(self, start: int) -> bool:
        line = self.text[start : start + 400].partition("\n")[0]
        return line.startswith("((") and "))" in line

    def _cover(self, start: int, end: int) -> str:
        text = self.text
        length = end - start
        if text.startswith("%{", start) and length > 1:
            self.faults.append(("template", start))
            return " " * length
        if text[start:end] == "\\ " and not text[end : end + 40].partition("\n")[0].strip():
            self.faults.append(("space-after-backslash", start))
        elif text.startswith("((", start) and text[max(start - 9, 0) : start].split()[-1:] == [
            "for"
        ]:
            return "_ in _".ljust(length)[:length]
        return "'" + "_" * (length - 2) + "'" if length > 1 else "_"

    def _bodies(self, pending: list[Heredoc], position: int) -> int:
        """Reads the bodies that start at `position`, and returns the offset after them."""
        for heredoc in pending:
            closing, margin = self._closing(heredoc, position)
            lines = self.text[position:closing].split("\n")
            if heredoc.strips_tabs:
                lines = [line.lstrip("\t") for line in lines]
            heredoc.body = "\n".join(s[len(margin) :] if s.startswith(margin) else s for s in lines)
            heredoc.start = position
            heredoc.end = self.text.find("\n", closing) % (len(self.text) + 1)
            position = min(heredoc.end + 1, len(self.text))
        pending.clear()
        return position

    def _closing(self, heredoc: Heredoc, position: int) -> tuple[int, str]:
        """Where the closing word's line starts, and its margin if bash would not accept it."""
        if not self._line_starts:
            offset = 0
            for line in self.text.split("\n"):
                if line:
                    self._line_starts.setdefault(line.strip(), []).append(offset)
                offset += len(line) + 1
        starts = self._line_starts.get(heredoc.word, [])
        first = bisect_left(starts, position)
        loose = None
        for index in range(first, len(starts)):
            self._budget.characters(WORD_COST)
            start = starts[index]
            line = self.text[start : self.text.find("\n", start) % (len(self.text) + 1)]
            if (line.lstrip("\t") if heredoc.strips_tabs else line) == heredoc.word:
                return start, ""
            loose = loose or (start, line[: len(line) - len(line.lstrip())])
        if loose:
            self.faults.append(("indented-heredoc", loose[0]))
            return loose
        self.faults.append(("unclosed-heredoc", heredoc.position))
        return len(self.text), ""
