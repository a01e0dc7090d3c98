"""What bootstrap.sh's last run found and left. The originals can't be observed any more."""

from __future__ import annotations

import json
from typing import Any

from nodeprep.engine.records import SECRETS_DIRECTORY, Records, damaged
from nodeprep.handoff.script.paths import Contents

# One file, so that one write moves it from a consistent state to the next.
PATH = f"{SECRETS_DIRECTORY}/bootstrap.json"
_FORMAT = 1


class Memory:
    """It holds on a new instance too: the files are still those that the script left.

    before     each file as the script should find it
    produced   each file as the script and the request made it, without anyone's later edits
    left       each file as nodeprep last saw it, with those edits
    hosts      the lines that the script added to /etc/hosts
    under_way  while the script runs: the files as they were found, when each daemon started,
               and the firewall rules that an earlier run saved
    """

    def __init__(self, records: Records) -> None:
        self._records = records
        self.fingerprint: dict[str, str] = {}
        self.boot = ""
        self.before: Contents = {}
        self.produced: Contents = {}
        self.left: Contents = {}
        self.hosts: list[str] = []
        self.attributes: dict[str, list[int]] = {}
        self.under_way: dict[str, Any] = {}
        content = records.files.read(PATH)
        if content is not None:
            self._load(content)

    def save(self) -> None:
        state = {name: getattr(self, name) for name in self._fields()}
        self._records.write(PATH, json.dumps({"format": _FORMAT, **state}) + "\n")

    def _load(self, content: bytes) -> None:
        try:
            state = json.loads(content)
            intact = state["format"] == _FORMAT and all(
                type(state[name]) is type(getattr(self, name)) for name in self._fields()
            )
        except (ValueError, TypeError, KeyError):
            intact = False
        if not intact:
            raise damaged(PATH)
        for name in self._fields():
            setattr(self, name, state[name])

    def _fields(self) -> list[str]:
        return [name for name in vars(self) if not name.startswith("_")]
