"""Who prepares the instance store: nodeprep, or the image's setup-local-disks. Never both.

bootstrap.sh and nodeadm call that script for `--local-disks` and `localStorage`. Where it is
hooked, nodeprep does that work before the hand-off, and the joiner's call finds nothing left.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, Iterable, Sequence

from nodeprep.config.errors import InputError, Where
from nodeprep.engine.context import Context
from nodeprep.engine.step import Phase, Step

if TYPE_CHECKING:
    from nodeprep.cluster.request import Request
    from nodeprep.config.fields import Entry

SCRIPT_PATHS = ("/usr/bin/setup-local-disks", "/usr/local/bin/setup-local-disks")


def settle(
    context: Context, steps: Sequence[Step], *, hooked: bool | Callable[[], bool]
) -> tuple[Sequence[Step], list[str]]:
    """The steps with the storage that the request implies, and notices about who won."""
    request = context.request if context.request and context.request.local_disks else None
    others = [step for step in steps if step.phase != Phase.STORAGE]
    if len(others) == len(steps) and not request and not context.ledger.section("storage"):
        return steps, []
    from nodeprep.steps.storage.step import WATCH_SECTION, StorageStep

    step = next((each for each in steps if isinstance(each, StorageStep)), StorageStep(None, []))
    if request and (hooked() if callable(hooked) else hooked):
        step = StorageStep(step.store, step.layout.volumes, implied=_implied_by(request))
    elif request and step.layout.store:
        raise InputError(
            f"instanceStore and {_setting(request)} both ask for the instance store, and "
            "setup-local-disks would take it by force; drop one, or run "
            "`nodeprep install --hook-bootstrap`",
            step.layout.store.where,
        )
    step.leaves_instance_store = bool(request and not step.implied)
    context.needs.owns_instance_store = bool(step.store or step.implied)
    notices = []
    if step.store and step.implied and step.store != step.implied:
        notices.append(f"instanceStore at {step.store.where} overrides {step.implied.where}")
    is_idle = step.quiet and not context.ledger.section(WATCH_SECTION)
    return others if is_idle else [*others, step], notices


def store_fields(layout: str, directory: str | None, unbound: Iterable[str]) -> dict[str, Any]:
    """The `instanceStore` that does what the script does with these arguments."""
    from nodeprep.steps.storage.layout import ARRAY_LAYOUTS, NODE_DIRECTORIES

    fields: dict[str, Any] = {"layout": layout}
    if directory and layout != "lvm":
        fields["mountPath"] = directory
    left_out = set(unbound)
    if left_out and layout in ARRAY_LAYOUTS:
        fields["directories"] = [path for path in NODE_DIRECTORIES if path not in left_out]
    return fields


def _implied_by(request: Request) -> Entry:
    from nodeprep.cluster.tables import lookup
    from nodeprep.config.nodes import Node
    from nodeprep.steps.storage import layout

    where = Where(_setting(request))
    storage = lookup(request.spec, "instance", "localStorage") or {}
    paths = {"Containerd": layout.CONTAINERD, "PodLogs": layout.POD_LOGS, "SOCI": layout.SOCI}
    unbound = [path for name, path in paths.items() if name in storage.get("disabledMounts", ())]
    fields = store_fields(request.local_disks, storage.get("mountPath"), unbound)
    store = layout.INSTANCE_STORE.parse(Node.of(fields, where), "localStorage")
    layout.check_store(store)
    return store


def _setting(request: Request) -> str:
    by_flag = any(call.options.get("LOCAL_DISKS") == request.local_disks for call in request.calls)
    return f"--local-disks {request.local_disks}" if by_flag else "NodeConfig's localStorage"
