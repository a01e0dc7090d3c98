"""One systemd-nspawn container on an overlay, with no network but its own loopback."""

import functools
import os
import secrets
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from rigs import cache

FILES = Path(__file__).with_name("files")
LIMIT_SECONDS = 180
IMDS_ADDRESS = "127.0.0.1:1338"
METADATA_VARIABLES = {
    "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{IMDS_ADDRESS}",
    "IMDS_ENDPOINT": IMDS_ADDRESS,
}
ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
    **METADATA_VARIABLES,
}
NSPAWN = (
    "systemd-nspawn --quiet --register=no --keep-unit --private-network --resolv-conf=off"
    " --timezone=off --link-journal=no"
)
# Joins the cgroups named before "--", and keeps nspawn's own files off the host.
ISOLATE = """
while [ "$1" != -- ]; do mkdir -p "$1"; echo $$ >"$1/cgroup.procs"; shift; done
shift
mkdir -p /run/systemd/nspawn
mount -t tmpfs rig /run/systemd/nspawn
exec "$@"
"""


def wait_for(condition, what="the condition", timeout=LIMIT_SECONDS):
    """Polls until `condition()` gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while True:
        value = condition()
        if value:
            return value
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.3, 0.3)


def _hierarchies():
    top = Path("/sys/fs/cgroup")
    folders = (top, top / "systemd", top / "unified")
    return [folder for folder in folders if (folder / "cgroup.procs").exists()]


@functools.lru_cache(maxsize=None)
def unavailable():
    """Why this machine can't run containers, or None if it can."""
    if os.geteuid() != 0:
        return "containers need root"
    for program in ("systemd-nspawn", "mmdebstrap", "nsenter", "unshare", "gcc", "openssl"):
        if not shutil.which(program):
            return f"containers need {program}"
    if not any(os.access(folder, os.W_OK) for folder in _hierarchies()):
        return "containers need a writable /sys/fs/cgroup"
    probe = (
        "mount -t tmpfs tmpfs /tmp && cd /tmp && mkdir l u w m"
        " && mount -t overlay overlay -o lowerdir=l,upperdir=u,workdir=w m"
    )
    if subprocess.run(["unshare", "-mnpf", "sh", "-c", probe], capture_output=True).returncode:
        return "containers need namespaces and overlay mounts"
    return None


class Scratch:
    """A folder in memory and a cgroup. They go on `remove`, or however this process ends."""

    def __init__(self):
        self.name = f"nodeprep-rig-{secrets.token_hex(5)}"
        self.path = cache.CACHE / "running" / self.name
        self.cgroups = [str(folder / self.name) for folder in _hierarchies()]
        self.path.mkdir(parents=True)
        self._janitor = subprocess.Popen(
            ["sh", str(FILES / "janitor.sh"), str(self.path), *self.cgroups],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "rig", self.path], check=True)

    def remove(self):
        self._janitor.stdin.close()
        self._janitor.wait()


class Machine:
    """`layers` are folders, lowest first. `share` appears inside as /rig and outlives reboots."""

    def __init__(self, layers, arguments=()):
        self.layers = list(layers)
        self.arguments = list(arguments)
        self.scratch = Scratch()
        self.pid = None
        self._supervisor = None
        names = ("disk", "image", "upper", "work", "share", "empty")
        folders = [self.scratch.path / name for name in names]
        for folder in folders:
            folder.mkdir()
        self.disk, self.image, self.upper, work, self.share, empty = folders
        lower = "lowerdir=" + ":".join(str(layer) for layer in reversed(self.layers))
        mount = ["mount", "-t", "overlay", "rig", "-o"]
        writable = f"{lower},upperdir={self.upper},workdir={work}"
        subprocess.run([*mount, writable, self.disk], check=True)
        subprocess.run([*mount, f"{lower}:{empty}", self.image], check=True)
        self.console = self.scratch.path / "console"

    def _nspawn(self, *arguments):
        join = ["unshare", "--mount", "sh", "-ec", ISOLATE, "-", *self.scratch.cgroups, "--"]
        place = ["-D", str(self.disk), "-M", self.scratch.name, "--hostname=node"]
        share = f"--bind={self.share}:/rig"
        return [*join, *NSPAWN.split(), *place, share, *self.arguments, *arguments]

    def command(self, argv, env=None, arguments=()):
        """The host's command line that runs `argv` inside, booted or not."""
        variables = [f"{key}={value}" for key, value in {**ENVIRONMENT, **(env or {})}.items()]
        inside = ["/usr/bin/env", "-i", *variables, *map(str, argv)]
        if self.pid:
            return ["nsenter", "-t", str(self.pid), "-a", *inside]
        return self._nspawn("--console=pipe", "--as-pid2", *arguments, *inside)

    def start(self):
        """Returns once systemd takes commands."""
        assert not self.pid, "the container is running already"
        with open(self.console, "ab") as console:
            self._supervisor = subprocess.Popen(
                self._nspawn("--boot", "--console=read-only"),
                env={"PATH": os.environ["PATH"], "SYSTEMD_NSPAWN_LOCK": "0"},
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )
        self.pid = wait_for(self._find_systemd, "systemd to start")

    def _find_systemd(self):
        if self._supervisor.poll() is not None:
            raise RuntimeError(f"systemd-nspawn ended:\n{self.console.read_text()}")
        parent = self._supervisor.pid
        with suppress(OSError):
            for pid in Path(f"/proc/{parent}/task/{parent}/children").read_text().split():
                named = Path(f"/proc/{pid}/comm").read_text() == "systemd\n"
                if named and os.path.exists(f"/proc/{pid}/root/run/systemd/private"):
                    return int(pid)
        return None

    def stop(self, *, clean):
        if not self.pid:
            return
        if self._supervisor.poll() is None:
            with suppress(ProcessLookupError):
                # SIGRTMIN+4 asks systemd to power off.
                os.kill(self.pid, signal.SIGRTMIN + 4 if clean else signal.SIGKILL)
        self._supervisor.wait(LIMIT_SECONDS)
        self.pid = None
        prune = ["find", *self.scratch.cgroups, "-depth", "-type", "d", "-delete"]
        subprocess.run(prune, stderr=subprocess.DEVNULL)

    def destroy(self):
        try:
            self.stop(clean=False)
        finally:
            self.scratch.remove()
