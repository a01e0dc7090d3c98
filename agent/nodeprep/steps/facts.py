"""Answers from the network that hold for a boot, kept so that a replay needn't ask again."""

from __future__ import annotations

import json
from typing import Any, Callable

from nodeprep.engine.context import Context
from nodeprep.host.locks import RUN_DIRECTORY

# Under /run, so that no stop, reboot or image can carry an answer over.
PATH = f"{RUN_DIRECTORY}/facts.json"


def for_this_boot(context: Context, name: str, ask: Callable[[], Any], basis: str = "") -> Any:
    """What `ask` gave earlier in this boot on the same `basis`. None is never kept."""
    try:
        facts = dict(json.loads(context.host.files.read(PATH) or b"{}"))
    except (ValueError, TypeError, RecursionError):
        facts = {}
    occasion = [context.boot, context.records.instance, basis]
    kept = facts.get(name)
    if isinstance(kept, list) and kept[:-1] == occasion:
        return kept[-1]
    answer = ask()
    if answer is not None and not context.planning:
        context.host.files.write(PATH, json.dumps({**facts, name: [*occasion, answer]}), 0o600)
    return answer
