"""SELinux labels: the one that a file has, and the one that the policy gives its path."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nodeprep.host.files import Files

ATTRIBUTE = "security.selinux"
_CONFIG = "/etc/selinux/config"
_LOADED_POLICY = "/sys/fs/selinux/enforce"
_FILE_BACKEND = 0  # SELABEL_CTX_FILE
_OPTION_PATH = 3  # SELABEL_OPT_PATH


class Policy:
    """The policy of a running system, or of a tree that will boot with SELinux on."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._contexts: str | None = None
        self._database: _Database | None = None

    @property
    def enabled(self) -> bool:
        if self._contexts is None:
            self._contexts = self._find_contexts()
        return bool(self._contexts)

    def label_for(self, path: str, kind: int) -> str | None:
        """`kind` is stat.S_IFREG or the like. The first call loads the policy, which is slow."""
        if not self.enabled:
            return None
        if self._database is None:
            inside = self._files.resolve(f"{self._contexts}/files/file_contexts")
            self._database = _Database(self._files.tree.root.rstrip("/") + inside)
        return self._database.look_up(path, kind)

    def accepts(self, found: str | None, proper: str) -> bool:
        """As restorecon judges: by type, and types that programs set themselves are left alone."""
        if found is None:
            return False
        customizable = self._files.read_text(f"{self._contexts}/customizable_types") or ""
        return _type(found) in (_type(proper), *customizable.split())

    def _find_contexts(self) -> str:
        live = self._files.tree.root == "/"
        if os.geteuid() != 0 or (live and not os.path.exists(_LOADED_POLICY)):
            return ""
        lines = (self._files.read_text(_CONFIG) or "").splitlines()
        settings = dict(line.strip().partition("=")[::2] for line in lines)
        if not live and settings.get("SELINUX", "disabled") == "disabled":
            return ""
        contexts = f"/etc/selinux/{settings.get('SELINUXTYPE', 'targeted')}/contexts"
        return contexts if self._files.exists(f"{contexts}/files/file_contexts") else ""


class _Database:
    """libselinux's own reading of file_contexts. systemd links it, so every image has it."""

    def __init__(self, path: str) -> None:
        import ctypes

        class Option(ctypes.Structure):
            _fields_ = [("type", ctypes.c_int), ("value", ctypes.c_char_p)]

        self._library: Any = ctypes.CDLL("libselinux.so.1", use_errno=True)
        self._library.selabel_open.restype = ctypes.c_void_p
        option = Option(_OPTION_PATH, os.fsencode(path))
        handle = self._library.selabel_open(_FILE_BACKEND, ctypes.byref(option), 1)
        if not handle:
            raise OSError(ctypes.get_errno(), "SELinux's file contexts can't be loaded", path)
        self._handle = ctypes.c_void_p(handle)

    def look_up(self, path: str, kind: int) -> str | None:
        import ctypes

        answer = ctypes.c_char_p()
        arguments = (self._handle, ctypes.byref(answer), os.fsencode(path), kind)
        if self._library.selabel_lookup_raw(*arguments) != 0 or answer.value is None:
            return None
        label = answer.value.decode()
        self._library.freecon(answer)
        return label


def _type(label: str) -> str:
    return "".join(label.split(":")[2:3])
