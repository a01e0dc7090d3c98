"""What a kind of step implements: observe the node, and return the changes that it wants."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, Iterable, Mapping, Sequence

from nodeprep.config.errors import StepError, Where

if TYPE_CHECKING:
    from nodeprep.engine.context import Context


class Phase:
    """The order of a run. Steps of one phase keep the order of the input."""

    REMOVAL = 0
    LOCK_FILES = 5
    PROXY = 10
    CERTIFICATES = 20
    PACKAGE_SOURCES = 25
    PACKAGES = 30
    KERNEL_MODULES = 34
    SYSCTL = 36
    PATHS = 40
    BEFORE_STORAGE = 45
    STORAGE = 50
    PATHS_ON_STORAGE = 60
    REGISTRIES = 70
    UNITS = 80
    BEFORE_JOIN = 85
    RESTARTS = 90
    HANDOFF = 100
    AFTER_JOIN = 110


class Use:
    """What a step does with a path. Steps that are placed by path run in this order."""

    REMOVAL = 0
    LINK = 1
    DIRECTORY = 2
    MOVE = 3
    FILE = 4
    EDIT = 5
    LOCK = 6


class Change:
    """One thing to do. `plan` shows it, and `apply` calls `perform`.

    The restarts, the reload and the claim are recorded before `perform` is called. A claim is
    `(resource, what undoing it takes)`; see `engine.ownership`. A plan calls `rehearse` instead,
    so that later steps see the outcome; `host.files` then changes only in memory.
    """

    def __init__(
        self,
        description: str,
        perform: Callable[[], object],
        *,
        diff: str = "",
        destructive: bool = False,
        restarts: Sequence[str] = (),
        reload: bool = False,
        claim: tuple[str, dict[str, Any]] | None = None,
        rehearse: Callable[[], object] | None = None,
    ) -> None:
        self.description = description
        self.perform = perform
        self.diff = diff
        self.destructive = destructive
        self.restarts = restarts
        self.reload = reload
        self.claim = claim
        self.rehearse = rehearse


class Needs:
    """What steps ask of the joiner. Each adds its part while it observes."""

    def __init__(self) -> None:
        self.labels: dict[str, str] = {}
        # Variables for the joiner's own calls. They may hold a password.
        self.environment: dict[str, str] = {}
        # The one directory that containerd's registry `config_path` must name.
        self.registry_directory: str | None = None
        # The joiner's own disk set-up must stay away from these disks.
        self.owns_instance_store = False


class Step:
    """One setting of the node. Its id has the form `kind:path-or-name`."""

    phase: int
    # Reported as skipped on a directory tree.
    needs_running_system = False
    # Runs even after an earlier step has failed.
    survives_failure = False
    # Left out of the report when it has nothing to do or say.
    quiet = False
    # Units that `observe` will ask systemd about.
    units: Sequence[str] = ()
    # Text that must never be shown.
    secrets: Sequence[str] = ()
    # Directories that this step mounts a filesystem on.
    mounts: Sequence[str] = ()
    # The paths that it writes, each with its `Use`. Two steps that would fight are refused.
    paths: Mapping[str, int] = {}
    # Its paths may move it to another phase; see `engine.ordering`.
    placed_by_path = False
    # Where the link that it makes leads.
    link_target = ""

    def __init__(self, step_id: str, where: Where | None = None) -> None:
        self.id = step_id
        self.where = where

    def observe(self, context: Context) -> Iterable[Change]:
        """Changes nothing itself. As a generator, it resumes after `apply` has made each change."""
        raise NotImplementedError


class Skipped(Exception):
    """Raised by `observe`, with the reason why the step doesn't apply here."""


class Missing(StepError):
    """A failure for want of a file, user or unit. See `Context.missing`."""


class Unknown(Exception):
    """Raised by `observe` in a plan, when the answer depends on work that a plan doesn't do."""
