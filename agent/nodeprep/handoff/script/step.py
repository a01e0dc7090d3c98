"""Decides whether bootstrap.sh has to run: only when the request or its results differ."""

from __future__ import annotations

import os
from functools import partial
from typing import Generator, Iterator

from nodeprep.cluster.request import Request
from nodeprep.engine.context import Context
from nodeprep.engine.step import Change, Phase, Step
from nodeprep.handoff import hold, image, origin, registration
from nodeprep.handoff.script import daemons, drift, paths
from nodeprep.handoff.script.invocation import Invocation
from nodeprep.handoff.script.memory import Memory
from nodeprep.handoff.script.paths import Contents
from nodeprep.handoff.script.text import Script
from nodeprep.host import ancestry
from nodeprep.host.systemd import UNIT_DIRECTORY


class ScriptStep(Step):
    phase = Phase.HANDOFF

    def __init__(self, request: Request, kubelet: str) -> None:
        super().__init__("handoff:bootstrap.sh")
        self.units = (kubelet, *paths.RUNTIMES)
        self._request = request
        self._kubelet = kubelet

    def observe(self, context: Context) -> Iterator[Change]:
        script = Script(context.host.files)
        call = Invocation(context, self._request, script)
        for gap in call.gaps:
            context.note(gap)
        awaited = hold.awaited_script(context, origin.find(context.host))
        registration.remember_running(context, self._request)
        memory = Memory(context.records)
        found = memory.under_way.get("found") or paths.read_all(context.host.files)
        edited: list[str] = []
        if memory.fingerprint and script.recognised and found != memory.left:
            if not memory.under_way:
                found = yield from _undo_replayed_edits(context, memory, found)
            edited = drift.edited(memory, found)
        # What a slot or a release finds in the boot of the call is the user-data's own work.
        follows_script = bool(context.slot) or hold.is_held(context.host.files)
        by_user_data = follows_script and memory.boot == context.boot
        damaged = [
            path
            for path in edited
            if drift.is_damaged(path, found[path], memory, call, by_user_data=by_user_data)
        ]
        why = _why_run(memory, call, damaged + [path for path in edited if path in paths.SOURCES])
        if why:
            from nodeprep.handoff.script.run import Run

            run = Run(context, script, call, memory, found, damaged, held=bool(awaited))
            yield Change(f"run {image.SCRIPT} ({why})", run.perform)
            if context.planning:
                context.note("kubelet then starts, or restarts if what it reads has changed")
                registration.compare(context, self._request)
                return
        elif edited:
            self._take_edits(context, memory, found, edited)
        if awaited:
            yield from daemons.hold_back(context, self._kubelet, awaited)
            if why and call.sets_containerd and not paths.uses_docker(memory.left):
                start = partial(context.host.systemd.control, "start", paths.CONTAINERD)
                yield Change(f"start {paths.CONTAINERD}", start)
        else:
            yield from daemons.bring_up(context, self._kubelet, recognised=script.recognised)
            registration.compare(context, self._request)

    def _take_edits(
        self, context: Context, memory: Memory, found: Contents, edited: list[str]
    ) -> None:
        """An edit that the caller made before its call is part of what it asks for."""
        caller = None if context.slot else ancestry.started_at(os.getppid())
        stale = []
        for name in self.units:
            pid = int(context.host.systemd.unit(name).properties.get("MainPID") or 0)
            started = ancestry.started_at(pid)
            for path in set(edited) & set(paths.read_by(name)):
                status = context.host.files.stat(path)
                if caller and started and status and status.st_mtime > max(caller, started):
                    stale.append(name)
        reload = bool(stale) and any(path.startswith(UNIT_DIRECTORY) for path in edited)
        context.restarts.owe(stale, reload=reload)
        if (stale or context.slot) and not context.planning:
            memory.left.update({path: found[path] for path in edited})
            memory.save()


def _undo_replayed_edits(
    context: Context, memory: Memory, found: Contents
) -> Generator[Change, None, Contents]:
    wanted = found if context.slot else drift.without_replayed_edits(memory, found)
    for path in wanted:
        if wanted[path] != found[path]:
            from nodeprep.handoff.script.run import write

            yield Change(
                f"undo a replayed edit of {path}", partial(write, context, path, wanted[path])
            )
    return wanted


def _why_run(memory: Memory, call: Invocation, differing: list[str]) -> str:
    if memory.under_way:
        return "its last run was interrupted"
    if not memory.fingerprint:
        return "first run"
    old, new = memory.fingerprint, call.fingerprint
    changed = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    return "changed: " + ", ".join(changed + differing) if changed or differing else ""
