"""Holds kubelet's start or restart back while a later cloud-init script may add to the request.

The closed gate does the holding. This record says until when, and a small transient unit runs
`nodeprep apply` if cloud-init ends, or the time runs out, before a later call has released it.
"""

from __future__ import annotations

import json
import time
from typing import Any

from nodeprep.engine.context import Context
from nodeprep.handoff import gate, origin
from nodeprep.host.files import Files
from nodeprep.host.locks import RUN_DIRECTORY

PATH = f"{RUN_DIRECTORY}/hold.json"
# Some scripts wait for kubelet, and would otherwise wait for ever.
SECONDS = 300
_CLOUD_INIT_RESULT = "/run/cloud-init/result.json"


def is_held(files: Files) -> bool:
    return files.exists(PATH)


def read(files: Files) -> dict[str, Any] | None:
    """`script` is what kubelet waits for, `process` is cloud-init's, `until` is monotonic time."""
    content = files.read(PATH)
    return None if content is None else dict(json.loads(content))


def awaited_script(context: Context, caller: origin.Origin) -> str:
    """The script that kubelet has to wait for; empty when it needn't."""
    files = context.host.files
    held = read(files)
    if context.slot or (held and time.monotonic() >= held["until"]):
        return ""
    if caller.cloud_init:
        return origin.later_script(context.host, caller)
    if held is None:
        return ""
    if held["process"]:
        return held["script"] if files.exists(f"/proc/{held['process']}") else ""
    return "" if files.exists(_CLOUD_INIT_RESULT) else held["script"]


def begin(context: Context, caller: origin.Origin, script: str) -> None:
    if context.planning:
        return
    if not gate.has_joined(context):
        gate.close(context, f"kubelet waits for cloud-init's script {script}")
    if is_held(context.host.files):
        return
    # A boothook's cloud-init process ends long before the one that runs the scripts.
    process = caller.cloud_init if caller.script else 0
    running = f"-d /proc/{process}" if process else f"! -e {_CLOUD_INIT_RESULT}"
    record = {"script": script, "process": process, "until": time.monotonic() + SECONDS}
    context.host.files.write(PATH, json.dumps(record), 0o600)
    _apply_after(context, f"test -e {PATH} -a {running}", f"test -e {PATH}")


def end(context: Context) -> None:
    if not context.planning:
        context.host.files.remove(PATH)


def limit_wait_for_late_slot(context: Context) -> None:
    """The late slot opens the gate, but follows cloud-init, whose scripts may wait for kubelet."""
    waiting = f"test -e {gate.PATH} -a ! -e {_CLOUD_INIT_RESULT} -a -d /run/cloud-init"
    _apply_after(context, waiting, waiting)


def _apply_after(context: Context, waiting: str, still_needed: str) -> None:
    """Needs none of nodeprep's units, since `nodeprep bootstrap` works without `install`."""
    script = (
        f"timeout {SECONDS} sh -c 'while {waiting}; do sleep 0.2; done'; "
        f"! {still_needed} || exec {_own_command(context.host.files)} apply"
    )
    # afterJoin commands may leave daemons behind.
    options = ["--description=nodeprep: release kubelet", "--property=KillMode=process"]
    # The default ones would keep the early slot waiting for sysinit.target.
    options.append("--property=DefaultDependencies=no")
    context.host.processes.run(["systemd-run", *options, "/bin/sh", "-c", script])


def _own_command(files: Files) -> str:
    import shlex
    import sys

    from nodeprep.host.program import EXECUTABLE, SOURCE_ROOT

    if files.exists(EXECUTABLE):
        return EXECUTABLE
    words = ["env", f"PYTHONPATH={SOURCE_ROOT}", sys.executable, "-m", "nodeprep"]
    return " ".join(map(shlex.quote, words))
