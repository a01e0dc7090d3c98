"""Which instance and which boot this is, without a request where a file can tell."""

from __future__ import annotations

from nodeprep.host.files import Files

# Nitro's firmware gives the instance id before anything else has run.
_ASSET_TAG = "/sys/devices/virtual/dmi/id/board_asset_tag"
_CLOUD_INIT_THIS_BOOT = "/run/cloud-init/.instance-id"
_CLOUD_INIT_LAST_BOOT = "/var/lib/cloud/data/instance-id"


def boot_id(files: Files) -> str:
    return _line(files, "/proc/sys/kernel/random/boot_id")


def current_instance_id(files: Files) -> str:
    """An id that can't be left over from the instance that the image was taken from."""
    tag = _line(files, _ASSET_TAG)
    return tag if tag.startswith("i-") else _line(files, _CLOUD_INIT_THIS_BOOT)


def last_known_instance_id(files: Files) -> str:
    return _line(files, _CLOUD_INIT_LAST_BOOT)


def _line(files: Files, path: str) -> str:
    return (files.read_text(path) or "").strip()
