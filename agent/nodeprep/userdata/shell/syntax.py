"""Parses a script into statements, with tree-sitter-bash. Words stay as they were typed."""

from __future__ import annotations

import re
import sys
from typing import Any, Iterable

from nodeprep.config.errors import InputError
from nodeprep.userdata.shell.budget import Budget
from nodeprep.userdata.shell.scanner import Heredoc, Scanner

_TOKEN = re.compile(r"[^\s|&;<>(){}[\]]+|\S")
_FIELD = re.compile(r"\S+")
_CHUNK = 512
_SIMPLE = {
    "command",
    "declaration_command",
    "unset_command",
    "variable_assignment",
    "variable_assignments",
}
_JOINED = {"list", "pipeline", "redirected_statement"}
_BLOCKS = {"compound_statement", "do_group", "else_clause", "ERROR"}
_COMPOUND = {
    "if_statement",
    "elif_clause",
    "for_statement",
    "c_style_for_statement",
    "while_statement",
    "case_statement",
    "case_item",
    "function_definition",
    "subshell",
    "negated_command",
    "test_command",
}
_STATEMENTS = _SIMPLE | _JOINED | _BLOCKS | _COMPOUND
_REDIRECTS = ("file_redirect", "herestring_redirect")
_parsers: list[Any] = []


class ParserMissingError(InputError):
    """No fault of the input, so never a finding about it."""


class Redirect:
    def __init__(self, descriptor: str, operator: str, word: str, heredoc: Heredoc | None) -> None:
        self.descriptor = descriptor
        self.operator = operator
        self.word = word
        self.heredoc = heredoc


class Statement:
    """One node of a script. `start` and `end` are offsets into its text.

    | kind              | words            | children                         |
    | simple, test      | the words        |                                  |
    | block, subshell   |                  | the statements                   |
    | not               |                  | the statement                    |
    | pipeline          |                  | the commands                     |
    | list              | the `&&`, `||`   | one more than there are words    |
    | if                |                  | condition, body, `elif`s, `else` |
    | while, until      |                  | condition, body                  |
    | for               | name, then items | body                             |
    | case              | the subject      | blocks whose words are patterns  |
    | function          | the name         | body                             |
    """

    __slots__ = ("kind", "start", "end", "words", "children", "redirects", "arrays")

    def __init__(self, kind: str, start: int, end: int, children: Iterable[Statement] = ()) -> None:
        self.kind = kind
        self.start = start
        self.end = end
        self.words: list[str] = []
        self.children = list(children)
        self.redirects: list[Redirect] = []
        # For a word like `name=(a b)`: its position among the words, and its items.
        self.arrays: dict[int, list[str]] = {}


class Program:
    def __init__(
        self, statements: list[Statement], heredocs: list[Heredoc], faults: list[tuple[str, int]]
    ) -> None:
        self.statements = statements
        self.heredocs = heredocs
        self.faults = faults


def parse(text: str, budget: Budget) -> Program:
    """Whatever can be read of the text. What can't is in `faults`, as (name, offset)."""
    scanner = Scanner(text, budget)
    budget.characters(len(text))
    mask = scanner.mask()
    budget.tokens(1 + _TOKEN.subn("", mask)[1])
    root = _tree(mask.encode() + b"\n", budget).root_node
    statements = _Converter(text, mask, scanner, budget).statements(root.children)
    faults = scanner.faults
    error = _first_error(root) if root.has_error and not faults else None
    if error is not None:
        faults.append(("syntax", min(error, len(text))))
    return Program(statements, list(scanner.heredocs.values()), faults)


def _tree(mask: bytes, budget: Budget) -> Any:
    # On some broken input the grammar reads the same text again and again. The text ends for it
    # once it has read far more than any script needs.
    allowance = 100 + 20 * (len(mask) // _CHUNK) + len(mask) // 8

    def read(offset: int, _point: object) -> bytes:
        nonlocal allowance
        allowance -= 1
        return mask[offset : offset + _CHUNK] if allowance > 0 else b""

    tree = _parser().parse(read)
    if allowance <= 0:
        budget.refuse("rereading that the parser is allowed; check the script with bash -n")
    return tree


def _parser() -> Any:
    if not _parsers:
        try:
            import tree_sitter
            import tree_sitter_bash
        except ImportError:
            advice = "run `python3 -m pip install tree-sitter tree-sitter-bash`"
            if sys.hexversion < 0x03090000:
                advice += " on Python 3.9 or later"
            raise ParserMissingError(f"reading shell needs tree-sitter-bash; {advice}") from None
        _parsers.append(tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language())))
    return _parsers[0]


def _first_error(node: Any) -> int | None:
    while node.type != "ERROR":
        child = next((child for child in node.children if child.has_error), None)
        if child is None:
            break
        if child.type == "command_name" and node.children[0].type == "variable_assignment":
            return None  # `a=1 2>file` needs no command, though the grammar misses one.
        node = child
    stray = (child for child in node.children if child.type not in _STATEMENTS | {";", "&"})
    return int(next(stray, node).start_byte)


class _Converter:
    def __init__(self, text: str, mask: str, scanner: Scanner, budget: Budget) -> None:
        self._text = text
        self._mask = mask
        self._heredocs = scanner.heredocs
        self._budget = budget

    def statements(self, nodes: Iterable[Any]) -> list[Statement]:
        return [self._statement(node) for node in nodes if node.type in _STATEMENTS]

    def _statement(self, node: Any) -> Statement:
        kind = node.type
        if kind in _SIMPLE:
            return self._simple(node)
        if kind in _JOINED:
            return self._joined(node)
        with self._budget:
            return self._compound(node)

    def _source(self, node: Any) -> str:
        return self._text[node.start_byte : node.end_byte]

    def _fields(self, start: int, end: int) -> list[str]:
        return [self._text[m.start() : m.end()] for m in _FIELD.finditer(self._mask, start, end)]

    def _simple(self, node: Any) -> Statement:
        statement = Statement("simple", node.start_byte, node.end_byte)
        previous_end = -1
        for child in [node] if node.type == "variable_assignment" else node.children:
            start, end = child.start_byte, child.end_byte
            if child.type in _REDIRECTS:
                self._redirect(statement, child)
            elif start == previous_end:
                statement.words[-1] += self._text[start:end]
                previous_end = end
            elif start < end:
                opening = self._mask.find("=(", start, end)
                if opening > 0 and child.type == "variable_assignment":
                    statement.arrays[len(statement.words)] = self._fields(opening + 2, end - 1)
                statement.words.append(self._text[start:end])
                previous_end = end
        return statement

    def _redirect(self, statement: Statement, node: Any) -> None:
        children = node.children
        descriptor = self._source(children[0]) if children[0].type == "file_descriptor" else ""
        operator = children[min(bool(descriptor), len(children) - 1)]
        # The grammar counts the words after a redirection's target as more targets.
        words = self._fields(operator.end_byte, node.end_byte) or [""]
        heredoc = self._heredocs.get(operator.start_byte)
        statement.redirects.append(Redirect(descriptor, operator.type, words[0], heredoc))
        statement.end = max(statement.end, node.end_byte)
        if statement.kind == "simple":
            statement.words.extend(words[1:])

    def _joined(self, node: Any) -> Statement:
        """Regroups from a flat row: the grammar hangs a redirection on all that precedes it."""
        pipelines: list[list[Statement]] = [[]]
        operators = []
        pending = [node]
        while pending:
            node = pending.pop()
            kind = node.type
            if kind in _JOINED:
                pending.extend(reversed(node.children))
            elif kind in ("&&", "||") and pipelines[-1]:
                operators.append(kind)
                pipelines.append([])
            elif kind in _REDIRECTS:
                if not pipelines[-1]:
                    pipelines[-1].append(Statement("simple", node.start_byte, node.end_byte))
                last = pipelines[-1][-1]
                self._redirect(last.children[0] if last.kind == "not" else last, node)
                last.end = node.end_byte
            elif kind in _STATEMENTS:
                pipelines[-1].append(self._statement(node))
        statement = _group("list", [_pipeline(commands) for commands in pipelines if commands])
        if statement.kind == "list":
            statement.words = operators
        return statement

    def _compound(self, node: Any) -> Statement:
        kind, children = node.type, node.children
        statement = Statement("block", node.start_byte, node.end_byte)
        if kind in ("if_statement", "elif_clause"):
            return self._conditional(node)
        if kind == "test_command":
            statement.kind = "test"
            statement.words = self._fields(node.start_byte, node.end_byte)
            return statement
        inner = statement.children = self.statements(children)
        if kind == "subshell":
            statement.kind = kind
        elif kind == "case_item":
            statement.words = [self._source(n) for n in node.children_by_field_name("value")]
        elif kind == "case_statement":
            statement.kind = "case"
            statement.words = [self._source(n) for n in node.children_by_field_name("value")]
        elif inner and kind == "negated_command":
            statement.kind = "not"
        elif inner and kind == "while_statement":
            statement.kind = "until" if children[0].type == "until" else "while"
            statement.children = [_group("block", inner[:-1]), inner[-1]]
        elif inner and kind == "for_statement":
            statement.kind = "for"
            names = node.children_by_field_name("variable")
            items = node.children_by_field_name("value")
            listed = self._fields(items[0].start_byte, items[-1].end_byte) if items else ["$?"]
            name = self._source(names[0]) if names else ""
            # The mask spells `for ((...))` as a loop over nonsense; `$?` is an unknown list.
            statement.words = [name, *listed] if name.isidentifier() else ["_", "$?"]
        elif inner and kind == "function_definition":
            statement.kind = "function"
            statement.words = [self._source(n) for n in node.children_by_field_name("name")]
        return statement

    def _conditional(self, node: Any) -> Statement:
        children = node.children
        then = next((i for i, child in enumerate(children) if child.type == "then"), 0)
        others = [child for child in children if child.type in ("elif_clause", "else_clause")]
        body = [child for child in children[then:] if not child.type.endswith("_clause")]
        blocks = [self.statements(children[:then]), self.statements(body)]
        parts = [_group("block", block) for block in blocks] + self.statements(others)
        kind = "if" if node.type == "if_statement" else "elif"
        return Statement(kind, node.start_byte, node.end_byte, parts)


def _group(kind: str, statements: list[Statement]) -> Statement:
    if len(statements) == 1:
        return statements[0]
    start, end = (statements[0].start, statements[-1].end) if statements else (0, 0)
    return Statement(kind, start, end, statements)


def _pipeline(commands: list[Statement]) -> Statement:
    first = commands[0]
    if first.kind == "not" and len(commands) > 1:
        inner = _group("pipeline", [*first.children, *commands[1:]])
        return Statement("not", first.start, inner.end, [inner])
    return _group("pipeline", commands)
