"""Packages from the image's own repositories, through dnf, yum or apt.

packages: [lvm2, nfs-utils]
"""

from __future__ import annotations

from functools import partial
from typing import Iterator

from nodeprep.config.errors import InputError, StepError, Where
from nodeprep.config.fields import Key, ListOf, Located, Text
from nodeprep.engine.context import Context
from nodeprep.engine.ownership import Claim
from nodeprep.engine.step import Change, Phase, Step
from nodeprep.host.packages import Manager, system_manager

KEY = Key(
    ListOf(
        Located(
            Text(
                r"[A-Za-z0-9][A-Za-z0-9+._-]*(?::[a-z0-9]+)?(?:=[0-9][A-Za-z0-9+.:~^_-]*)?",
                "a package's name, or name=version",
            )
        )
    ),
    "Packages to install, each as `name` or `name=version`. None is ever removed.",
)
_INSTALLED = "installed"


class _Batch:
    """The packages of a run: one query finds the missing ones, and one call installs them."""

    def __init__(self, packages: list[str]) -> None:
        self._packages = packages
        self._missing: list[str] | None = None
        self._installed = False

    def missing(self, context: Context) -> list[str]:
        """Those that were missing when the run came to its packages."""
        if self._missing is None:
            self._missing = _manager(context).missing(self._packages)
        return self._missing

    def install(self, context: Context) -> None:
        if self._installed:
            return
        manager, missing = _manager(context), self.missing(context)
        context.progress(f"installing {', '.join(missing)}")
        manager.install(missing)
        # yum passes over a name that it doesn't know, and still succeeds.
        absent = manager.missing(missing)
        if absent:
            raise StepError(
                f"the package manager succeeded, but {', '.join(absent)} is not installed; "
                "check the name and version against the image's repositories"
            )
        self._installed = True


def _manager(context: Context) -> Manager:
    return system_manager(context.host, context.needs.environment, context.progress)


class PackageStep(Step):
    phase = Phase.PACKAGES
    needs_running_system = True
    batch: _Batch

    def __init__(self, package: str, where: Where) -> None:
        super().__init__(f"package:{package.partition('=')[0]}", where)
        self.package = package
        # To apt a last `-` means "remove", and both managers would read these as local files.
        if package.endswith(("-", ".rpm", ".deb")):
            raise InputError(f"{package!r} is not the name of a package in a repository", where)

    def observe(self, context: Context) -> Iterator[Change]:
        context.owned.hold(_INSTALLED)
        if self.package in self.batch.missing(context):
            yield Change(f"install {self.package}", partial(self.batch.install, context))
            context.owned.record(_INSTALLED, {"undo": "packages", "name": self.package})


def steps(packages: list[tuple[str, Where]]) -> list[Step]:
    return [PackageStep(package, where) for package, where in packages]


def combine(chosen: list[PackageStep]) -> list[PackageStep]:
    batch = _Batch([step.package for step in chosen])
    for step in chosen:
        step.batch = batch
    return chosen


def undo(context: Context, claim: Claim) -> list[Change]:
    context.note(f"{claim['name']} stays installed: nodeprep removes no packages")
    return []
