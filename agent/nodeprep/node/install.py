"""`install` and `uninstall`: the program, its boot units, the gate's conditions and the hooks.

What they make is observed, not recorded, so `seal` and damaged records can't strand any of it.
"""

from __future__ import annotations

import os
import stat
from functools import partial
from typing import Callable, Iterable, Iterator, Mapping

from nodeprep.config.errors import InputError, StepError
from nodeprep.engine import ledger
from nodeprep.engine.context import Context
from nodeprep.engine.report import Report
from nodeprep.engine.runner import run_steps
from nodeprep.engine.step import Change, Phase, Step
from nodeprep.handoff import gate, hold, hook, image, origin, slots
from nodeprep.handoff.local_disks import SCRIPT_PATHS
from nodeprep.host.locks import run_lock
from nodeprep.host.machine import Host
from nodeprep.host.program import EXECUTABLE, SHIPPED_UNIT_DIRECTORY
from nodeprep.host.systemd import UNIT_DIRECTORY
from nodeprep.node import nesting
from nodeprep.node.converge import LOCK_SECONDS
from nodeprep.node.saved import open_records
from nodeprep.node.self_install import InstallProgram, RemoveProgram
from nodeprep.steps import proxy, registry

_WANTS = f"{UNIT_DIRECTORY}/multi-user.target.wants"
_BOOTSTRAP_LINE = hook.line_for(EXECUTABLE, "bootstrap", unless_set=hook.IN_JOINER)
_DISKS_LINE = hook.line_for(EXECUTABLE, "disks --hooked")
# The first nodeadm images have no bootstrap.sh at all for a call to reach.
_OWN_SCRIPT = (
    '#!/bin/sh\necho "this bootstrap.sh only calls nodeprep, which is not installed" >&2\nexit 1\n'
)


def install(host: Host, *, hooks: bool, show_progress: Callable[[str], None]) -> Report:
    files = host.files
    if hooks and image.joiner(files) is None:
        raise InputError(
            f"--hook-bootstrap needs {image.SCRIPT} or {image.NODEADM}, and this image has neither"
        )
    drop_ins = dict.fromkeys(gate.drop_in_paths(files) if image.joiner(files) else (), gate.DROP_IN)
    if image.joiner(files) == image.NODEADM:
        drop_ins.update(slots.NODEADM_DROP_INS)
    steps: list[Step] = [InstallProgram(), _Units(drop_ins)]
    if hooks:
        steps.append(_Hook(image.SCRIPT, _BOOTSTRAP_LINE))
        steps += [_Hook(path, _DISKS_LINE) for path in filter(files.exists, SCRIPT_PATHS)][:1]
    return _run(host, "install", [*steps, _ThisBoot()], show_progress)


def uninstall(host: Host, *, show_progress: Callable[[str], None]) -> Report:
    unhook = [_Unhook(path) for path in (image.SCRIPT, *SCRIPT_PATHS)]
    return _run(host, "uninstall", [*unhook, _RemoveUnits(), RemoveProgram()], show_progress)


def _run(host: Host, name: str, steps: list[Step], show_progress: Callable[[str], None]) -> Report:
    if host.live and not host.privileged:
        raise InputError(f"{name} needs root; use sudo, or try it with --root DIR")
    if nesting.is_nested(host):
        raise InputError(f"{name} can't be called from inside a nodeprep run; call it beforehand")
    with run_lock(host.files, LOCK_SECONDS, show_progress):
        try:
            context = Context(host, open_records(host), registry.undo)
        except StepError:
            if name == "install":
                raise
            # A damaged record must not keep nodeprep from being removed.
            host.files.rename(ledger.PATH, f"{ledger.PATH}.unreadable")
            context = Context(host, open_records(host), registry.undo)
        # Steps that the inputs own are absent here, and must not be taken for removed.
        return run_steps(context, steps, selects=lambda step: step.phase != Phase.REMOVAL)


class _Units(Step):
    phase = Phase.UNITS

    def __init__(self, drop_ins: Mapping[str, str]) -> None:
        super().__init__("units:nodeprep")
        self._drop_ins = drop_ins

    def observe(self, context: Context) -> Iterator[Change]:
        files = context.host.files
        for path, text in self._drop_ins.items():
            if files.read_text(path) != text:
                yield Change(f"write {path}", partial(files.write, path, text), reload=True)
        for unit in slots.ENABLED_UNITS:
            link, target = f"{_WANTS}/{unit}", f"{SHIPPED_UNIT_DIRECTORY}/{unit}"
            if files.read_link(link) != target:
                yield Change(f"enable {unit}", partial(files.symlink, link, target), reload=True)


class _ThisBoot(Step):
    """User-data may install nodeprep in a boot that began without its units."""

    phase = Phase.HANDOFF
    quiet = True

    def __init__(self) -> None:
        super().__init__("units:this-boot")

    def observe(self, context: Context) -> Iterator[Change]:
        host = context.host
        if not host.has_systemd or gate.notice_join(context) or not origin.find(host).cloud_init:
            return
        late = host.systemd.unit(slots.LATE_UNIT)
        if not late.started and not late.has_job:
            units = (slots.LATE_UNIT, slots.JOINED_UNIT)
            queue = partial(host.systemd.control, "start", *units, wait=False)
            yield Change("queue the boot slots that follow cloud-init", queue)


class _RemoveUnits(Step):
    phase = Phase.UNITS

    def __init__(self) -> None:
        super().__init__("units:nodeprep")

    def observe(self, context: Context) -> Iterator[Change]:
        files = context.host.files
        links = [f"{_WANTS}/{unit}" for unit in slots.ENABLED_UNITS]
        # A proxy stays with the prepared node, and nodeadm can't reach EC2 without it.
        proxies = () if files.exists(proxy.ENVIRONMENT_FILE) else slots.NODEADM_DROP_INS
        for path in [*links, *gate.drop_in_paths(files), *proxies]:
            if files.stat(path, follow=False):
                yield Change(f"remove {path}", partial(self._remove, context, path), reload=True)
        if files.exists(gate.PATH):
            yield Change("open the gate", partial(gate.open, context))
        hold.end(context)

    @staticmethod
    def _remove(context: Context, path: str) -> None:
        files, folder = context.host.files, os.path.dirname(path)
        files.remove(path)
        if folder != _WANTS and not files.names(folder):
            files.remove(folder)


class _Hook(Step):
    phase = Phase.UNITS

    def __init__(self, path: str, line: str) -> None:
        super().__init__(f"hook:{path}")
        self._path = path
        self._line = line

    def observe(self, context: Context) -> Iterable[Change]:
        text = context.host.files.read_text(self._path)
        if text is not None and self._line in text:
            return ()
        first = (text or "#!/bin/sh").partition("\n")[0]
        if first.startswith("#!") and not any(word.endswith("sh") for word in first.split()):
            raise StepError(f"{self._path} is not a shell script, so it can't take the hook")
        hooked = hook.with_hook(_OWN_SCRIPT if text is None else text, self._line)
        return [Change("add the hook's line", partial(_rewrite, context, self._path, hooked))]


class _Unhook(Step):
    phase = Phase.UNITS
    quiet = True

    def __init__(self, path: str) -> None:
        super().__init__(f"hook:{path}")
        self._path = path

    def observe(self, context: Context) -> Iterable[Change]:
        files = context.host.files
        if not hook.is_hooked(files, [self._path]):
            return ()
        text = hook.without_hook(files.read_text(self._path) or "")
        if text == _OWN_SCRIPT:
            return [Change(f"remove {self._path}", partial(files.remove, self._path))]
        return [Change("remove the hook's line", partial(_rewrite, context, self._path, text))]


def _rewrite(context: Context, path: str, text: str) -> None:
    files = context.host.files
    status = files.stat(path)
    if status is None:
        files.write(path, text, 0o755)
    else:
        files.write(path, text, stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid)
