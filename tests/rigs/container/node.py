"""A throw-away EKS node, as tests use it."""

import json
import secrets
import subprocess
from collections import namedtuple
from contextlib import contextmanager

from rigs import cache
from rigs.container import cluster, images
from rigs.container.aws import Aws
from rigs.container.machine import LIMIT_SECONDS, Machine, Scratch, wait_for
from rigs.container.snapshot import Snapshot
from rigs.container.starts import Start, taint_text
from rigs.imds import NODE_NAME, Imds

Registered = namedtuple("Registered", "labels taints pods object")
SEED = "var/lib/cloud/seed/nocloud"
WRITE = 'mkdir -p "$(dirname "$1")" && cat >"$1" && { [ -z "$2" ] || chmod "$2" "$1"; }'


class Image:
    """A node's disk, kept to boot other nodes from. It lasts until `destroy` or exit."""

    def __init__(self, machine, name):
        self.name = name
        self._scratch = Scratch()
        subprocess.run(["cp", "-a", machine.upper, self._scratch.path / "layer"], check=True)
        self.layers = [*machine.layers, self._scratch.path / "layer"]

    def destroy(self):
        self._scratch.remove()


class Node:
    """A container of `image`: a name from `images.NAMES`, or what `keep_image` gave.

    user_data        text or bytes, for the metadata service and cloud-init
    cloud_init       whether cloud-init runs at boot; by default, if there is user-data
    real_kubelet     Kubernetes' own kubelet and an API server, in place of the stand-in
    kubelet_version  what `kubelet --version` says, such as "1.23.17"
    nodeprep         whether this checkout is installed as /usr/bin/nodeprep
    files            {path: text}, written before the first boot
    prepare          a shell command run before the first boot, as in an image build
    binds, binds_ro  "host-path" or "host-path:path-inside"
    cloud_final_last order cloud-final after multi-user.target, as Debian and Ubuntu do
    start, wait      whether to boot now, and to wait for the end of that boot
    """

    def __init__(
        self,
        image="plain",
        *,
        user_data=None,
        cloud_init=None,
        real_kubelet=False,
        kubelet_version=None,
        nodeprep=True,
        files=None,
        prepare=None,
        binds=(),
        binds_ro=(),
        cloud_final_last=False,
        start=True,
        wait=True,
    ):
        kept = isinstance(image, Image)
        self.image = image.name if kept else image
        layers = image.layers if kept else images.layers(image)
        arguments = [f"--bind={bind}" for bind in binds]
        arguments += [f"--bind-ro={bind}" for bind in binds_ro]
        self.cluster = cluster.control_plane() if real_kubelet else None
        if self.cluster:
            self.cluster.delete_nodes()
            arguments.append(f"--bind-ro={cluster.binaries()}:/opt/kubernetes")
            arguments.append(f"--bind-ro={self.cluster.folder}:/run/rig-cluster")
        if nodeprep:
            images.compile_checkout()
            arguments.append(f"--bind-ro={cache.REPOSITORY}:{images.CHECKOUT}")
            layers = layers if images.launcher() in layers else [*layers, images.launcher()]
        self.imds, self.aws = Imds(), Aws()
        self.imds.extra["/aws"] = self.aws.answer
        self.machine = Machine(layers, arguments)
        self.share = self.machine.share
        try:
            (self.share / "starts").mkdir()
            self.imds.start(str(self.share / "imds.sock"))
            self.set_user_data(user_data, cloud_init=cloud_init)
            if kubelet_version:
                self.write("/usr/lib/rig/kubelet-version", kubelet_version)
            if cloud_final_last:
                for unit in ("cloud-final", "nodeadm-run"):
                    # Without the second, the stock units alone would form a cycle.
                    drop_in = f"/usr/lib/systemd/system/{unit}.service.d/rig-order.conf"
                    self.write(drop_in, "[Unit]\nAfter=multi-user.target\n")
            for path, text in (files or {}).items():
                self.write(path, text)
            if prepare:
                self.run(prepare)
            if start:
                self.boot(wait=wait)
        except BaseException:
            self.destroy()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.destroy()

    # Commands and files. On a node that is off, these work as in an image build.

    def run(self, command, *, check=True, input="", env=None, timeout=LIMIT_SECONDS):
        """Runs a bash command or an argument list, and gives its CompletedProcess."""
        argv = ["bash", "-c", command] if isinstance(command, str) else command
        text = {"encoding": "utf-8", "errors": "replace"} if isinstance(input, str) else {}
        line = self.machine.command(argv, env)
        done = subprocess.run(line, input=input, capture_output=True, timeout=timeout, **text)
        if check and done.returncode:
            raise AssertionError(f"exit {done.returncode}: {command}\n{done.stdout}{done.stderr}")
        return done

    def out(self, command, **options):
        return self.run(command, **options).stdout.strip()

    def spawn(self, command, env=None):
        """Starts a bash command. The Popen's stdout holds both of its streams."""
        return subprocess.Popen(
            self.machine.command(["bash", "-c", command], env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def _file_command(self, argv, data=b""):
        # Inside the node's root, so that an absolute link can't lead to the host's files.
        off = ["chroot", str(self.machine.disk), *argv]
        line = self.machine.command(argv) if self.machine.pid else off
        return subprocess.run(line, input=data, capture_output=True)

    def write(self, path, content, mode=None):
        """Makes parent folders too. A script with a #! line is executable unless `mode` is set."""
        data = content.encode() if isinstance(content, str) else content
        mode = 0o755 if mode is None and data.startswith(b"#!") else mode
        octal = "" if mode is None else f"{mode:o}"
        done = self._file_command(["/bin/sh", "-c", WRITE, "-", path, octal], data)
        assert done.returncode == 0, done.stderr

    def read_bytes(self, path):
        done = self._file_command(["/bin/cat", path])
        if done.returncode:
            raise FileNotFoundError(done.stderr.decode())
        return done.stdout

    def read(self, path):
        return self.read_bytes(path).decode()

    def exists(self, path):
        return self._file_command(["/usr/bin/stat", path]).returncode == 0

    def active(self, unit):
        return self.out(["systemctl", "is-active", unit], check=False) == "active"

    def journal(self, *arguments):
        self.run(["journalctl", "--sync"])
        return self.out(["journalctl", "--no-pager", "--quiet", *arguments], check=False)

    def console(self):
        """What has been written to /dev/console, over all boots."""
        return self.machine.console.read_text(errors="replace")

    def snapshot(self, ignore=()):
        """`ignore` holds glob patterns. /run, /tmp and other mounts are not looked at."""
        return Snapshot(self.machine, ignore)

    # Life cycle

    def boot(self, *, wait=True):
        self.machine.start()
        if wait:
            self.wait_booted()

    def wait_booted(self):
        """Waits until systemd has no job left, so cloud-init and nodeadm have ended too."""

        def settled():
            state = self.out(["systemctl", "is-system-running", "--wait"], check=False)
            jobs = ["systemctl", "list-jobs", "--no-legend"]
            return state in ("running", "degraded", "maintenance") and not self.out(jobs)

        try:
            wait_for(settled, "the boot to end")
        except (TimeoutError, subprocess.TimeoutExpired) as error:
            raise AssertionError(f"the boot did not end:\n{self.report()}") from error

    def shutdown(self):
        self.machine.stop(clean=True)

    def power_off(self):
        """Kills every process at once. Unlike a real power cut, it loses no written data."""
        self.machine.stop(clean=False)

    def reboot(self, *, wait=True):
        self.shutdown()
        self.boot(wait=wait)

    def set_user_data(self, user_data, *, cloud_init=None):
        """The metadata service has it at once, and cloud-init on the next boot."""
        self.imds.user_data = user_data.encode() if isinstance(user_data, str) else user_data
        seed = self.machine.disk / SEED
        seed.mkdir(parents=True, exist_ok=True)
        (seed / "user-data").write_bytes(self.imds.user_data or b"")
        (seed / "meta-data").write_text(f"instance-id: {self.imds.values['instance-id']}\n")
        self._cloud_init = user_data is not None if cloud_init is None else cloud_init
        disabled = self.machine.disk / "etc/cloud/cloud-init.disabled"
        if not self._cloud_init:
            disabled.touch()
        elif disabled.exists():
            disabled.unlink()

    def new_instance(self, user_data=None, *, wait=True):
        """Boots this disk as another instance, with the same user-data unless some is given."""
        self.shutdown()
        self.imds.values["instance-id"] = "i-0" + secrets.token_hex(8)
        if user_data is None:
            self.set_user_data(self.imds.user_data, cloud_init=self._cloud_init)
        else:
            self.set_user_data(user_data)
        if self.cluster:
            self.cluster.delete_nodes()
        self.boot(wait=wait)

    def replay_user_data(self, *, check=True):
        """Has cloud-init run the user's scripts and runcmd again."""
        return self.run("cloud-init single --name scripts_user --frequency always", check=check)

    def cloud_init_errors(self):
        return json.loads(self.read("/run/cloud-init/result.json"))["v1"]["errors"]

    def keep_image(self):
        """Shuts the node down and gives its disk as an image."""
        self.shutdown()
        return Image(self.machine, self.image)

    def destroy(self):
        self.imds.stop()
        self.machine.destroy()

    def report(self):
        """What to read when a test has failed."""
        if not self.machine.pid:
            return self.console()[-3000:]
        return self.out(
            "systemctl list-jobs; systemctl --failed --no-legend;"
            " grep -v ^ci-info /var/log/cloud-init-output.log | tail -n 40;"
            " journalctl -b -o short-monotonic | grep -Ev ' (containerd|kubelet|dockerd)\\['"
            " | tail -n 40 | cut -c -300; journalctl -q -b -o cat -n 5 -t kubelet | cut -c -300",
            check=False,
        )

    # What the daemons and stand-ins saw

    def _lines(self, name):
        path = self.share / name
        return path.read_text().splitlines() if path.exists() else []

    def starts(self, service="kubelet"):
        """Every start of kubelet, containerd or docker, over all boots."""
        records = self._lines(f"starts/{service}")
        return [Start((self.share / "starts" / record).read_bytes()) for record in records]

    def kubelet(self):
        """What the running kubelet loaded. Waits for one to run."""
        wait_for(lambda: self.active("kubelet"), "kubelet to run")
        return self.starts()[-1]

    def calls(self, program):
        """The arguments of each run of bootstrap.sh, nodeadm or setup-local-disks, as text."""
        return self._lines(f"{program}.calls")

    def node_object(self):
        return self.cluster.node(NODE_NAME)

    def registered(self, pods=None):
        """Waits for the Node in the API server, and for its capacity to be `pods` if given."""

        def look():
            found = self.node_object()
            capacity = found and int(found["status"].get("capacity", {}).get("pods", 0))
            if not capacity or pods not in (None, capacity):
                return None
            taints = [taint_text(taint) for taint in found["spec"].get("taints", [])]
            own = [taint for taint in taints if not taint.startswith(("node.kub", "node.cloud"))]
            return Registered(found["metadata"]["labels"], own, capacity, found)

        return wait_for(look, f"the Node to register with {pods or 'some'} pods")

    # Stopping nodeprep midway

    @contextmanager
    def mutations(self, kill_at=0, moment="before"):
        """Gives a list that, after the block, describes each mutation that nodeprep began.

        With `kill_at`, whichever nodeprep process reaches that mutation (the first is 1) gets
        SIGKILL "before" or "after" it, and `self.killed` says afterwards whether one did.
        """
        seen = []
        (self.share / "mutations").write_text("")
        (self.share / "watch").write_text(f"{kill_at} {moment}")
        try:
            yield seen
        finally:
            self.killed = (self.share / "watch").read_text() == "0 killed"
            (self.share / "watch").unlink()
            seen.extend(self._lines("mutations"))
