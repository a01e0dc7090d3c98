"""What `install` and `uninstall` do about the program itself.

The single file unpacks itself to where the RPM would put it. A virtual environment stays where it
is, and gets a launcher. What the RPM installed is left to rpm.
"""

from __future__ import annotations

import json
import marshal
import os
import stat
import struct
import sys
from functools import partial
from importlib.util import MAGIC_NUMBER, cache_from_source
from typing import Callable, Iterable, Iterator

from nodeprep.config.errors import StepError
from nodeprep.engine.context import Context
from nodeprep.engine.records import damaged
from nodeprep.engine.step import Change, Phase, Step
from nodeprep.host import program
from nodeprep.host.files import Files
from nodeprep.host.program import EXECUTABLE, LIBRARY
from nodeprep.node import layout

# Lists what `install` made outside LIBRARY. It is kept with the program, since `seal` and a new
# instance both clear records.
MANIFEST = f"{LIBRARY}/installed.json"
_FOREIGN = "foreign"
_IPTABLES_LOCK = "/run/xtables.lock"


class InstallProgram(Step):
    phase = Phase.LOCK_FILES

    def __init__(self) -> None:
        super().__init__(f"program:{EXECUTABLE}")

    def observe(self, context: Context) -> Iterator[Change]:
        files = context.host.files
        owner = _owner(files)
        build = program.running_build()
        if owner == layout.BY_RPM:
            ours = build and files.exists(layout.bundle_directory(build))
            context.note("the RPM provides it" + ("" if ours else ", in another build than this"))
            return
        launcher = None
        if owner != _FOREIGN:
            launcher = _launcher(context, build)
        elif build or b"nodeprep" not in (files.read(EXECUTABLE) or b""):
            raise StepError(f"{EXECUTABLE} was not written by `nodeprep install`; move it away")
        else:
            context.note(f"{EXECUTABLE} stays as it is, since `nodeprep install` didn't write it")

        system = layout.system_files()
        wanted = [MANIFEST, *system, *([EXECUTABLE] if launcher else [])]
        listed = _read_manifest(files)
        parents = {parent for path in wanted for parent in files.missing_parents(path)}
        growing = {*listed, *wanted, *parents} - {MANIFEST}
        if growing != listed:
            yield Change("list the program's files", partial(_write_manifest, files, growing))
        if build:
            yield from _unpack(files, layout.bundle_directory(build))
        differing = [path for path in system if not _holds(files, path, system[path], 0o644)]
        if differing:
            write = partial(_write_each, files, differing, system.__getitem__)
            yield Change(f"write {len(differing)} units and other files", write, reload=True)
        # The launcher comes last: until then, an earlier build is whole and in force.
        if launcher and not _holds(files, EXECUTABLE, launcher, 0o755):
            yield Change(f"write {EXECUTABLE}", partial(files.write, EXECUTABLE, launcher, 0o755))
        yield from _drop_earlier_builds(files, growing, wanted, build)
        # A node that installs from its user-data joins before the tmpfiles entry is ever read.
        if context.host.has_systemd and not files.stat(_IPTABLES_LOCK, follow=False):
            create = partial(files.create_empty, _IPTABLES_LOCK, 0o600)
            yield Change(f"create {_IPTABLES_LOCK}", create)


class RemoveProgram(Step):
    """Nothing can be imported after this step, where it removes the running bundle."""

    phase = Phase.AFTER_JOIN

    def __init__(self) -> None:
        super().__init__(f"program:{EXECUTABLE}")

    def observe(self, context: Context) -> Iterator[Change]:
        files = context.host.files
        owner = _owner(files)
        if owner == layout.BY_RPM:
            context.note("the RPM provides it; `rpm -e nodeprep` removes it")
            return
        listed = _read_manifest(files)
        if not listed:
            return
        others = {path for path in listed if path != EXECUTABLE}
        yield Change("remove the units", partial(_remove_listed, files, others), reload=True)
        yield from context.restarts.changes([])
        if owner == layout.BY_INSTALL:
            yield Change(f"remove {EXECUTABLE}", partial(files.remove, EXECUTABLE))
        yield Change(f"remove {LIBRARY}", partial(_remove_library, files, others))


def _owner(files: Files) -> str | None:
    status = files.stat(EXECUTABLE, follow=False)
    if status is None:
        return None
    head = files.read(EXECUTABLE, 1024) if stat.S_ISREG(status.st_mode) else None
    lines = (head or b"").decode(errors="replace").splitlines()
    marks = (layout.BY_RPM, layout.BY_INSTALL, layout.SINGLE_FILE)
    return next((mark for mark in marks if mark in lines), _FOREIGN)


def _launcher(context: Context, build: str | None) -> bytes:
    if build:
        # The system's name for its Python still holds after that is upgraded.
        usual = not context.host.live or program.is_running_on(layout.SYSTEM_PYTHON)
        python = layout.SYSTEM_PYTHON if usual else program.base_python()
        return layout.bundle_launcher(python, build, layout.BY_INSTALL)
    context.note(f"it runs from {program.SOURCE_ROOT}, which must stay in place")
    loose = context.host.live and program.changeable_by_others(program.PACKAGE)
    if loose:
        context.note(f"WARNING: others can change {loose}, and root runs that code at each boot")
    return layout.environment_launcher(sys.executable, program.SOURCE_ROOT)


def _holds(files: Files, path: str, content: bytes, mode: int) -> bool:
    status = files.stat(path)
    return bool(status and stat.S_IMODE(status.st_mode) == mode and files.read(path) == content)


def _unpack(files: Files, directory: str) -> Iterator[Change]:
    bundle = {
        f"{directory}/{name}": content
        for name, content in program.read_own(program.SOURCE_ROOT).items()
    }
    differing = [path for path in bundle if not _holds(files, path, bundle[path], 0o644)]
    if differing:
        unpack = partial(_write_each, files, differing, bundle.__getitem__)
        yield Change(f"unpack {len(differing)} files into {directory}", unpack)
    sources = {cache_from_source(path): path for path in bundle if path.endswith(".py")}
    stale = [cache for cache, path in sources.items() if not _is_compiled(files, path)]
    if stale:
        # Not compileall, which doesn't sync: bytecode that a power cut left short stops imports.
        compiled = partial(_write_each, files, stale, lambda at: _bytecode(files, sources[at]))
        yield Change(f"compile {len(stale)} modules", compiled)


def _write_each(files: Files, paths: list[str], content: Callable[[str], bytes]) -> None:
    for path in paths:
        files.write(path, content(path))


def _bytecode_header(files: Files, path: str) -> bytes | None:
    """PEP 552: the magic number, no flags, and the source's time and size."""
    status = files.stat(path)
    if status is None:
        return None
    return MAGIC_NUMBER + struct.pack("<3I", 0, int(status.st_mtime) & 0xFFFFFFFF, status.st_size)


def _is_compiled(files: Files, path: str) -> bool:
    header = _bytecode_header(files, path)
    return header is not None and files.read(cache_from_source(path), len(header)) == header


def _bytecode(files: Files, path: str) -> bytes:
    code = compile(files.read(path) or b"", path, "exec", dont_inherit=True)
    return (_bytecode_header(files, path) or b"") + marshal.dumps(code)


def _drop_earlier_builds(
    files: Files, listed: set[str], wanted: list[str], build: str | None
) -> Iterator[Change]:
    kept = {each for each in listed if any(f"{path}/".startswith(f"{each}/") for path in wanted)}
    dropped = listed - kept
    if dropped:

        def drop() -> None:
            _remove_listed(files, dropped - {EXECUTABLE})
            _write_manifest(files, kept)

        yield Change(f"remove {', '.join(sorted(dropped))}", drop, reload=True)
    for path in _bundles(files):
        if os.path.basename(path) != build:
            yield Change(f"remove {path}", partial(remove_tree, files, path))


def _bundles(files: Files) -> list[str]:
    paths = [f"{LIBRARY}/{name}" for name in files.names(LIBRARY)]
    return [path for path in paths if path != MANIFEST]


def _read_manifest(files: Files) -> set[str]:
    try:
        return set(json.loads(files.read(MANIFEST) or "[]"))
    except (ValueError, TypeError):
        raise damaged(MANIFEST) from None


def _write_manifest(files: Files, paths: Iterable[str]) -> None:
    files.write(MANIFEST, json.dumps(sorted(paths), indent=1) + "\n")


def _remove_listed(files: Files, paths: Iterable[str]) -> None:
    """Innermost first. A directory that has since got other content stays."""
    for path in sorted(paths, reverse=True):
        if not files.names(path):
            files.remove(path)


def _remove_library(files: Files, listed: set[str]) -> None:
    for path in _bundles(files):
        remove_tree(files, path)
    files.remove(MANIFEST)
    _remove_listed(files, {*listed, LIBRARY})


def remove_tree(files: Files, path: str) -> None:
    status = files.stat(path, follow=False)
    if status and stat.S_ISDIR(status.st_mode):
        for name in files.names(path):
            remove_tree(files, f"{path}/{name}")
    files.remove(path)
