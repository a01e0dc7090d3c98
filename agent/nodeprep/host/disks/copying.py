"""Copies a directory onto a new filesystem, so that the copy appears whole or not at all.

The source is only ever read. The one thing ever deleted is a directory named as a partial copy.
"""

from __future__ import annotations

import os
import stat

from nodeprep.host.disks import tools
from nodeprep.host.disks.devices import read_mounts
from nodeprep.host.locks import RUN_DIRECTORY
from nodeprep.host.machine import Host

STAGING_DIRECTORY = f"{RUN_DIRECTORY}/staging"
_PARTIAL = ".nodeprep-partial"
_COMPLETE = ".nodeprep-complete"
_COPY_SECONDS = 24 * 3600.0


def has_content(directory: str) -> bool:
    try:
        return bool(set(os.listdir(directory)) - {"lost+found"})
    except FileNotFoundError:
        return False


def copy_to_directory(host: Host, source: str, destination: str) -> None:
    parent, name = os.path.split(destination)
    _copy(host, source, f"{parent}/{_PARTIAL}-{name}", destination)


def stage(host: Host, device: str, kind: str, uuid: str) -> str:
    """Mounts a filesystem out of everyone's way, and says where."""
    directory = f"{STAGING_DIRECTORY}/{uuid}"
    if not os.path.ismount(directory):
        host.files.make_directory(directory, 0o700)
        tools.run(host, "mount", "-t", kind, device, directory)
    return directory


def unstage_all(host: Host) -> None:
    mounted = {mount.path for mount in read_mounts()}
    for name in host.files.names(STAGING_DIRECTORY):
        if f"{STAGING_DIRECTORY}/{name}" in mounted:
            tools.run(host, "umount", f"{STAGING_DIRECTORY}/{name}")
        host.files.remove(f"{STAGING_DIRECTORY}/{name}")


def fill_filesystem(host: Host, source: str, root: str) -> bool:
    """Copies into the root of an empty filesystem. False, and no change, if it holds anything.

    A root can't be renamed into place. So a whole copy is first marked as such by its name, and
    its entries then move up, which any later run can finish.
    """
    complete = f"{root}/{_COMPLETE}"
    if not os.path.isdir(complete):
        if set(os.listdir(root)) - {"lost+found", _PARTIAL}:
            return False
        _copy(host, source, f"{root}/{_PARTIAL}", complete)
    with host.mutations(f"put the copy of {source} in place"):
        for name in os.listdir(complete):
            os.rename(f"{complete}/{name}", f"{root}/{name}")
        _copy_attributes(source, root)
        os.rmdir(complete)
        _sync_filesystem(root)
    return True


def _copy(host: Host, source: str, partial: str, destination: str) -> None:
    if os.path.lexists(partial):
        tools.run(host, "rm", "-rf", "--one-file-system", partial)
    if os.path.isdir(source) and os.listdir(source):
        # --archive alone says nothing when an extended attribute is lost.
        options = ["--archive", "--preserve=xattr", "--one-file-system", "--no-target-directory"]
        argv = ["cp", *options, source, partial]
        host.processes.run(argv, seconds=_COPY_SECONDS, interruptible=True)
        _sync_filesystem(partial)
    else:
        with host.mutations(f"make directory {partial}"):
            os.mkdir(partial, 0o700)
            _copy_attributes(source, partial)
    host.files.rename(partial, destination)


def _copy_attributes(source: str, directory: str) -> None:
    try:
        status = os.stat(source)
    except FileNotFoundError:
        os.chmod(directory, 0o755)
        return
    os.chown(directory, status.st_uid, status.st_gid)
    for name in os.listxattr(source):
        os.setxattr(directory, name, os.getxattr(source, name))
    os.chmod(directory, stat.S_IMODE(status.st_mode))


def _sync_filesystem(directory: str) -> None:
    """`sync -f` is newer than Amazon Linux 2, and plain `sync` waits for every disk."""
    import ctypes

    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), directory)
    finally:
        os.close(descriptor)


def used_bytes(directory: str) -> int:
    """Of the whole filesystem that the directory is on."""
    usage = os.statvfs(directory)
    return (usage.f_blocks - usage.f_bfree) * usage.f_frsize


def free_bytes(directory: str) -> int:
    usage = os.statvfs(directory)
    return usage.f_bfree * usage.f_frsize


def size_of(host: Host, directories: list[str]) -> int:
    # Files come and go in a live directory, which du reports as a failure.
    argv = ["du", "-sxcB1", *directories]
    words = host.processes.query(argv, check=False, seconds=tools.TOOL_SECONDS).stdout.split()
    return int(words[-2]) if words else 0
