"""Runs the programs that write to disks. Nothing here decides whether that is safe."""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from typing import Callable, Sequence

from nodeprep.config.errors import StepError
from nodeprep.host.disks.devices import MEBIBYTE, Device, read_inventory
from nodeprep.host.disks.groups import UNFINISHED_VOLUME
from nodeprep.host.machine import Host

TOOL_SECONDS = 900.0
# Where an array's data starts on each member. Fixed, so that it can be cleared beforehand.
_DATA_OFFSET_MEBIBYTES = 4


def run(host: Host, *argv: str) -> None:
    host.processes.run(argv, seconds=TOOL_SECONDS, environ={"LVM_SUPPRESS_FD_WARNINGS": "1"})


def in_parallel(
    jobs: Sequence[Callable[[], object]],
    tick: Callable[[], object] = lambda: None,
    tick_seconds: float = 5.0,
) -> None:
    """Lets every job end before it raises the first one's error."""
    errors: list[BaseException] = []

    def work(job: Callable[[], object]) -> None:
        try:
            job()
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=work, args=[job], daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(tick_seconds)
        while thread.is_alive():
            tick()
            thread.join(tick_seconds)
    if errors:
        raise errors[0]


def deactivate(host: Host, device: Device) -> None:
    if device.is_array:
        run(host, "mdadm", "--stop", device.path)
    else:
        run(host, "dmsetup", "remove", "--retry", device.mapper_name)


def erase(host: Host, device: Device) -> None:
    run(host, "wipefs", "--all", device.path)


def create_array(host: Host, name: str, level: str, uuid: str, disks: Sequence[Device]) -> None:
    for disk in disks:
        _clear_start_of_data(host, disk)
    # A mirror of never-written blocks needs no resync. --force only permits a single disk.
    options = ["--assume-clean", "--bitmap=none"] if level == "raid10" else []
    options += ["--force"] if len(disks) == 1 else []
    options += [f"--level={level}", f"--name={name}", f"--uuid={uuid}", "--metadata=1.2"]
    options += [f"--data-offset={_DATA_OFFSET_MEBIBYTES}M", f"--raid-devices={len(disks)}"]
    run(host, "mdadm", "--create", f"/dev/md/{name}", "--run", *options, *_paths(disks))


def _clear_start_of_data(host: Host, disk: Device) -> None:
    """Otherwise an earlier array's filesystem would show in the new one, as if it were data."""
    zeros, offset = bytes(MEBIBYTE), _DATA_OFFSET_MEBIBYTES * MEBIBYTE
    with open(disk.path, "rb", buffering=0) as file:
        if os.pread(file.fileno(), len(zeros), offset) == zeros:
            return
    with host.mutations(f"clear part of {disk.path}"):
        descriptor = os.open(disk.path, os.O_WRONLY | os.O_EXCL)
        try:
            os.pwrite(descriptor, zeros, offset)
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def array_path(member: Device) -> str:
    """The kernel's own node for it, which needs no udev."""
    holders = os.listdir(f"/sys/class/block/{member.name}/holders")
    return f"/dev/{holders[0]}" if holders else ""


def assemble_array(host: Host, name: str, uuid: str, disks: Sequence[Device]) -> None:
    # udev may be assembling it at this moment, or have left it waiting for a member.
    if host.processes.which("udevadm"):
        host.processes.query(["udevadm", "settle", "--timeout=60"], check=False)
    paths = set(map(array_path, disks))
    arrays = [device for device in read_inventory().devices.values() if device.path in paths]
    if any(array.size for array in arrays):
        return
    for array in arrays:
        deactivate(host, array)
    run(host, "mdadm", "--assemble", f"/dev/md/{name}", "--run", f"--uuid={uuid}", *_paths(disks))


def create_physical_volume(host: Host, disk: Device, uuid: str) -> None:
    run(host, "lvm", "pvcreate", "--norestorefile", "--uuid", uuid, disk.path)


def add_to_group(host: Host, name: str, disks: Sequence[Device], *, create: bool) -> None:
    run(host, "lvm", "vgcreate" if create else "vgextend", name, *_paths(disks))


def activate_group(host: Host, name: str) -> None:
    run(host, "lvm", "vgchange", "--activate", "y", name)


def create_logical_volume(host: Host, group: str, name: str, extents: int, stripes: int) -> None:
    size = ["--extents", str(extents), "--stripes", str(stripes)]
    options = ["--yes", "--wipesignatures", "y", *size, "--name", UNFINISHED_VOLUME]
    run(host, "lvm", "lvcreate", *options, group)
    run(host, "lvm", "lvrename", group, UNFINISHED_VOLUME, name)


def remove_unfinished_volume(host: Host, group: str) -> None:
    run(host, "lvm", "lvremove", "--yes", f"{group}/{UNFINISHED_VOLUME}")


def extend_logical_volume(host: Host, group: str, name: str, extents: int) -> None:
    run(host, "lvm", "lvextend", "--extents", str(extents), f"{group}/{name}")


def make_filesystem(host: Host, path: str, kind: str, uuid: str, *, overwrite: bool) -> None:
    """Skips the discard: EC2 delivers disks trimmed, and trimming terabytes takes minutes."""
    # A killed `mdadm --create` leaves this behind, and udev then never calls the array ready.
    host.files.remove(f"/run/mdadm/creating-{os.path.basename(path)}")
    if kind == "xfs":
        force = ["-f"] if overwrite else []
        # An array's chunk is larger than the largest stripe unit that the log can have.
        log = ["-l", "su=32k"] if path.startswith("/dev/md") else []
        run(host, "mkfs.xfs", "-q", "-K", *force, *log, "-m", f"uuid={uuid}", path)
    else:
        lazy = "nodiscard,lazy_itable_init=1,lazy_journal_init=1"
        run(host, "mkfs.ext4", "-q", "-F", "-m", "0", "-E", lazy, "-U", uuid, path)
    _announce(path)


def _announce(path: str) -> None:
    """Has udev look again. It misses a write that ends while it handles an earlier event."""
    number = os.stat(path).st_rdev
    uevent = f"/sys/dev/block/{os.major(number)}:{os.minor(number)}/uevent"
    with suppress(OSError), open(uevent, "w") as file:
        file.write("change")


def grow_filesystem(host: Host, device: str, kind: str, mount_path: str) -> None:
    argv = ["xfs_growfs", "-d", mount_path] if kind == "xfs" else ["resize2fs", device]
    run(host, *argv)


def is_held(device: Device) -> bool:
    """Whether the kernel has given it to someone alone, as for a mount in another namespace."""
    import errno

    try:
        os.close(os.open(device.path, os.O_RDONLY | os.O_EXCL))
    except OSError as error:
        if error.errno == errno.EBUSY:
            return True
        raise StepError(f"{device} can't be opened: {error.strerror}") from None
    return False


def _paths(disks: Sequence[Device]) -> list[str]:
    return [disk.path for disk in disks]
