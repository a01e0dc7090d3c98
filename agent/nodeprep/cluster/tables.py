"""Nested mappings, merged as nodeadm merges them: at every depth, with lists replaced."""

from __future__ import annotations

from typing import Any, Dict, Iterator, Mapping, Sequence, Tuple

Table = Dict[str, Any]
KeyPath = Tuple[str, ...]


def merged(*tables: Mapping[str, Any]) -> Table:
    """A new table in which later values win. The arguments are left as they are."""
    result: Table = {}
    for table in tables:
        for key, value in table.items():
            if isinstance(value, dict):
                earlier = result.get(key)
                value = merged(earlier, value) if isinstance(earlier, dict) else merged(value)
            result[key] = value
    return result


def leaves(table: Mapping[str, Any], prefix: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Every value that has no keys of its own, with its path."""
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, (*prefix, key))
        else:
            yield (*prefix, key), value


def lookup(table: Any, *path: str) -> Any:
    for key in path:
        if not isinstance(table, dict):
            return None
        table = table.get(key)
    return table


def put(table: Table, path: Sequence[str], value: Any) -> None:
    for key in path[:-1]:
        if not isinstance(table.get(key), dict):
            table[key] = {}
        table = table[key]
    table[path[-1]] = value


def take(table: Table, *path: str) -> Any:
    """Remove and return a value, and remove the tables that this leaves empty."""
    if len(path) == 1:
        return table.pop(path[0], None)
    child = table.get(path[0])
    if not isinstance(child, dict):
        return None
    value = take(child, *path[1:])
    if not child:
        del table[path[0]]
    return value
