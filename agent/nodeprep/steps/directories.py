"""Directories. Only the attributes that an entry gives are kept, and never those of its content.

directories:
  - {path: /var/log/example, mode: "0750", owner: root, group: root}
"""

from __future__ import annotations

import os
import stat
from functools import partial
from typing import Iterator

from nodeprep.config.errors import StepError
from nodeprep.config.fields import AbsolutePath, Entry, Key, ListOf, Mode, Record
from nodeprep.engine.context import Context
from nodeprep.engine.ownership import Claim
from nodeprep.engine.step import Change, Phase, Step, Use
from nodeprep.host.files import KEEP
from nodeprep.steps import managed, shared_keys

_ENTRY = {
    "path": Key(AbsolutePath(), "The directory. Missing parents are made.", required=True),
    "mode": Key(Mode(), "Its permission bits. Without them a new directory gets 0755."),
    "owner": shared_keys.OWNER,
    "group": shared_keys.GROUP,
    "selinuxLabel": shared_keys.LABEL,
}
KEY = Key(ListOf(Record(_ENTRY)), "Directories that must exist.")


class DirectoryStep(Step):
    """Its claim has the mode, user and group to go back to; KEEP for one that it never set."""

    phase = Phase.PATHS
    placed_by_path = True

    def __init__(self, entry: Entry) -> None:
        super().__init__(f"directory:{entry['path']}", entry.where)
        self.paths = {entry["path"]: Use.DIRECTORY}
        self._entry = entry

    def observe(self, context: Context) -> Iterator[Change]:
        files, entry = context.host.files, self._entry
        path = files.resolve(entry["path"])
        status = files.stat(path)
        if status and not stat.S_ISDIR(status.st_mode):
            raise StepError(f"{path} is not a directory; move it out of the way")
        asked = [KEEP if entry["mode"] is None else entry["mode"]]
        asked += shared_keys.owner_ids(context, entry)
        claim = context.owned.hold(path) or {"made": False, "before": [KEEP] * 3}
        made = claim["made"] or not status or path in context.ledger.section(managed.SCAFFOLDING)
        found = managed.attributes(status) if status else _plain()
        wanted = [_first(*each) for each in zip(asked, claim["before"], found)]
        changing = [old if new != old else KEEP for new, old in zip(wanted, found)]
        before = [_first(*each) for each in zip(claim["before"], changing)]
        claim = {"undo": "directories", "path": path, "made": made, "before": before}
        if status is None:
            managed.scaffold(context, files.missing_parents(path))
            label = entry["selinuxLabel"] if files.selinux.enabled else None
            make = partial(files.make_directory, path, *wanted, label=label)
            yield Change(f"make directory {path}", make, rehearse=make, claim=(path, claim))
        elif wanted != found:
            yield _set_attributes(context, path, wanted, claim)
        claim["before"] = [KEEP if new == KEEP else old for new, old in zip(asked, before)]
        needed = made or claim["before"] != [KEEP] * 3
        context.owned.record(path, dict(claim) if needed else None)
        context.ledger.set(managed.SCAFFOLDING, path, None, flush=False)
        yield from managed.labelled(context, path, stat.S_IFDIR, entry["selinuxLabel"])


def steps(entries: list[Entry]) -> list[Step]:
    return [DirectoryStep(entry) for entry in entries]


def undo(context: Context, claim: Claim) -> Iterator[Change]:
    files, path = context.host.files, claim["path"]
    managed.forget_label(context, path)
    if managed.is_rerouted(context, path):
        return
    if claim["made"]:
        managed.scaffold(context, [path])
        yield from managed.prune(context, path)
    status = files.stat(path, follow=False)
    if status is None or not stat.S_ISDIR(status.st_mode):
        return
    found = managed.attributes(status)
    wanted = [_first(*each) for each in zip(claim["before"], found)]
    # A wider mode would lay open files that someone put there for safety.
    if claim["made"] and not managed.holds_only_claimed(context, path):
        context.note(f"{path} stays as it is, because it is not empty")
    elif wanted != found:
        yield _set_attributes(context, path, wanted, None)


def _set_attributes(context: Context, path: str, wanted: list[int], claim: Claim | None) -> Change:
    action = partial(context.host.files.set_attributes, path, *wanted)
    return Change(
        f"set mode {wanted[0]:04o} and owner {wanted[1]}:{wanted[2]} of {path}",
        action,
        rehearse=action,
        claim=(path, dict(claim)) if claim else None,
    )


def _plain() -> list[int]:
    return [0o755, os.geteuid(), os.getegid()]


def _first(*values: int) -> int:
    return next((value for value in values if value != KEEP), KEEP)
