"""What a node's files and services are at one moment, to compare with another moment or node."""

import difflib
import fnmatch
import os
import re
import stat
from collections import namedtuple
from contextlib import suppress

File = namedtuple("File", "mode owner content")

# Logs, run history, metrics, and what daemons write by themselves.
NOISE = """
/etc/.pwd.lock /etc/.updated /etc/docker/key.json /etc/machine-id /opt/containerd /rig /root/.cache
/run /tmp /usr/libexec/kubernetes /var/.updated /var/cache /var/lib/cloud /var/lib/containerd
/var/lib/dbus /var/lib/docker /var/lib/private /var/lib/systemd /var/log /var/tmp */__pycache__
/var/lib/kubelet/*_state /var/lib/kubelet/checkpoints /var/lib/kubelet/*plugins*
/var/lib/kubelet/pki /var/lib/kubelet/pod* /var/lib/nodeprep/history* /var/lib/nodeprep/metrics
*.prom
"""
RECORDS = "/var/lib/nodeprep"


class Snapshot:
    """`files` holds what differs from the image: path -> File, or None for a removed one.

    `services` maps each running service to its invocation id, which a restart changes.
    """

    def __init__(self, machine, ignore=()):
        self.files, self.services, self._stamps = {}, {}, {}
        self._ignored = re.compile("|".join(map(fnmatch.translate, [*NOISE.split(), *ignore])))
        self._walk(machine, "")
        units = f"/proc/{machine.pid}/root/run/systemd/units"
        for entry in os.listdir(units) if machine.pid else ():
            match = re.fullmatch(r"invocation:((?!rig-|run-|systemd-|dbus).*\.service)", entry)
            if match:
                with suppress(FileNotFoundError):  # it has just ended
                    self.services[match.group(1)] = os.readlink(f"{units}/{entry}")

    def _walk(self, machine, folder):
        now, before = _names(f"{machine.disk}{folder}"), _names(f"{machine.image}{folder}")
        for name in sorted((before - now) | (now & _names(f"{machine.upper}{folder}"))):
            path = f"{folder}/{name}"
            if self._ignored.match(path):
                continue
            file = _read(f"{machine.disk}{path}")
            if file != _read(f"{machine.image}{path}"):
                self.files[path] = file
            if file and stat.S_ISDIR(file.mode):
                self._walk(machine, path)
            elif file:
                status = os.lstat(f"{machine.upper}{path}")
                self._stamps[path] = (status.st_ino, status.st_mtime_ns)

    def written(self, later):
        """The paths that were made, removed, changed, or rewritten with the same content."""
        changed = _unequal(self.files, later.files) + _unequal(self._stamps, later._stamps)
        return sorted(set(changed))

    def restarted(self, later):
        """The services that were started, stopped or restarted."""
        return _unequal(self.services, later.services)

    def changes(self, later):
        return self.written(later) + self.restarted(later)

    def differences(self, other):
        """How two nodes of one image differ in files and running services, records aside."""
        found = [
            f"{path}: {_contrast(self.files.get(path), other.files.get(path))}"
            for path in _unequal(self.files, other.files)
            if not path.startswith(RECORDS)
        ]
        only_one = sorted(set(self.services) ^ set(other.services))
        return found + [f"{unit} runs on one node only" for unit in only_one]


def _unequal(one, other):
    return [key for key in sorted({*one, *other}) if one.get(key, 0) != other.get(key, 0)]


def _names(folder):
    return set(os.listdir(folder)) if os.path.isdir(folder) else set()


def _read(path):
    try:
        status = os.lstat(path)
        content = os.fsencode(os.readlink(path)) if stat.S_ISLNK(status.st_mode) else b""
        if stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                content = file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return File(status.st_mode, (status.st_uid, status.st_gid), content)


def _contrast(one, other):
    def lines(file):
        if file is None:
            return ["(absent, or as in the image)"]
        text = file.content.decode(errors="replace")
        return [f"{stat.filemode(file.mode)} {file.owner}", *text.splitlines()]

    return "\n".join(list(difflib.unified_diff(lines(one), lines(other), lineterm="", n=1))[2:40])
