"""One run of bootstrap.sh: put its originals back, call it, and carry the user's edits over."""

from __future__ import annotations

import os
import stat
from typing import Iterable, Sequence

from nodeprep.config.errors import StepError
from nodeprep.engine.context import Context
from nodeprep.handoff import gate, image
from nodeprep.handoff.script import daemons, drift, paths
from nodeprep.handoff.script.invocation import Invocation
from nodeprep.handoff.script.launch import launch
from nodeprep.handoff.script.memory import Memory
from nodeprep.handoff.script.paths import Contents
from nodeprep.handoff.script.text import Script
from nodeprep.host.systemd import UNIT_DIRECTORY


class Run:
    """The edits of `damaged` files are not carried over. With `held`, kubelet must not start."""

    def __init__(
        self,
        context: Context,
        script: Script,
        call: Invocation,
        memory: Memory,
        found: Contents,
        damaged: Sequence[str],
        *,
        held: bool,
    ) -> None:
        self._context = context
        self._files = context.host.files
        self._script = script
        self._call = call
        self._memory = memory
        self._found = found
        self._damaged = damaged
        self._held = held
        self._kubelet = image.kubelet_unit(self._files)
        self._adopting = False

    def perform(self) -> None:
        memory, context = self._memory, self._context
        started = self._start_marks()
        before = self._originals(kubelet_runs=bool(started[self._kubelet]))
        if not memory.under_way:
            memory.under_way = {"found": self._found, "hosts": self._hosts(), "started": started}
            self._note_attributes()
        if self._script.recognised and self._files.exists(paths.IPTABLES_UNIT):
            memory.under_way.setdefault("firewall", self._files.read_text(paths.FIREWALL))
        memory.save()
        left_to_nodeprep = self._left_to_nodeprep(started)
        self._set_gate(starts_itself=self._kubelet not in left_to_nodeprep)
        try:
            made, hosts = self._call_script(before, left_to_nodeprep)
            produced, left = self._finish(before, made)
        except StepError:
            self._roll_back()
            raise
        self._owe_restarts(started, left, left_to_nodeprep)
        self._write(left, paths.TRACKED)
        memory.fingerprint, memory.boot = self._call.fingerprint, context.boot
        memory.before, memory.produced, memory.left = before, produced, left
        memory.hosts, memory.under_way = hosts, {}
        memory.save()

    def _originals(self, *, kubelet_runs: bool) -> Contents:
        memory, found = self._memory, self._found
        if memory.fingerprint:
            before = dict(memory.before)
            for source in set(paths.SOURCES) & set(drift.edited(memory, found)):
                before[source] = self._carry(source, memory.left[source], before[source])
            return before
        if not self._script.recognised:
            return dict(found)
        from nodeprep.handoff.script import adoption

        if not adoption.has_run(found):
            return adoption.with_sources(found)
        earlier = adoption.filled_in(found, "CLUSTER_NAME")
        moves = earlier not in ("", self._call.cluster) and not found[paths.OUTPOST_KUBECONFIG]
        if moves and kubelet_runs and image.pods_are_running(self._files):
            raise StepError(
                f"the node runs pods of the cluster {earlier!r}; to move it to "
                f"{self._call.cluster!r}, drain it, stop kubelet and run `nodeprep apply`"
            )
        self._adopting = True
        self._context.note("adopted what an earlier run of the script left")
        memory.produced = adoption.produced(found)
        memory.hosts = adoption.added_hosts(found, self._hosts())
        return adoption.originals(found)

    def _left_to_nodeprep(self, started: dict[str, str]) -> list[str]:
        if not self._script.recognised:
            return []
        runs = started[self._kubelet]
        units = [self._kubelet] if runs or self._script.start_can_wait else []
        units += [unit for unit in paths.RUNTIMES if runs and started[unit]]
        if self._call.sets_containerd:
            units.append(paths.CONTAINERD)
        return [*units, "sandbox-image.service"] if paths.CONTAINERD in units else units

    def _set_gate(self, *, starts_itself: bool) -> None:
        """A script that has to start kubelet itself may, if nothing is to be set afterwards."""
        context, call = self._context, self._call
        if starts_itself and not (self._held or call.kubelet_config or call.sets_containerd):
            gate.open(context)
        elif not gate.has_joined(context) and not gate.read(context.records):
            gate.close(context, gate.UNFINISHED)

    def _call_script(self, before: Contents, left: list[str]) -> tuple[Contents, list[str]]:
        """The files as the script made them, and the lines that it added to /etc/hosts."""
        inputs = dict(before)
        if self._would_skip_sandbox_unit(before):
            inputs[paths.CONTAINERD_CONFIG] = None
        self._write(inputs, paths.INPUTS)
        found_hosts = self._memory.under_way["hosts"]
        other_hosts = [line for line in found_hosts if line not in self._memory.hosts]
        self._write_hosts(other_hosts)
        stamps = {path: self._stamp(path) for path in paths.OUTPUTS}
        launch(self._context, self._call, left)
        self._put_firewall_back()
        made = paths.read_all(self._files)
        if self._script.recognised:
            untouched = [path for path in paths.OUTPUTS if self._stamp(path) == stamps[path]]
            made.update({path: before[path] for path in untouched})
        if made[paths.CONTAINERD_CONFIG] is None:
            made[paths.CONTAINERD_CONFIG] = before[paths.CONTAINERD_CONFIG]
        hosts = self._hosts()
        if sorted(hosts) == sorted(found_hosts):
            self._write_hosts(found_hosts)  # the script shuffles its lines
        on_outpost = made[paths.OUTPOST_KUBECONFIG] is not None
        return made, [line for line in hosts if on_outpost and line not in other_hosts]

    def _would_skip_sandbox_unit(self, before: Contents) -> bool:
        """The last scripts install that unit only if they find containerd's config outdated."""

        def frame(path: str) -> list[str]:
            return [line for line in (before[path] or "").splitlines() if "sandbox" not in line]

        lacks_unit = before[paths.SANDBOX_UNIT] is None or paths.SANDBOX_UNIT in self._damaged
        current = frame(paths.TEMPLATE) == frame(paths.CONTAINERD_CONFIG)
        return self._script.recognised and lacks_unit and current

    def _finish(self, before: Contents, made: Contents) -> tuple[Contents, Contents]:
        """The files with the request's other settings, and then with the user's edits too."""
        found, earlier = self._found, self._memory.produced
        produced = self._with_settings(made)
        for source in paths.SOURCES:
            # At once, because replayed user-data may edit it before its call.
            produced[source] = before[source] if made[source] is None else made[source]
        left = dict(produced)
        for path in earlier:
            if path not in paths.SOURCES and path not in self._damaged:
                left[path] = self._carry(path, earlier[path], produced[path])
        if produced[paths.OUTPOST_KUBECONFIG]:
            # kubelet's own credentials hold for as long as the cluster is the same.
            kept = all(left[path] == found[path] for path in (paths.CA, paths.OUTPOST_KUBECONFIG))
            left[paths.KUBECONFIG] = found[paths.KUBECONFIG] if kept else None
        elif earlier.get(paths.OUTPOST_KUBECONFIG):
            left[paths.KUBECONFIG] = produced[paths.KUBECONFIG]
        if self._adopting and self._memory.under_way["started"][self._kubelet]:
            from nodeprep.handoff.script import adoption

            left[paths.KUBELET_CONFIG] = adoption.with_tuning(left[paths.KUBELET_CONFIG], found)
        if left != produced:
            left = self._with_settings(left)
        unchanged = [path for path in left if drift.same(path, left[path], found[path])]
        return produced, {**left, **{path: found[path] for path in unchanged}}

    def _with_settings(self, contents: Contents) -> Contents:
        if not self._call.kubelet_config and not self._call.sets_containerd:
            return dict(contents)
        from nodeprep.handoff.script import settings

        result, notices = settings.applied(contents, self._call)
        for notice in notices:
            if notice not in self._context.notes:
                self._context.note(notice)
        return result

    def _carry(self, path: str, base: str | None, new: str | None) -> str | None:
        edited = self._found[path]
        if edited == base or (path == paths.KUBECONFIG and None in (base, new)):
            return new
        from nodeprep.handoff.script import edits

        text, whole = edits.carry(base, edited, new)
        if not whole:
            self._context.note(f"an edit of {path} is dropped where the request changes the same")
        return text

    def _owe_restarts(
        self, started: dict[str, str], left: Contents, passed_over: list[str]
    ) -> None:
        restarts = self._context.restarts
        at_first = self._memory.under_way["started"]
        on_disk = paths.read_all(self._files)
        owed, settled = [], []
        for unit, mark in self._start_marks().items():
            # A daemon that the script has just started has loaded what is on disk now.
            restarted = mark != started[unit]
            loaded = on_disk if restarted else self._found
            stale = any(not drift.same(p, left[p], loaded[p]) for p in paths.read_by(unit))
            # One that something else started while the files were half made may have anything.
            stale |= (unit in passed_over or not restarted) and mark != at_first[unit]
            if unit == self._kubelet:
                unseen = not self._script.recognised and bool(self._memory.fingerprint)
                stale |= unseen and not restarted
            else:
                stale |= unit in passed_over and not started[self._kubelet]
            if mark and stale:
                owed.append(unit)
            elif restarted or not mark:
                settled.append(unit)
        units = [path for path in paths.TRACKED if path.startswith(UNIT_DIRECTORY)]
        reload = any(left[path] != on_disk[path] for path in units) or (
            # The older scripts write kubelet's drop-ins with no reload after them.
            self._kubelet in owed and any(left[path] != self._found[path] for path in units)
        )
        restarts.owe(owed, reload=reload)
        restarts.settled(*settled)

    def _roll_back(self) -> None:
        """A failed script must not leave placeholders for kubelet's next start."""
        memory = self._memory
        self._write(self._found, paths.TRACKED)
        self._write_hosts(memory.under_way["hosts"])
        self._put_firewall_back()
        self._context.restarts.owe((), reload=True)
        self._context.restarts.reload_if_owed()
        at_first = memory.under_way["started"]
        marks = self._start_marks()
        self._context.restarts.owe(
            [u for u, mark in marks.items() if mark not in ("", at_first[u])]
        )
        memory.under_way = {}
        if not memory.fingerprint:
            memory.produced, memory.hosts = {}, []
        memory.save()

    def _put_firewall_back(self) -> None:
        """A second run saves Docker's and kube-proxy's rules too, for every later boot to load."""
        saved = self._memory.under_way.get("firewall")
        if saved is not None:
            write(self._context, paths.FIREWALL, saved)

    def _start_marks(self) -> dict[str, str]:
        units = self._context.host.systemd.units([self._kubelet, *paths.RUNTIMES])
        return {name: daemons.start_mark(self._context, unit) for name, unit in units.items()}

    def _stamp(self, path: str) -> tuple[int, int] | None:
        status = self._files.stat(path)
        return (status.st_ino, status.st_ctime_ns) if status else None

    def _note_attributes(self) -> None:
        for path in paths.TRACKED:
            status = self._files.stat(path)
            if status:
                self._memory.attributes[path] = _attributes(status)

    def _write(self, contents: Contents, which: Iterable[str]) -> None:
        for path in which:
            write(self._context, path, contents[path], self._memory.attributes.get(path))

    def _hosts(self) -> list[str]:
        return (self._files.read_text(paths.HOSTS) or "").splitlines(keepends=True)

    def _write_hosts(self, lines: list[str]) -> None:
        if lines != self._hosts():
            write(self._context, paths.HOSTS, "".join(lines))


def write(context: Context, path: str, text: str | None, former: list[int] | None = None) -> None:
    """Keeps the file's mode and owner, or gives it the `former` ones if it is gone."""
    files = context.host.files
    if files.read_text(path) == text:
        return
    if text is not None:
        status = files.stat(path)
        files.write(path, text, *(_attributes(status) if status else former or []))
        return
    if path in (paths.SANDBOX_UNIT, paths.IPTABLES_UNIT):
        files.remove(f"{UNIT_DIRECTORY}/multi-user.target.wants/{os.path.basename(path)}")
    files.remove(path)


def _attributes(status: os.stat_result) -> list[int]:
    return [stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid]
