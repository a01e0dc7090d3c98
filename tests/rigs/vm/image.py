"""The guest's kernel, initramfs and root disk, and the code that each guest is given."""

import io
import lzma
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from rigs import cache
from rigs.vm.packages import debian_root

GUEST_FILES = Path(__file__).parent / "guest"
BOOT_MODULES = ["crc32c_generic", "nvme", "ext4", "virtio_pci", "virtio_console"]
BUSYBOX_TOOLS = ["mount", "insmod", "sleep", "mkdir", "switch_root"]
SIGNATURE_MARK = b"~Module signature appended~\n"
SITE_PACKAGES = "usr/lib/python3/dist-packages"
MEBIBYTE = 1024 * 1024

# Nothing under test needs these, and under emulation each costs about a second of every boot.
MASKED = """
    getty.target systemd-logind.service e2scrub_reap.service apt-daily.timer fstrim.timer
    apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer systemd-tmpfiles-clean.timer
    dev-hugepages.mount dev-mqueue.mount sys-kernel-debug.mount sys-kernel-tracing.mount
    sys-kernel-config.mount sys-fs-fuse-connections.mount modprobe@.service systemd-pstore.service
    systemd-random-seed.service systemd-update-utmp.service systemd-update-utmp-runlevel.service
    systemd-sysusers.service systemd-journal-flush.service kmod-static-nodes.service
    systemd-tmpfiles-setup-dev.service systemd-binfmt.service systemd-user-sessions.service
    proc-sys-fs-binfmt_misc.automount systemd-remount-fs.service ldconfig.service
    lvm2-monitor.service mdmonitor.service blk-availability.service
"""
FILES = {
    "etc/hostname": "node\n",
    "etc/fstab": "",
    "etc/resolv.conf": "",
    "etc/machine-id": "0123456789abcdef0123456789abcdef\n",
    "etc/systemd/system.conf.d/rig.conf": (
        "[Manager]\nDefaultTimeoutStartSec=900\nDefaultTimeoutStopSec=900\n"
        "DefaultDeviceTimeoutSec=900\nDefaultEnvironment=AWS_EC2_METADATA_DISABLED=true\n"
    ),
    "etc/systemd/journald.conf.d/rig.conf": "[Journal]\nStorage=volatile\nReadKMsg=no\n",
    **{
        f"etc/systemd/system/systemd-{daemon}.service.d/rig.conf": (
            "[Service]\nWatchdogSec=0\nSystemCallFilter=\n"
        )
        for daemon in ("udevd", "journald")
    },
    # No default dependencies, so that a test can see emergency mode for what it is.
    "etc/systemd/system/rig-agent.service": (
        "[Unit]\nDefaultDependencies=no\nIgnoreOnIsolate=yes\n"
        "[Service]\nExecStart=/opt/rig-agent\n[Install]\nWantedBy=sysinit.target\n"
    ),
    "etc/systemd/system/kubelet.service": (
        "[Unit]\nAfter=containerd.service\n[Install]\nWantedBy=multi-user.target\n"
        "[Service]\nExecStart=/bin/sh -c 'cd /var/lib/kubelet; exec sleep infinity'\n"
    ),
    "var/lib/kubelet/kubeconfig": "apiVersion: v1\n",
    "etc/containerd/config.toml": 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n',
    # Only block devices need udev here, and there are hundreds of others.
    "etc/systemd/system/systemd-udev-trigger.service.d/rig.conf": (
        "[Service]\nExecStart=\nExecStart=udevadm trigger --action=add --subsystem-match=block\n"
    ),
}


def image():
    """A folder that holds `vmlinux`, `initrd` and `root.img`."""
    root = debian_root()
    sources = [Path(__file__), *sorted(GUEST_FILES.iterdir())]
    recipe = str(root) + "".join(source.read_text() for source in sources)
    return cache.cached("vm-image", recipe, lambda folder: _build(root, folder))


def _build(debian, folder):
    root = folder / "root"
    subprocess.run(["cp", "-al", debian, root], check=True)
    (release,) = (path.name for path in (root / "lib/modules").iterdir())
    _write_kernel(root / f"boot/vmlinuz-{release}", folder / "vmlinux")
    _write_initramfs(root, release, folder)
    _configure(root)
    disk = folder / "root.img"
    subprocess.run(
        ["mke2fs", "-q", "-t", "ext4", "-L", "root", "-d", root, "-E"]
        + [f"offset={MEBIBYTE},lazy_itable_init=0,lazy_journal_init=0", disk, "2047M"],
        check=True,
    )
    with open(disk, "r+b") as stream:
        stream.truncate(2048 * MEBIBYTE)
        stream.seek(446)
        first, count = (size * MEBIBYTE // 512 for size in (1, 2047))
        partition = (
            b"\0\0\0\0\x83\0\0\0" + first.to_bytes(4, "little") + count.to_bytes(4, "little")
        )
        stream.write(partition.ljust(64, b"\0") + b"\x55\xaa")
    shutil.rmtree(root)


def _write_kernel(compressed, target):
    """Unpacked here, because the guest would take many seconds over it."""
    data = compressed.read_bytes()
    target.write_bytes(lzma.LZMADecompressor().decompress(data[data.index(b"\xfd7zXZ\0") :]))


def _write_initramfs(root, release, folder):
    tree = folder / "initramfs"
    for name in ("bin", "modules", "dev", "proc", "sys", "run", "root"):
        (tree / name).mkdir(parents=True)
    shutil.copy(root / "bin/busybox", tree / "bin")
    for tool in BUSYBOX_TOOLS:
        (tree / "bin" / tool).symlink_to("busybox")
    shutil.copy(GUEST_FILES / "init", tree)
    (tree / "init").chmod(0o755)
    listing = subprocess.check_output(
        ["chroot", root, "modprobe", "-S", release, "-a", "--show-depends", *BOOT_MODULES],
        text=True,
    )
    paths = [line.split()[1] for line in listing.splitlines() if line.startswith("insmod")]
    for number, path in enumerate(dict.fromkeys(paths), 10):
        module = (root / path.lstrip("/")).read_bytes()
        (tree / f"modules/{number}-{Path(path).name}").write_bytes(_unsigned(module))
    subprocess.run("find . | cpio --quiet -o -H newc > ../initrd", shell=True, cwd=tree, check=True)
    shutil.rmtree(tree)


def _unsigned(module):
    """Checking signatures is slow under emulation, and this kernel loads modules without."""
    return module[: -len(SIGNATURE_MARK)] if module.endswith(SIGNATURE_MARK) else module


def _configure(root):
    for name, content in {**FILES, "opt/rig-agent": (GUEST_FILES / "agent").read_text()}.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() or path.is_symlink():
            path.unlink()  # It is a hard link into the shared Debian root.
        path.write_text(content)
    (root / "opt/rig-agent").chmod(0o755)
    systemctl = ["chroot", root, "systemctl", "--quiet", "--root=/"]
    subprocess.run([*systemctl, "enable", "rig-agent.service"], check=True)
    subprocess.run([*systemctl, "disable", "containerd.service"], check=True)
    subprocess.run([*systemctl, "mask", *MASKED.split()], check=True)
    for generator in (root / "lib/systemd/system-generators").iterdir():
        if generator.name != "systemd-fstab-generator":
            generator.unlink()


def nodeprep_archive():
    """A tar of this checkout's package and command, with bytecode from the guest's own Python."""
    root = debian_root()
    package = cache.REPOSITORY / "agent/nodeprep"
    archive = io.BytesIO()
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        copy = Path(scratch, "nodeprep")
        shutil.copytree(package, copy, ignore=shutil.ignore_patterns("__pycache__"))
        _compile(root, copy)
        with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
            tar.add(copy, f"{SITE_PACKAGES}/nodeprep")
            command = b"#!/usr/bin/python3\nfrom nodeprep.cli.main import run\nrun()\n"
            entry = tarfile.TarInfo("usr/bin/nodeprep")
            entry.size, entry.mode = len(command), 0o755
            tar.addfile(entry, io.BytesIO(command))
    return archive.getvalue()


def _compile(root, package):
    loader = root / "lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"
    subprocess.run(
        [loader, "--library-path", loader.parent, (root / "usr/bin/python3").resolve(), "-B"]
        + ["-m", "compileall", "-qq", "--invalidation-mode", "checked-hash"]
        + ["-d", f"/{SITE_PACKAGES}/nodeprep", package],
        env={"PYTHONHOME": str(root / "usr")},
        check=True,
    )
