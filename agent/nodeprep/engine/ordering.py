"""Puts steps in order, so that the user never has to, and refuses two that would fight."""

from __future__ import annotations

import os
from typing import Iterable, Iterator, Sequence

from nodeprep.config.errors import InputError, StepError
from nodeprep.engine.step import Phase, Step, Use
from nodeprep.host.files import Files
from nodeprep.host.paths import MAX_LINKS

# What package managers and modprobe read, so it is written before they run.
_READ_EARLY = frozenset(
    [
        "/etc/yum.repos.d",
        "/etc/yum.conf",
        "/etc/yum",
        "/etc/dnf",
        "/etc/pki/rpm-gpg",
        "/etc/apt",
        "/usr/share/keyrings",
        "/etc/modprobe.d",
    ]
)
_SHARING = ({Use.EDIT}, {Use.EDIT, Use.LINK}, {Use.EDIT, Use.MOVE}, {Use.DIRECTORY, Use.LINK})


def arrange(steps: Sequence[Step], files: Files) -> tuple[list[Step], dict[str, list[str]]]:
    """The steps in order, and for each that lies on storage, the steps that mount it."""
    links = {path: step.link_target for step in steps if step.link_target for path in step.paths}
    mounts = {path: step.id for step in steps for path in step.mounts}
    mounts.update({_resolved(files, path): owner for path, owner in mounts.items()})
    mounted_by: dict[str, list[str]] = {}
    keys = {}
    for step in steps:
        rank = depth = 0
        if step.placed_by_path and step.paths:
            paths = [_through(links, path, use) for path, use in step.paths.items()]
            real = [_resolved(files, os.path.dirname(path)) for path in paths] if mounts else []
            above = {each for path in [*step.paths, *paths, *real] for each in _upwards(path)}
            mounted_by[step.id] = sorted({mounts[path] for path in above & mounts.keys()})
            if mounted_by[step.id]:
                step.phase = Phase.PATHS_ON_STORAGE
            elif step.phase == Phase.PATHS and above & _READ_EARLY:
                step.phase = Phase.PACKAGE_SOURCES
            rank = min(step.paths.values())
            # Links and directories go together, from the root down, so that parents come first.
            depth = min(step.paths).count("/") if rank in (Use.LINK, Use.DIRECTORY) else 0
        keys[id(step)] = (step.phase, Use.LINK if depth else rank, depth, rank)
    return sorted(steps, key=lambda step: keys[id(step)]), mounted_by


def refuse_conflicts(steps: Iterable[Step]) -> None:
    users: dict[str, dict[int, Step]] = {}
    for step in steps:
        for path, use in step.paths.items():
            for other_use, other in users.setdefault(path, {}).items():
                if {use, other_use} not in _SHARING:
                    raise _conflict(step, other, f"both set {path}, and each would undo the other")
            users[path].setdefault(use, step)
    for path, uses in users.items():
        for parent in _upwards(os.path.dirname(path)):
            for use, other in users.get(parent, {}).items():
                if use not in (Use.DIRECTORY, Use.LINK):
                    step = next(iter(uses.values()))
                    raise _conflict(step, other, f"need {parent} as a directory and as a file")


def _conflict(step: Step, other: Step, problem: str) -> InputError:
    at = f" (at {other.where})" if other.where else ""
    return InputError(f"{step.id} and {other.id}{at} {problem}; keep one", step.where)


def _upwards(path: str) -> Iterator[str]:
    while path.strip("/"):
        yield path
        path = path.rpartition("/")[0]


def _through(links: dict[str, str], path: str, use: int) -> str:
    """Where the path will lead once the input's links are made."""
    for _ in range(MAX_LINKS if links else 0):
        start = os.path.dirname(path) if use == Use.LINK else path
        link = next((each for each in _upwards(start) if each in links), None)
        if link is None:
            break
        target = os.path.join(os.path.dirname(link), links[link])
        path = os.path.normpath(target + path[len(link) :])
    return path


def _resolved(files: Files, path: str) -> str:
    try:
        return files.resolve(path)
    except (OSError, StepError):
        return path  # the step itself reports it
