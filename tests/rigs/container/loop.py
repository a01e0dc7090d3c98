"""A block device for a container. losetup fails inside one, so it is attached outside and bound."""

import hashlib
import os
import subprocess
import tempfile
from contextlib import contextmanager

MEBIBYTE = 1024 * 1024


def unavailable():
    return None if os.access("/dev/loop-control", os.W_OK) else "this needs loop devices"


class Loop:
    """`path` is for a Node's `binds`."""

    def __init__(self, path, file):
        self.path = path
        self._file = file

    def resize(self, mebibytes):
        self._file.truncate(mebibytes * MEBIBYTE)
        subprocess.run(["losetup", "--set-capacity", self.path], check=True)

    def checksum(self):
        with open(self.path, "rb") as device:
            return hashlib.file_digest(device, "sha1").hexdigest()


@contextmanager
def blank(mebibytes=400):
    with tempfile.NamedTemporaryFile(prefix="nodeprep-rig-") as file:
        file.truncate(mebibytes * MEBIBYTE)
        path = subprocess.check_output(["losetup", "-f", "--show", file.name], text=True).strip()
        # An open device is detached only once its last user has gone, however this process ends.
        with open(path, "rb"):
            subprocess.run(["losetup", "--detach", path], check=True)
            yield Loop(path, file)
