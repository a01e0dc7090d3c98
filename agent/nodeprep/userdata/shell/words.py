"""Expands a word as bash does: quotes, escapes, variables, arrays and field splitting."""

from __future__ import annotations

import re
from typing import Callable, List, Optional, Tuple

from nodeprep.userdata.shell.budget import WORD_COST, Budget
from nodeprep.userdata.shell.scanner import Scanner
from nodeprep.userdata.shell.values import UNKNOWN, Value

_SPECIAL = re.compile(r"""[\\'"`$]|[<>]\(|\{\{|\{\w+\.\.\w+\}""")
_SPECIAL_IN_QUOTES = re.compile(r"[\\`$]|\{\{")
_REFERENCE = re.compile(r"(#(?=.))?([A-Za-z_]\w*|\d+|[@*#?$!-])(?:\[([^]]*)\])?(.*)", re.S | re.A)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
_LONGEST_MATCHED = 300

# Text and whether it is split into fields. None parts the items of "${array[@]}".
Piece = Optional[Tuple[str, bool]]
Pieces = List[Piece]


class Expander:
    """`look_up` gives None for a variable that is known to be unset."""

    def __init__(
        self,
        budget: Budget,
        look_up: Callable[[str], Value | None],
        assign: Callable[[str, Value], None],
        substitute: Callable[[str], None],
    ) -> None:
        self._budget = budget
        self._look_up = look_up
        self._assign = assign
        self._substitute = substitute

    def fields(self, word: str) -> list[str]:
        """The arguments that one word becomes."""
        self._budget.characters(len(word) + WORD_COST)
        if not _SPECIAL.search(word):
            return [word]
        fields: list[str] = []
        current: list[str] = []
        for piece in [*self._pieces(word, False), None]:
            text, splits = piece or (" ", True)
            if splits:
                self._budget.characters(WORD_COST // 4 * (text.count(" ") + text.count("\n")))
            for index, chunk in enumerate(re.split(r"[ \t\n]+", text) if splits else [text]):
                if index and current:
                    fields.append("".join(current))
                    current = []
                if chunk or not splits:
                    current.append(chunk)
        return fields

    def text(self, word: str) -> str:
        """A word where nothing is split, such as the value of an assignment."""
        self._budget.characters(len(word) + WORD_COST)
        return _join(self._pieces(word, False))

    def body(self, text: str) -> str:
        """The body of a here-document, where quotes are ordinary characters."""
        self._budget.characters(len(text))
        return _join(self._pieces(text, True, "$`\\"))

    def _pieces(self, word: str, quoted: bool, escapable: str = '$`\\"') -> Pieces:
        special = _SPECIAL_IN_QUOTES if quoted else _SPECIAL
        scanner = Scanner(word, self._budget)
        pieces: Pieces = []
        position = 0
        while position < len(word):
            match = special.search(word, position)
            start = match.start() if match else len(word)
            if start > position:
                pieces.append((word[position:start], False))
            if not match:
                break
            is_range = ".." in match.group()
            position = match.end() if is_range else scanner.end_of(start, quoted=quoted)
            if is_range or scanner.faults:
                pieces.append((UNKNOWN, False))
            else:
                pieces += self._construct(word[start:position], quoted, escapable)
        return pieces

    def _construct(self, text: str, quoted: bool, escapable: str) -> Pieces:
        self._budget.characters(WORD_COST)
        if len(text) == 1:
            return [(text, False)]
        if text == "\\\n":
            return []
        if text[0] == "\\":
            return [(text if quoted and text[1] not in escapable else text[1], False)]
        if text[0] == "'":
            return [(text[1:-1], False)]
        if text[0] == '"':
            return self._pieces(text[1:-1], True) if text != '""' else [("", False)]
        if text.startswith("$'"):
            return [(unescape(text[2:-1]), False)]
        if text.startswith("${"):
            with self._budget:
                return self._parameter(text[2:-1], quoted)
        if text[0] == "$" and text[1] != "(":
            return self._parameter(text[1:], quoted)
        if text[0] == "`":
            self._substitute(text[1:-1])
        elif text[1] == "(" and not text.startswith("$(("):
            self._substitute(text[2:-1])
        return [(UNKNOWN, False)]

    def _parameter(self, reference: str, quoted: bool) -> Pieces:
        match = _REFERENCE.fullmatch(reference)
        if not match:
            return [(UNKNOWN, False)]
        counts, name, index, operation = match.groups()
        value = self._look_up(name)
        index = name if name in "@*" else index
        if index not in ("@", "*"):
            value = _item(value, self.text(index) if index else "0")
        elif isinstance(value, str):
            value = [value]
        if counts:
            value = UNKNOWN if UNKNOWN in "".join(value or "") else str(len(value or ""))
        operator = re.match(r":?[-=+?]", operation)
        if operator:
            operand = operation[operator.end() :]
            chosen = self._default(name, value, operator.group(), operand, quoted)
            if chosen is not None:
                return chosen
        elif operation:
            value = self._edited(value, operation) if isinstance(value, str) else UNKNOWN
        if value is None:
            # Never set here: a template's placeholder, or something the image provides.
            value = UNKNOWN
        items = [value] if isinstance(value, str) else [" ".join(value)] if index == "*" else value
        self._budget.characters(sum(map(len, items)) + len(items) * WORD_COST // 4)
        pieces: Pieces = []
        for item in items:
            pieces += [None, (item, not quoted)]
        return pieces[1:]

    def _default(
        self, name: str, value: Value | None, operator: str, operand: str, quoted: bool
    ) -> Pieces | None:
        """What `${name:-operand}` and its kin give, or None for the value itself."""
        missing = value is None or (operator[0] == ":" and not "".join(value))
        if operator[-1] == "?" or (operator[-1] != "+" and not missing):
            return None
        if operator[-1] == "+" and missing:
            return [("", not quoted)]
        if operator[-1] == "+" and value == UNKNOWN:
            return [(self.text(operand) + UNKNOWN, not quoted)]
        if operator[-1] == "=":
            self._assign(name, self.text(operand))
            return [(self.text(operand), not quoted)]
        if quoted or '"' in operand or "'" in operand:
            if not quoted:
                return self._pieces(operand, False) if " " not in operand else self._split(operand)
            return self._pieces(operand.replace('"', "") if '\\"' not in operand else operand, True)
        return [(self.text(operand), True)]

    def _split(self, operand: str) -> Pieces:
        mask = Scanner(operand, self._budget).mask()
        pieces: Pieces = []
        for match in re.finditer(r"\S+", mask):
            pieces += [None, *self._pieces(operand[match.start() : match.end()], False)]
        return pieces[1:]

    def _edited(self, value: str, operation: str) -> str:
        """`${name%suffix}`, `${name//old/new}` and the like; any other form is unknown."""
        self._budget.characters(len(value))
        if operation in (",,", "^^"):
            return value.lower() if operation == ",," else value.upper()
        match = re.fullmatch(r"(##?|%%?|//?)(.*)", operation, re.S)
        if not match or UNKNOWN in value:
            return UNKNOWN
        operator, operand = match.groups()
        old, _, new = operand.partition("/") if operator[0] == "/" else (operand, "", "")
        pattern, new = self.text(old), self.text(new)
        wild = any(character in pattern for character in "*?[")
        if UNKNOWN in pattern or old.endswith("\\") or (wild and len(value) > _LONGEST_MATCHED):
            return UNKNOWN
        if operator[0] == "/":
            if wild or pattern[:1] in "#%":
                return UNKNOWN
            self._budget.characters(value.count(pattern) * len(new))
            return value.replace(pattern, new, -1 if operator == "//" else 1)
        lengths = list(range(len(value) + 1)) if wild else [min(len(pattern), len(value))]
        for length in reversed(lengths) if len(operator) == 2 else lengths:
            cut = length if operator[0] == "#" else len(value) - length
            gone, kept = value[:cut], value[cut:]
            if operator[0] == "%":
                gone, kept = kept, gone
            if matches(gone, pattern, self._budget):
                return kept
        return value


def matches(text: str, pattern: str, budget: Budget) -> bool | None:
    """Whether a shell pattern matches; None if that depends on the run."""
    if pattern == "*":
        return True
    if UNKNOWN in text or UNKNOWN in pattern:
        return None
    if not any(character in pattern for character in "*?["):
        return text == pattern
    if max(len(text), len(pattern)) > _LONGEST_MATCHED or "[[" in pattern or "[:" in pattern:
        return None
    import fnmatch

    budget.characters(WORD_COST * (4 + len(pattern)))
    try:
        return fnmatch.fnmatchcase(text, pattern)
    except re.error:  # A range that runs backwards.
        return None


def unescape(text: str) -> str:
    """The escapes of `$'...'`, `echo -e` and `printf`; the rare ones are unknown."""
    return re.sub(r"\\([ntr\\'\"0-7xuabefv])", lambda m: _ESCAPES.get(m.group(1), UNKNOWN), text)


def _item(value: Value | None, index: str) -> str | None:
    items = [value] if isinstance(value, str) else value
    if items is None:
        return None
    if not re.fullmatch(r"[0-9]{1,6}", index) or (index != "0" and UNKNOWN in items):
        return UNKNOWN
    return items[int(index)] if int(index) < len(items) else None


def _join(pieces: Pieces) -> str:
    return "".join([piece[0] if piece else " " for piece in pieces])
