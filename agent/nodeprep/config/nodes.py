"""A parsed YAML value that remembers where it was written and how it was spelled."""

from __future__ import annotations

from typing import Any

from nodeprep.config.errors import Where


class Node:
    """`value` is a scalar, a list of nodes, or a dictionary from text to nodes.

    `text` is a scalar as typed, so `0644` and `1.10` keep their meaning. The value of a key
    carries the key's line.
    """

    __slots__ = ("value", "where", "text")

    def __init__(self, value: Any, where: Where, text: str = "") -> None:
        self.value = value
        self.where = where
        self.text = text

    def get(self, *keys: str) -> Node | None:
        """The node at a path of keys, if there is one."""
        node = self
        for key in keys:
            if not isinstance(node.value, dict) or key not in node.value:
                return None
            node = node.value[key]
        return node

    def plain(self) -> Any:
        """The value as ordinary dictionaries, lists and scalars."""
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.plain() for child in self.value]
        return self.value

    @classmethod
    def of(cls, value: Any, where: Where) -> Node:
        """The node for a value that came from somewhere other than YAML, such as flags."""
        if isinstance(value, dict):
            return cls({key: cls.of(child, where) for key, child in value.items()}, where)
        if isinstance(value, (list, tuple)):
            return cls([cls.of(child, where) for child in value], where)
        if isinstance(value, bool):
            return cls(value, where, "true" if value else "false")
        return cls(value, where, "" if value is None else str(value))
