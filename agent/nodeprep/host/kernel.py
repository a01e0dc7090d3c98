"""The running kernel's settings and modules, read from /proc and /sys."""

from __future__ import annotations

import os
import stat

from nodeprep.config.errors import StepError
from nodeprep.host.machine import Host

# In a dotted name a slash stands for a dot, as in the VLAN interface of net.ipv4.conf.eth0/7.
SWAP_SEPARATORS = str.maketrans("./", "/.")


def read_setting(host: Host, name: str) -> str | None:
    """The value with single spaces between its words, or None if the kernel has no such setting."""
    path = _setting_path(name)
    status = host.files.stat(path)
    if status is None:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise StepError(f"{name} is a group of settings; name one of those in {path}")
    if not status.st_mode & stat.S_IRUSR:
        raise StepError(f"{name} is an action and keeps no value; use a command for it")
    # Without a limit Python asks for more than some settings allow in one read.
    return " ".join((host.files.read(path, 65536) or b"").decode(errors="replace").split())


def write_setting(host: Host, name: str, value: str) -> None:
    try:
        with host.mutations(f"set {name}"), host.files.tree.locate(_setting_path(name)) as place:
            descriptor = place.open(os.O_WRONLY | os.O_TRUNC)
            try:
                os.write(descriptor, f"{value}\n".encode())
            finally:
                os.close(descriptor)
    except OSError as error:
        raise StepError(f"the kernel refused {name} = {value}: {error.strerror}") from None


def module_name(name: str) -> str:
    """The kernel's own spelling."""
    return name.replace("-", "_")


def has_module(host: Host, name: str) -> bool:
    """Whether it is loaded or built in."""
    name = module_name(name)
    if host.files.exists(f"/sys/module/{name}"):
        return True
    # A built-in module shows in /sys only if it has parameters.
    built_in = host.files.read_text(f"/lib/modules/{os.uname().release}/modules.builtin") or ""
    return f"/{name}.ko\n" in module_name(built_in)


def load_module(host: Host, name: str) -> None:
    host.processes.run(["modprobe", "--", name])


def modules_of_alias(host: Host, alias: str) -> list[str]:
    return host.processes.query(["modprobe", "--resolve-alias", "--", alias]).stdout.split()


def flush_filesystem(directory: str) -> None:
    """Writes out one filesystem. `os.sync` would wait for every pod's volumes too."""
    import ctypes

    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC)
    try:
        ctypes.CDLL(None).syncfs(descriptor)
    finally:
        os.close(descriptor)


def _setting_path(name: str) -> str:
    return "/proc/sys/" + name.translate(SWAP_SEPARATORS)
