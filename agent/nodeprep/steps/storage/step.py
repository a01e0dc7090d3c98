"""The one storage step: gather the facts, decide, and hand over only if there is work."""

from __future__ import annotations

from typing import Iterator, Sequence

from nodeprep.config.fields import Entry
from nodeprep.engine.context import Context
from nodeprep.engine.ledger import PER_INSTANCE
from nodeprep.engine.step import Change, Phase, Skipped, Step, Unknown
from nodeprep.host.disks.devices import INSTANCE_STORE_MODEL
from nodeprep.host.systemd import UNIT_DIRECTORY
from nodeprep.steps.storage import units
from nodeprep.steps.storage.decision import decide
from nodeprep.steps.storage.facts import NotAttached, gather
from nodeprep.steps.storage.layout import Layout
from nodeprep.steps.storage.plan import Plan, refuse

# Holds "memory" (see `Plan`) and, while a run is under way, "work" (see `services.Work`).
SECTION = PER_INSTANCE + "storage"
# Not empty while the node has units of storage's, whatever the input says.
WATCH_SECTION = "storage"
_BOOT_UNIT = f"{UNIT_DIRECTORY}/multi-user.target.wants/nodeprep-late.service"


class StorageStep(Step):
    """`implied` is what a joiner or the hooked script asks for. `store` goes before it."""

    phase = Phase.STORAGE
    needs_running_system = True

    def __init__(
        self, store: Entry | None, volumes: Sequence[Entry], *, implied: Entry | None = None
    ) -> None:
        self.store = store
        self.implied = implied
        self.layout = Layout(store or implied, volumes)
        entries = [*filter(None, [store, implied]), *volumes]
        super().__init__("storage:disks", entries[0].where if entries else None)
        self.quiet = not entries
        self.mounts = self.layout.paths
        # The image's own script will take the instance store.
        self.leaves_instance_store = False

    def observe(self, context: Context) -> Iterator[Change]:
        if not context.host.has_systemd:
            raise Skipped("needs a running systemd")
        plan = self._plan(context)
        if plan.assemble or plan.activate_group:
            from nodeprep.steps.storage import making

            yield from making.activate(context, plan)
            if context.planning:
                raise Unknown("what the disks hold can be seen only once they are active")
            plan = self._plan(context, activated=True)
        self._say(context, plan)
        files = units.wanted_files(plan)
        if _has_work(context, plan, files):
            from nodeprep.steps.storage import work

            yield from work.changes(context, plan, files)
        memory = plan.finished_memory() if not self.quiet else None
        context.ledger.set(SECTION, "memory", memory, flush=False)
        context.ledger.set(WATCH_SECTION, "units", True if files else None)

    def _plan(self, context: Context, *, activated: bool = False) -> Plan:
        memory = context.ledger.section(SECTION).get("memory", {})
        waiting = None if context.planning else context.progress
        try:
            facts = gather(context.host, self.layout, memory, waiting)
        except NotAttached as absent:
            raise Unknown(str(absent)) if context.planning else absent from None
        for entry, disk in zip(self.layout.volumes, facts.volumes):
            if self.leaves_instance_store and disk.model == INSTANCE_STORE_MODEL:
                refuse(entry, f"setup-local-disks takes {disk} too; ask only one of them for it")
        store = self.layout.store
        if store and self.layout.group and facts.store and not context.host.processes.which("lvm"):
            from nodeprep.steps.storage.preflight import missing_tools

            raise missing_tools(context, ["lvm"])
        plan = decide(self.layout, facts, memory)
        if store and activated and (plan.assemble or plan.activate_group):
            refuse(store, "the array or a logical volume is still inactive; see `dmesg` for why")
        return plan

    def _say(self, context: Context, plan: Plan) -> None:
        for note in plan.notes:
            context.note(note)
        if any(mount.adopted for mount in plan.mounts):
            paths = ", ".join(mount.path for mount in plan.mounts if mount.adopted)
            context.note(f"already mounted as asked, and left as found: {paths}")
        if plan.facts.store and context.host.files.stat(_BOOT_UNIT, follow=False) is None:
            context.note("run `nodeprep install`, so that a stop and start rebuilds the disks")


def _has_work(context: Context, plan: Plan, files: dict[str, str]) -> bool:
    installed = plan.facts.installed
    return bool(
        plan.written
        or plan.new_logical_volumes
        or plan.extend
        or any(filesystem.grow for filesystem in plan.filesystems)
        or not all(mount.mounted for mount in plan.mounts)
        or (plan.group and not context.host.files.exists(units.GROUP_ACTIVE))
        or installed.files != files
        or installed.filling
        or context.ledger.section(SECTION).get("work")
    )
