"""Tells a user's edit of the script's files, which is kept, from damage, which is repaired."""

from __future__ import annotations

import json
from typing import Any

from nodeprep.cluster.tables import leaves, lookup, merged, put
from nodeprep.handoff.script import paths
from nodeprep.handoff.script.invocation import Invocation
from nodeprep.handoff.script.memory import Memory
from nodeprep.handoff.script.paths import Contents


def edited(memory: Memory, found: Contents) -> list[str]:
    """The files that someone has changed since nodeprep last saw them."""
    return [
        path
        for path in paths.TRACKED
        if not same(path, found[path], memory.left[path])
        and not (path in paths.SOURCES and found[path] is None)
        # On an Outpost this one is kubelet's own.
        and not (path == paths.KUBECONFIG and memory.produced[path] is None)
    ]


def is_damaged(
    path: str, text: str | None, memory: Memory, call: Invocation, *, by_user_data: bool
) -> bool:
    """Whether the file no longer says what the request asks for.

    With `by_user_data` the edit is the work of the user-data that made the call, and may.
    """
    produced = memory.produced[path]
    if produced is None or path in paths.SOURCES:
        return False
    if text is None or not text.strip():
        return True
    if path == paths.KUBELET_CONFIG:
        config = json_object(text)
        return config is None or merged(config, call.kubelet_config) != config
    if path == paths.CONTAINERD_CONFIG:
        from nodeprep.handoff.script import settings

        return not settings.containerd_holds(text, call)
    if by_user_data:
        return False
    if path in (paths.KUBECONFIG, paths.OUTPOST_KUBECONFIG):
        filled_in = _lines(produced) - _lines(memory.before[paths.KUBECONFIG] or "")
        return not filled_in <= _lines(text)
    return path in (paths.CA, paths.EXTRA_ARGS)


def without_replayed_edits(memory: Memory, found: Contents) -> Contents:
    """The files as they would be had replayed user-data not repeated the edits before its call."""
    config, template = paths.KUBELET_CONFIG, paths.TEMPLATE
    result = dict(found)
    if found[config] != memory.left[config]:
        result[config] = _without_overwritten_keys(memory, found[config])
    if found[template] and memory.left[template] and found[template] != memory.left[template]:
        from nodeprep.handoff.script import edits

        result[template] = edits.without_repeats(memory.left[template] or "", found[template] or "")
    return result


def _without_overwritten_keys(memory: Memory, text: str | None) -> str | None:
    """A key that is back at the value that the script overwrote was set by the same `jq` again."""
    left_text = memory.left[paths.KUBELET_CONFIG]
    now, left = json_object(text), json_object(left_text)
    before = json_object(memory.before[paths.KUBELET_CONFIG])
    if now is None or left is None or before is None:
        return text
    repaired = merged(now)
    for key, value in leaves(before):
        if lookup(now, *key) == value != lookup(left, *key):
            put(repaired, key[:1], left.get(key[0], now[key[0]]))
    if repaired == now:
        return text
    return left_text if repaired == left else as_jq_writes(repaired)


def same(path: str, one: str | None, other: str | None) -> bool:
    if one == other or not path.endswith(".json"):
        return one == other
    value = json_object(one)
    return value is not None and value == json_object(other)


def json_object(text: str | None) -> dict[str, Any] | None:
    try:
        value = json.loads(text or "")
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def as_jq_writes(value: dict[str, Any]) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, default=str) + "\n"


def _lines(text: str) -> set[str]:
    return {line.strip() for line in text.splitlines()}
