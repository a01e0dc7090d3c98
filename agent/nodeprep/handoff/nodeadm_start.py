"""Sees to it that a nodeadm node runs with the supplied configuration, without racing nodeadm.

During a boot nodeadm-run starts the node. Afterwards nodeadm is run only when its configuration
or its results differ from what the daemons loaded, and only the daemons affected are restarted.
"""

from __future__ import annotations

import time
from functools import partial
from typing import Iterator, Sequence

from nodeprep.cluster.nodeconfig import NodeConfig
from nodeprep.cluster.request import Request
from nodeprep.cluster.tables import lookup
from nodeprep.config.errors import StepError
from nodeprep.engine.context import Context
from nodeprep.engine.step import Change, Phase, Skipped, Step
from nodeprep.handoff import gate, hold, hook, origin, registration, slots
from nodeprep.handoff import nodeadm_outputs as outputs
from nodeprep.handoff.nodeadm_outputs import CONTAINERD, DAEMONS, KUBELET, Applied
from nodeprep.handoff.nodeadm_supply import (
    CONFIG_UNIT,
    DROP_IN_DIRECTORY,
    PROGRAM,
    RUN_UNIT,
    Supply,
)
from nodeprep.host.program import EXECUTABLE, SOURCE_ROOT
from nodeprep.host.systemd import Unit

_CLOUD_FINAL = "cloud-final.service"
_JOINED_THIS_BOOT = "nodeprep-joined-once.service"
_JOINED_UNITS = (slots.JOINED_UNIT, _JOINED_THIS_BOOT)
# nodeadm gives EC2 ten minutes to name the node, and then polls the daemons without a limit.
_NODEADM_SECONDS = 900.0
_POLL_SECONDS = 0.2
_PAUSE_ARCHIVE = "/etc/eks/pause.tar"


class Handover:
    """What the step that supplies the configuration leaves for the one that starts the node."""

    supply: Supply | None = None

    def prepare(
        self, request: Request, supply: Supply, stock: Sequence[NodeConfig], step_id: str
    ) -> None:
        self.request = request
        self.supply = supply
        self.stock = stock
        self.step_id = step_id


class StartStep(Step):
    phase = Phase.HANDOFF
    needs_running_system = True
    quiet = True
    units = (*DAEMONS, RUN_UNIT, _CLOUD_FINAL)

    def __init__(self, handover: Handover) -> None:
        super().__init__("nodeadm:start")
        self._handover = handover

    def observe(self, context: Context) -> Iterator[Change]:
        if self._handover.supply is None or not context.host.has_systemd:
            return context.restarts.changes(DAEMONS)
        self.quiet = False
        return _Start(context, self._handover, self._handover.supply).changes()


def _has_job(unit: Unit) -> bool:
    # systemd 219 prints "Job=0" where later versions print nothing.
    return unit.properties.get("Job", "") not in ("", "0")


class _Start:
    def __init__(self, context: Context, handover: Handover, supply: Supply) -> None:
        self.context = context
        self.files = context.host.files
        self.systemd = context.host.systemd
        self.handover = handover
        self.supply = supply
        self.resupplied = handover.step_id in context.changed

    def changes(self) -> Iterator[Change]:
        registration.remember_running(self.context, self.handover.request)
        yield from self.context.restarts.changes([])
        if self.systemd.unit(RUN_UNIT).started:
            self._release()
            self._let_run_unit_finish()
        queued = _has_job(self.systemd.unit(RUN_UNIT))
        if self.systemd.unit(KUBELET).started and (self.supply.files or not queued):
            self._release()
            yield from self._reconfigure()
        elif self.context.slot == slots.JOINED:
            raise Skipped(f"kubelet is not running; see `journalctl -u {RUN_UNIT}`")
        elif queued or self.context.slot == slots.LATE or _has_job(self.systemd.unit(_CLOUD_FINAL)):
            yield from self._start_in_boot(queued)
        else:
            yield from self._start_after_boot()
        registration.compare(self.context, self.handover.request)

    def _let_run_unit_finish(self) -> None:
        """It may have read the configuration before this run changed it."""
        if self.context.planning:
            raise Skipped(f"{RUN_UNIT} is starting the node")
        if self.resupplied:
            Applied("", {}, []).save(self.files)
        if any(_has_job(self.systemd.unit(name)) for name in _JOINED_UNITS):
            # Waiting could deadlock: nodeadm may call a hooked script, which needs the run lock.
            raise Skipped(f"{RUN_UNIT} is starting the node; the joined slot does the rest")
        self.context.progress(f"waiting for {RUN_UNIT} to end")
        deadline = time.monotonic() + _NODEADM_SECONDS
        while self.systemd.unit(RUN_UNIT, fresh=True).started:
            if time.monotonic() > deadline:
                raise StepError(f"{RUN_UNIT} does not end; see `journalctl -u {RUN_UNIT}`")
            time.sleep(_POLL_SECONDS)
        self.systemd.unit(KUBELET, fresh=True)

    # Before kubelet runs

    def _start_in_boot(self, queued: bool) -> Iterator[Change]:
        at_once = self._caller_expects_kubelet()
        if at_once and self._hold_for_later_script():
            return
        self._release()
        if at_once or self.context.slot == slots.LATE:
            yield from self._stop_outdated_containerd()
        yield from self.context.restarts.changes(DAEMONS)
        if not self.context.planning:
            Applied.forget(self.files)
        if at_once:
            yield Change(f"start the node through {RUN_UNIT}", self._start_run_unit_now)
            self._record()
            return
        if queued:
            self.context.note(f"{RUN_UNIT} starts the node when cloud-init has ended")
        else:
            queue = partial(self.systemd.control, "start", RUN_UNIT, wait=False)
            yield Change(f"queue {RUN_UNIT}, which starts the node after cloud-init", queue)
        if not any(_has_job(self.systemd.unit(name)) for name in _JOINED_UNITS):
            yield Change("queue the joined slot for this boot", self._queue_joined_slot)

    def _queue_joined_slot(self) -> None:
        """Without `nodeprep install` no unit would note the join, or run afterJoin commands."""
        import sys

        program = [EXECUTABLE]
        if not self.files.exists(EXECUTABLE):
            program = [f"--setenv=PYTHONPATH={SOURCE_ROOT}", sys.executable, "-m", "nodeprep"]
        properties = [
            "Type=oneshot",
            "KillMode=process",
            "SyslogIdentifier=nodeprep",
            f"After={RUN_UNIT}",
            f"ConditionPathExists=!{gate.PATH}",
        ]
        options = ["--no-block", "--collect", f"--unit={_JOINED_THIS_BOOT}"]
        options += [f"--property={each}" for each in properties]
        self.context.host.processes.run(["systemd-run", *options, *program, "boot", slots.JOINED])

    def _caller_expects_kubelet(self) -> bool:
        """A script written for bootstrap.sh goes on to use the daemons, and may wait for them."""
        if self.handover.stock or not self.handover.request.calls:
            return False
        return not self.context.slot and self.systemd.unit(_CLOUD_FINAL).started

    def _hold_for_later_script(self) -> bool:
        caller = origin.find(self.context.host)
        script = hold.awaited_script(self.context, caller)
        if script:
            hold.begin(self.context, caller, script)
            self.context.note(f"kubelet is held back until cloud-init's script {script} has run")
        return bool(script)

    def _release(self) -> None:
        if hold.is_held(self.files):
            hold.end(self.context)
        gate.open(self.context)

    def _start_run_unit_now(self) -> None:
        # The unit is ordered after cloud-final, which waits for this run. Its queued job merges
        # with this one, so it still runs once.
        argv = ["systemctl", "start", "--job-mode=ignore-dependencies", "--", RUN_UNIT]
        self.context.progress("starting the node")
        processes = self.context.host.processes
        if not processes.run(argv, check=False, seconds=_NODEADM_SECONDS).ok:
            log = ["journalctl", "--boot", "--unit", RUN_UNIT, "--lines=15", "--output=cat"]
            raise StepError(f"{RUN_UNIT} failed:\n{processes.query(log, check=False).stdout}")
        if not self.systemd.unit(KUBELET).started:
            raise StepError(f"{RUN_UNIT} did not start kubelet; see `systemctl status {RUN_UNIT}`")
        self._clear_failed_units()

    def _start_after_boot(self) -> Iterator[Change]:
        """Not through nodeadm-run, which would skip the config phase and wait on our units."""
        self._release()
        serving = gate.has_joined(self.context) and self.systemd.unit(CONTAINERD).started
        if serving or Applied.load(self.files):
            # kubelet has run in this boot, so containerd may be serving containers.
            yield from self._reconfigure()
            yield Change(f"start {KUBELET}", partial(self.systemd.control, "start", KUBELET))
            return
        yield from self._stop_outdated_containerd()
        yield from self.context.restarts.changes(DAEMONS)
        yield Change("start the node with nodeadm init", self._nodeadm)
        if not self.context.planning:
            self._clear_failed_units()
        self._record()

    def _stop_outdated_containerd(self) -> Iterator[Change]:
        """Older nodeadm only starts containerd, and a script may have done that already."""
        differs = not self.handover.stock or any(
            '"containerd"' in text or '"environment"' in text for text in self.supply.files.values()
        )
        if differs and self.systemd.unit(CONTAINERD).started:
            stop = partial(self.systemd.control, "stop", CONTAINERD)
            yield Change(f"stop {CONTAINERD}, for nodeadm to start with its configuration", stop)

    def _clear_failed_units(self) -> None:
        for name in (CONFIG_UNIT, RUN_UNIT):
            if self.systemd.unit(name).properties.get("ActiveState") == "failed":
                self.systemd.control("reset-failed", name)

    # Once kubelet runs

    def _reconfigure(self) -> Iterator[Change]:
        now = Applied.observe(self.files, self.supply.document)
        applied = Applied.load(self.files)
        if applied is None:
            is_current = not self.resupplied and self._nodeadm_has_read_the_files()
            applied = now if is_current else Applied("", now.loaded, [])
            if not self.context.planning:
                applied.save(self.files)
        if (applied.config, applied.loaded) != (now.config, now.loaded):
            yield from self._run_config_phase(applied, now)
        yield from self.context.restarts.changes(DAEMONS)

    def _nodeadm_has_read_the_files(self) -> bool:
        written = self.files.stat(outputs.KUBELET_ENVIRONMENT)
        names = self.files.names(DROP_IN_DIRECTORY) if len(self.supply.arguments) > 2 else []
        paths = [*self.supply.files, *(f"{DROP_IN_DIRECTORY}/{name}" for name in names)]
        times = [status.st_mtime_ns for status in map(self.files.stat, paths) if status]
        return written is not None and max(times, default=0) <= written.st_mtime_ns

    def _run_config_phase(self, applied: Applied, before: Applied) -> Iterator[Change]:
        drifted = [name for name, was in applied.loaded.items() if was != before.loaded[name]]
        why = "its results were edited" if applied.config == before.config else "the input changed"
        if not self.context.planning:
            # Until the record is replaced, a run after a kill compares with what was loaded.
            optional = sorted({*applied.optional, *before.optional})
            Applied("", {**before.loaded, **applied.loaded}, optional).save(self.files)
        yield Change(
            f"run nodeadm's config phase, because {why}",
            partial(self._nodeadm, "--skip", "run"),
            restarts=drifted,
        )
        for path in applied.optional:
            if path not in before.optional and self.files.exists(path):
                remove = partial(self.files.remove, path)
                yield Change(f"remove {path}", remove, restarts=outputs.readers(path))
        if self.context.planning:
            self.context.note("containerd and kubelet restart if what they read changes")
            return
        after = Applied.observe(self.files, self.supply.document)
        changed = [name for name in DAEMONS if after.loaded[name] != before.loaded[name]]
        reload = any("/systemd/system" in path for path in applied.optional + after.optional)
        self.context.restarts.owe(changed, reload=reload)
        if outputs.SOCI_DROP_IN in after.optional:
            yield from self._give_soci_the_pause_image()
        after.save(self.files)
        others = [name for name in self.context.restarts.owed() if name not in DAEMONS]
        yield from self.context.restarts.changes(others)
        if lookup(self.supply.document, "spec", "instance", "localStorage", "strategy"):
            self.context.note("a change to localStorage takes effect at the next boot")

    def _give_soci_the_pause_image(self) -> Iterator[Change]:
        """nodeadm does this in its run phase, and until then no pod can start with SOCI."""
        if self.files.exists(outputs.SOCI_DROP_IN) and self.files.exists(_PAUSE_ARCHIVE):
            yield from self.context.restarts.changes([CONTAINERD])
            if self.systemd.unit(CONTAINERD, fresh=True).started:
                options = ["--snapshotter", "soci", "--discard-unpacked-layers=false", "--local"]
                argv = ["ctr", "--namespace", "k8s.io", "images", "import", *options]
                load = partial(self.context.host.processes.run, [*argv, _PAUSE_ARCHIVE])
                yield Change("load the pause image into SOCI's snapshotter", load)

    def _nodeadm(self, *arguments: str) -> None:
        self.context.progress("running nodeadm")
        self.context.host.processes.run(
            [PROGRAM, "init", *arguments, *self.supply.arguments],
            environ={**self.context.needs.environment, hook.IN_JOINER: "1"},
            seconds=_NODEADM_SECONDS,
        )

    def _record(self) -> None:
        if not self.context.planning:
            Applied.observe(self.files, self.supply.document).save(self.files)
