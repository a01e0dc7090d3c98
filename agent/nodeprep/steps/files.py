"""Files with a given content and mode.

files:
  - {path: /etc/example.conf, content: "key=value\\n", mode: "0644"}
"""

from __future__ import annotations

from typing import Iterable

from nodeprep.config.fields import AbsolutePath, Entry, Key, ListOf, Mode, Record, Text
from nodeprep.engine.context import Context
from nodeprep.engine.step import Change, Phase, Step
from nodeprep.steps.managed import managed_file

KEY = Key(
    ListOf(
        Record(
            {
                "path": Key(AbsolutePath(), "Where the file goes.", required=True),
                "content": Key(Text(multiline=True), "Its text.", required=True),
                "mode": Key(Mode(), "Its permission bits.", default=0o644),
            }
        )
    ),
    "Files to keep at a given content.",
)


class FileStep(Step):
    phase = Phase.FILES

    def __init__(self, entry: Entry) -> None:
        super().__init__(f"file:{entry['path']}", entry.where)
        self._entry = entry

    def observe(self, context: Context) -> Iterable[Change]:
        entry = self._entry
        return managed_file(context, entry["path"], entry["content"], mode=entry["mode"])


def steps(entries: list[Entry]) -> list[Step]:
    return [FileStep(entry) for entry in entries]
