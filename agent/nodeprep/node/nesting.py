"""A call made from inside a run, by a user's command, can't have the lock that its parent holds.

It leaves its input in a queue and returns. The parent then runs again with that input, before
it hands off.
"""

from __future__ import annotations

from typing import Sequence

from nodeprep.engine.records import Records
from nodeprep.host import ancestry
from nodeprep.host.locks import LOCK_PATH
from nodeprep.host.machine import Host
from nodeprep.node.saved import Input, SavedInputs

_QUEUE = "queued"


def is_nested(host: Host) -> bool:
    """Asks the processes, since sudo drops any variable that could say so."""
    return host.live and any(ancestry.has_open(pid, LOCK_PATH) for pid in ancestry.ancestors())


def queue(records: Records) -> SavedInputs:
    return SavedInputs(records, _QUEUE)


def enqueue(records: Records, given: Sequence[Input]) -> None:
    waiting = queue(records)
    for each in given:
        waiting.put(each)
    waiting.commit()
