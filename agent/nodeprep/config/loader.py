"""Reads YAML into nodes, within limits, and never quotes the input: it may hold a secret."""

from __future__ import annotations

from typing import Any, Iterator

from nodeprep.config.errors import InputError, Where
from nodeprep.config.nodes import Node

MAX_CHARACTERS = 1024 * 1024
MAX_DEPTH = 32
# Counted with aliases expanded, which is what stops an alias bomb.
MAX_VALUES = 100_000
MAX_EXPANDED_CHARACTERS = 4 * MAX_CHARACTERS

_TAG = "tag:yaml.org,2002:"
# Python's conversion of digits is quadratic, and no setting needs a longer number.
_LONGEST_NUMBER = 64


def load_documents(text: str, source: str, first_line: int = 1) -> list[Node]:
    """Every document in `text` that isn't empty. `first_line` is its place in `source`."""
    import yaml

    if len(text) > MAX_CHARACTERS:
        raise InputError(f"is longer than the limit of {MAX_CHARACTERS} characters", Where(source))
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        events = yaml.parse(text, Loader=loader)
        documents = list(_Builder(events, source, first_line).documents())
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        where = Where(source, first_line + mark.line if mark else 0)
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        cause = (_pasting_fault(text, mark.line) if mark else "") or cause
        raise InputError(f"not valid YAML: {cause}", where) from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError("not valid YAML: it holds a control character", Where(source)) from None
    return [document for document in documents if document.value is not None]


def _pasting_fault(text: str, number: int) -> str:
    """A cause that is hard to see, on the line where the parser stopped or the one above."""
    for line in reversed(text.split("\n")[max(number - 1, 0) : number + 1]):
        if line.lstrip(" ").startswith("\t"):
            return "a tab is used to indent; use spaces"
        if line.lstrip().startswith("```"):
            return "a Markdown fence was copied with it; remove the ``` lines"
        if line.lstrip(" ").startswith("\xa0") or ":\xa0" in line or "-\xa0" in line:
            return "a no-break space stands for a plain one, here or just above; retype it"
    return ""


class _Builder:
    """Builds from parser events, so that a limit stops the work before it is done."""

    def __init__(self, events: Iterator[Any], source: str, first_line: int) -> None:
        import yaml

        self._yaml = yaml
        self._resolver: Any = yaml.resolver.Resolver()
        self._constructor: Any = yaml.constructor.SafeConstructor()
        self._events = events
        self._source = source
        self._first_line = first_line
        self._anchors: dict[str, Node] = {}
        self._values = 0
        self._characters = 0

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, self._yaml.DocumentStartEvent):
                self._anchors = {}
                yield self._node(next(self._events), 0)

    def _node(self, event: Any, depth: int) -> Node:
        where = Where(self._source, self._first_line + event.start_mark.line)
        if isinstance(event, self._yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise InputError("an alias has no anchor before it; quote text with a *", where)
            return self._copy(self._anchors[event.anchor], where, depth)
        self._count(where, depth, getattr(event, "value", ""))
        if event.tag and event.tag != "!" and not event.tag.startswith(_TAG):
            raise InputError("YAML tags are not supported; quote text that starts with !", where)
        if isinstance(event, self._yaml.ScalarEvent):
            node = Node(self._scalar(event), where, event.value)
        elif isinstance(event, self._yaml.SequenceStartEvent):
            node = Node([self._node(item, depth + 1) for item in self._children()], where)
        else:
            node = Node(self._mapping(depth + 1), where)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _children(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, self._yaml.CollectionEndEvent):
                return
            yield event

    def _mapping(self, depth: int) -> dict[str, Node]:
        inherited: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for event in self._children():
            key = self._node(event, depth)
            child = self._node(next(self._events), depth)
            if isinstance(key.value, (dict, list)):
                raise InputError("a key must be text; is a template left unfilled?", key.where)
            if key.text == "<<":
                for base in child.value if isinstance(child.value, list) else [child]:
                    if not isinstance(base.value, dict):
                        raise InputError("<< takes a mapping or a list of them", key.where)
                    inherited = {**base.value, **inherited}
            elif key.text in own:
                first = own[key.text].where.line
                problem = f"duplicate key {key.text!r}, first given on line {first}; keep one"
                raise InputError(problem, key.where)
            else:
                child.where = key.where
                own[key.text] = child
        return {**inherited, **own}

    def _scalar(self, event: Any) -> Any:
        if len(event.value) > _LONGEST_NUMBER:
            return event.value
        tag = event.tag or self._resolver.resolve(
            self._yaml.ScalarNode, event.value, event.implicit
        )
        kind = tag[len(_TAG) :]
        # YAML 1.1 reads 10:30 as a number in base 60, which nobody means.
        if kind not in ("null", "bool", "int", "float") or ":" in event.value:
            return event.value
        try:
            construct = getattr(self._constructor, f"construct_yaml_{kind}")
            return construct(self._yaml.ScalarNode(tag, event.value))
        except (ValueError, KeyError, IndexError):
            return event.value

    def _copy(self, node: Node, where: Where, depth: int) -> Node:
        self._count(where, depth, node.text)
        value = node.value
        if isinstance(value, dict):
            value = {key: self._copy(child, where, depth + 1) for key, child in value.items()}
        elif isinstance(value, list):
            value = [self._copy(child, where, depth + 1) for child in value]
        return Node(value, where, node.text)

    def _count(self, where: Where, depth: int, text: str) -> None:
        self._values += 1
        self._characters += len(text)
        if depth > MAX_DEPTH:
            raise InputError(f"nested deeper than the limit of {MAX_DEPTH} levels", where)
        if self._values > MAX_VALUES:
            raise InputError(f"over the limit of {MAX_VALUES} values, aliases expanded", where)
        if self._characters > MAX_EXPANDED_CHARACTERS:
            limit = MAX_EXPANDED_CHARACTERS
            raise InputError(f"over the limit of {limit} characters, aliases expanded", where)
