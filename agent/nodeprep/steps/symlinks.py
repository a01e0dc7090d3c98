"""Symbolic links.

symlinks:
  - {path: /usr/local/bin/example, target: /opt/example/bin/example}
"""

from __future__ import annotations

import os
import stat
from functools import partial
from typing import Iterator

from nodeprep.config.errors import InputError, StepError
from nodeprep.config.fields import AbsolutePath, Boolean, Entry, Key, ListOf, Record, Text
from nodeprep.engine.context import Context
from nodeprep.engine.ownership import Claim
from nodeprep.engine.step import Change, Phase, Step, Use
from nodeprep.host.paths import is_within
from nodeprep.steps import managed, shared_keys

_ENTRY = {
    "path": Key(AbsolutePath(), "Where the link goes.", required=True),
    "target": Key(
        Text(".{1,4000}", "a path"), "What it points at, which need not exist.", required=True
    ),
    "replace": Key(
        Boolean(),
        "Take the place of a regular file, which is kept and comes back when the entry goes.",
        default=False,
    ),
    "restart": shared_keys.RESTART,
}
KEY = Key(ListOf(Record(_ENTRY)), "Symbolic links. Another link at the same path is repointed.")


class SymlinkStep(Step):
    phase = Phase.PATHS
    placed_by_path = True

    def __init__(self, entry: Entry) -> None:
        path, self.link_target = entry["path"], entry["target"]
        super().__init__(f"symlink:{path}", entry.where)
        if is_within(os.path.normpath(os.path.join(os.path.dirname(path), entry["target"])), path):
            raise InputError(f"the link {path} would point at itself", entry.where)
        self.paths = {path: Use.LINK}
        self._entry = entry

    def observe(self, context: Context) -> Iterator[Change]:
        files, target = context.host.files, self.link_target
        directory, name = os.path.split(self._entry["path"])
        path = os.path.join(files.resolve(directory), name)
        context.owned.reserve(path, whole=True)
        claim = context.owned.hold(path)
        restarts = list(self._entry["restart"])
        found = files.read_link(path)
        if found == target:
            context.owned.record(path, claim and {**claim, "restarts": restarts})
            return
        scaffolding = found is None and path in context.ledger.section(managed.SCAFFOLDING)
        if scaffolding and managed.holds_only_claimed(context, path):
            # The directory was made only for other steps' paths, which now go through the link.
            yield from context.owned.release_within(context, path)
            yield from managed.prune(context, path)
        status = files.stat(path, follow=False) if found is None else None
        if status and not stat.S_ISREG(status.st_mode):
            raise StepError(f"{path} is neither a link nor a file; move it out of the way")
        if status and not self._entry["replace"]:
            raise StepError(f"{path} is a file; add `replace: true` to put the link in its place")
        if claim is None or status:
            claim = {**managed.first_claim(context, path, status, "symlinks"), "before": found}
        targets = [each for each in claim.get("targets", []) if each == found]
        managed.scaffold(context, files.missing_parents(path))
        yield managed.path_change(
            f"link {path} to {target}",
            path,
            partial(files.symlink, path, target),
            restarts=restarts,
            claim=(path, {**claim, "targets": [*targets, target], "restarts": restarts}),
        )


def steps(entries: list[Entry]) -> list[Step]:
    return [SymlinkStep(entry) for entry in entries]


def undo(context: Context, claim: Claim) -> Iterator[Change]:
    files, path, before = context.host.files, claim["path"], claim["before"]
    if managed.is_rerouted(context, path):
        return
    found = files.read_link(path)
    change = partial(managed.path_change, path=path, restarts=claim["restarts"])
    if found in claim["targets"] and before is None:
        yield change(f"remove {path}", action=partial(files.remove, path))
    elif found in claim["targets"] and found != before:
        yield change(f"link {path} to {before} again", action=partial(files.symlink, path, before))
    elif found is not None and found != before:
        context.note(f"{path} stays, because someone has changed it since nodeprep made it")
    if "original" in claim and files.stat(path, follow=False) is None:
        yield from managed.put_back(context, claim, same=False)
    yield from managed.prune(context, os.path.dirname(path))
