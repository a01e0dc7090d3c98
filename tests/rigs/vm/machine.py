"""One guest: its disks, its power, and commands run in it as root.

    vm = Machine(folder, [instance_store(1), volume(1, "xvdb")])
    vm.boot()
    vm.run("nodeprep apply -c -", stdin=document)
    vm.reboot(shuffle=True)

The guest has no network device and sees only files in `folder`.
"""

import json
import socket
import subprocess
from pathlib import Path
from typing import NamedTuple

from rigs.vm.image import MEBIBYTE, image, nodeprep_archive

COMMAND_SECONDS = 900
LIFETIME_SECONDS = 7200
MEMORY_MEBIBYTES = 768
KERNEL_OPTIONS = (
    "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests nokaslr no_timer_check "
    "nosoftlockup rcupdate.rcu_cpu_stall_suppress=1 noreplace-smp audit=0 "
    "apparmor=0 lsm=capability init_on_alloc=0 possible_cpus=1 "
    # A busy host spoils the TSC's calibration, and the guest's clock then runs many times too fast.
    "tsc=unstable tsc_early_khz=2500000 udev.event_timeout=900 "
    "initcall_blacklist=tracer_init_tracefs,ftrace_check_for_weak_functions,trace_eval_init"
)


class Disk(NamedTuple):
    serial: str
    mebibytes: int
    mapping_name: str = ""

    @property
    def is_instance_store(self):
        return self.serial.startswith("AWS")

    @property
    def volume_id(self):
        return f"vol-{self.serial[3:]}"

    @property
    def path(self):
        """Its link in the guest, the same on every boot."""
        model = "EC2_NVMe_Instance_Storage" if self.is_instance_store else "Elastic_Block_Store"
        return f"/dev/disk/by-id/nvme-Amazon_{model}_{self.serial}"


def instance_store(number, mebibytes=400):
    return Disk(f"AWS{number:017X}", mebibytes)


def volume(number, mapping_name="", mebibytes=400):
    return Disk(f"vol{number:017x}", mebibytes, mapping_name)


ROOT = volume(0xFFFF, "xvda", 2048)


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


class Machine:
    def __init__(self, folder, disks=()):
        self.folder = Path(folder)
        self.disks = [ROOT, *disks]  # In PCI order. A change counts from the next boot.
        self._image = image()
        self._qemu = None
        self._has_nodeprep = False
        subprocess.run(
            ["qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw"]
            + ["-b", self._image / "root.img", self.file(ROOT)],
            check=True,
        )

    def file(self, disk):
        return self.folder / f"{disk.serial}.img"

    def boot(self):
        """Returns systemd's state once the boot is over: "running", "degraded", "maintenance"."""
        self.power_on()
        state = self.run(
            "until [ -S /run/systemd/private ]; do sleep 0.2; done\n"
            "systemctl is-system-running --wait || true"
        ).stdout.strip()
        if not self._has_nodeprep:
            self.run("tar -xm -C /; sync", stdin=nodeprep_archive())
            self._has_nodeprep = True
        return state

    def power_on(self):
        for disk in self.disks:
            if disk != ROOT:
                with open(self.file(disk), "ab") as stream:
                    stream.truncate(disk.mebibytes * MEBIBYTE)
        self._socket, theirs = socket.socketpair()
        with theirs, open(self.folder / "qemu.log", "wb") as log:
            self._qemu = subprocess.Popen(
                self._command(theirs.fileno()),
                cwd=self.folder,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._socket.settimeout(COMMAND_SECONDS)
        self._replies = self._socket.makefile("rb")

    def _command(self, control):
        names = ",".join(f"{d.serial}:{d.mapping_name}" for d in self.disks if d.mapping_name)
        options = f"disks={len(self.disks)} root_serial={ROOT.serial} names={names}"
        # The guest dies with the test process, and by SIGALRM if it outlives its limit.
        command = ["setpriv", "--pdeathsig", "KILL", "perl", "-e", "alarm shift; exec @ARGV"]
        command += [str(LIFETIME_SECONDS), "qemu-system-x86_64", "-accel", "tcg", "-nic", "none"]
        # A second CPU slot makes TCG keep the memory barriers that NVMe's doorbells rely on.
        command += ["-M", "pc", "-smp", "1,maxcpus=2", "-m", str(MEMORY_MEBIBYTES)]
        command += ["-nodefaults", "-display", "none", "-no-reboot", "-serial", "file:console.log"]
        command += ["-kernel", self._image / "vmlinux", "-initrd", self._image / "initrd"]
        command += ["-append", f"{KERNEL_OPTIONS} {options}", "-device", "virtio-serial-pci"]
        command += ["-chardev", f"socket,id=control,fd={control}"]
        command += ["-device", "virtserialport,chardev=control"]
        for disk in self.disks:
            # Without flushes the host's disk is never waited for. A killed QEMU loses nothing
            # that it wrote to a raw file; qcow2 keeps tables in memory, so it needs its flushes.
            kind = "qcow2,cache=writeback" if disk == ROOT else "raw,cache=unsafe"
            command += ["-drive", f"if=none,id={disk.serial},file={disk.serial}.img,format={kind}"]
            command += ["-device", f"nvme,drive={disk.serial},serial={disk.serial}"]
        return command

    def start(self, script, stdin=b""):
        """Sends a command without waiting for it, as before a power cut."""
        script, stdin = script.encode(), stdin.encode() if isinstance(stdin, str) else stdin
        self._socket.sendall(b"%d %d\n" % (len(script), len(stdin)) + script + stdin)

    def run(self, script, stdin=b"", *, check=True):
        """Runs bash with -euo pipefail. A failure shows the guest's kernel and systemd logs."""
        try:
            self.start(script, stdin)
            status, *sizes = map(int, self._replies.readline().split())
            stdout, stderr = (self._replies.read(size).decode(errors="replace") for size in sizes)
        except (OSError, ValueError) as error:
            self.cut_power()
            logs = [(self.folder / f"{name}.log").read_text() for name in ("qemu", "console")]
            raise AssertionError(f"no reply to {script!r}: {error!r}\n{''.join(logs)}") from None
        if check and status:
            raise AssertionError(f"{script}\nexited {status}:\n{stdout}{stderr}\n{self.logs()}")
        return Result(status, stdout, stderr)

    def write(self, path, content, mode="644"):
        self.run(f"install -D -m {mode} /dev/stdin '{path}'", stdin=content)

    def logs(self):
        if not self._qemu:
            return "the guest is off"
        script = (
            "dmesg | grep -v ' systemd' | tail -n 20\n"
            "journalctl -q -o short-monotonic | grep -v level=info | tail -n 50"
        )
        return self.run(script, check=False).stdout

    def power_off(self):
        """A clean shutdown."""
        self.start("systemctl poweroff")
        self._qemu.wait(COMMAND_SECONDS)
        self.cut_power()

    def cut_power(self):
        """The guest's page cache is lost; what reached a disk stays."""
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
            self._replies.close()
            self._socket.close()
            self._qemu = None

    def shuffle(self):
        """Gives every disk, the root too, another kernel name from the next boot."""
        self.disks = self.disks[1:] + self.disks[:1]

    def blank_instance_store(self):
        for disk in self.disks:
            if disk.is_instance_store:
                self.file(disk).write_bytes(b"")

    def reboot(self, *, shuffle=False):
        self.power_off()
        if shuffle:
            self.shuffle()
        return self.boot()

    def stop_start(self):
        self.power_off()
        self.blank_instance_store()
        return self.boot()
