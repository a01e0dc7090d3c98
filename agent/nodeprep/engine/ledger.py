"""The record of work owed, things owned and commands run: keys and values, in sections.

It is a log of JSON lines, so that noting one fact before a change costs one short write however
large the node's configuration is. A line that a crash cut short was never acted on, and is
dropped. A run that added lines ends by writing the log anew, under a checksum.
"""

from __future__ import annotations

import json
from typing import Any

from nodeprep.engine.records import DIRECTORY, Records, damaged, parse_versioned, verify

PATH = f"{DIRECTORY}/ledger.jsonl"
# A section with this prefix counts for nothing on a new instance.
PER_INSTANCE = "instance."


class Ledger:
    """With `in_memory`, as in a plan, it follows what is set and writes nothing."""

    def __init__(self, records: Records, *, in_memory: bool) -> None:
        self._records = records
        self._in_memory = in_memory
        self._sections: dict[str, dict[str, Any]] = {}
        self._unwritten: list[str] = []
        self._appendable = False
        self._appended = False
        self._load()

    def section(self, name: str) -> dict[str, Any]:
        """Its entries in the order of their making. Change them only through `set`."""
        return self._sections.setdefault(name, {})

    def set(self, section: str, key: str, value: Any, *, flush: bool = True) -> None:
        """None removes the key. Without `flush` the entry goes to disk with the next one."""
        if self.section(section).get(key) != value:
            self._apply(section, key, value)
            self._unwritten.append(_line([section, key, value]))
        if flush:
            self.flush()

    def flush(self) -> None:
        if self._unwritten and not self._in_memory:
            if self._appendable:
                self._appendable = False  # a failed append may leave half a line
                self._records.files.append(PATH, "".join(self._unwritten))
                self._appendable = self._appended = True
            else:
                self._rewrite()
        self._unwritten = []

    def close(self) -> None:
        if (self._appended or self._unwritten) and not self._in_memory:
            self._rewrite()
        self._unwritten = []

    def _apply(self, section: str, key: str, value: Any) -> None:
        if value is None:
            self.section(section).pop(key, None)
        else:
            self.section(section)[key] = value

    def _rewrite(self) -> None:
        body = "".join(
            _line([section, key, value])
            for section, entries in self._sections.items()
            for key, value in entries.items()
        )
        self._records.write(PATH, _line(self._records.header(body.encode())) + body)
        self._appendable, self._appended = True, False

    def _load(self) -> None:
        content = self._records.files.read(PATH)
        if content is None:
            return
        first, _, rest = content.partition(b"\n")
        header = parse_versioned(first, PATH)
        length = header.get("length")
        verify(header, rest[:length] if isinstance(length, int) else b"", PATH)
        ours = self._records.is_ours(header)
        *lines, cut_short = rest.split(b"\n")
        try:
            for section, key, value in json.loads(b"[" + b",".join(lines) + b"]"):
                if ours or not section.startswith(PER_INSTANCE):
                    self._apply(section, key, value)
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise damaged(PATH) from None
        self._appendable = ours and not cut_short


def _line(value: Any) -> str:
    return json.dumps(value) + "\n"
