"""Rules on commands that do harm when they run again, or when the disks come up differently."""

from __future__ import annotations

import re

from nodeprep.diagnose.lint.findings import AL2, ERROR, WARNING, Subject
from nodeprep.userdata.shell.trace import Command
from nodeprep.userdata.shell.values import UNKNOWN
from nodeprep.userdata.shell.world import BOOTSTRAP_SH, resolve

CONTAINERD_DATA = "/var/lib/containerd"

_NVME = r"/dev/nvme[0-9{][0-9{},.]*n[0-9]"
_FORMATTERS = ("mke2fs", "mkswap", "pvcreate", "vgcreate", "lvcreate")
_SCRATCH = ("/dev/", "/proc/", "/sys/", "/var/log/", "/tmp/", "/var/tmp/", UNKNOWN)
# These make files whose names the script need not show.
_FETCHERS = ("curl", "wget", "aws", "tar", "unzip", "gunzip", "mktemp", "git", "make")
_PRINTERS = ("echo", "printf", "logger")
_APPEND_FIXES = {
    "/etc/sysctl": "sysctl",
    "/etc/fstab": "storage",
    "/etc/modules": "kernelModules",
}
_EMPTY_DISK = (
    f"an empty disk over {CONTAINERD_DATA} hides the image's pause container, which AL2023 cannot "
    "pull again, so no pod starts; copy the content first, or use storage.volumes in a NodePrep"
)


def check(subject: Subject) -> None:
    fetched = False
    for command in subject.commands:
        fetched = fetched or command.name in _FETCHERS
        _check_patch(subject, command)
        _check_nvme(subject, command)
        if not command.guarded and command.stage != "per-once":
            _check_appends(subject, command)
            _check_unguarded(subject, command, fetched)
    _check_containerd_disk(subject)
    _check_cloud_configs(subject)


def formats(command: Command) -> bool:
    creates = command.name == "mdadm" and bool({"--create", "-C"} & set(command.argv))
    return creates or command.name.startswith("mkfs") or command.name in _FORMATTERS


def _check_patch(subject: Subject, command: Command) -> None:
    edits = command.name in ("perl", "patch", "ed") and BOOTSTRAP_SH in command.argv
    if edits or any(output.path == BOOTSTRAP_SH for output in command.outputs):
        message = (
            "this patches bootstrap.sh, which breaks silently when the image changes and repeats "
            "on replay; pass flags to the script, or put the settings in a NodeConfig"
        )
        subject.report_command("bootstrap-patch", WARNING, command, message)


def _check_appends(subject: Subject, command: Command) -> None:
    adds_line = command.name == "sed" and any(
        re.match(r"(?:\$|\d+|/[^/]*/) *[ai](?:[ \\]|$)", word) for word in command.operands
    )
    for output in command.outputs:
        path = output.path
        is_scratch = path.startswith(_SCRATCH) or path.endswith(".log") or path == BOOTSTRAP_SH
        if (output.appends or adds_line) and not is_scratch and path not in command.own_paths:
            subject.report_command("append", WARNING, command, _append_message(path))


def _append_message(path: str) -> str:
    key = next((key for start, key in _APPEND_FIXES.items() if path.startswith(start)), "lines")
    return f"every run adds this to {path} again; guard it with grep, or use {key} in a NodePrep"


def _check_unguarded(subject: Subject, command: Command, fetched: bool) -> None:
    operands = command.operands
    if command.name == "mv" and operands[1:]:
        is_scratch = operands[0].startswith(_SCRATCH) or not operands[0].startswith("/")
        made = operands[0] in command.own_paths or (is_scratch and fetched)
        if not made and not {"-n", "--no-clobber"} & set(command.argv):
            message = (
                f"a second run fails, because {operands[0]} is gone by then; test for it first, "
                "or use moves in a NodePrep"
            )
            subject.report_command("unguarded-move", WARNING, command, message)
    elif formats(command):
        message = (
            f"a second run of {command.name} fails or destroys the data; probe the disk first "
            "(blkid, pvs), or use storage in a NodePrep"
        )
        subject.report_command("unguarded-format", WARNING, command, message)
    elif _mount_target(command):
        message = (
            "a second run fails or stacks another mount; test with mountpoint -q first, or use "
            "storage in a NodePrep"
        )
        subject.report_command("unguarded-mount", WARNING, command, message)


def _mount_target(command: Command) -> str:
    if command.name != "mount" or any("remount" in w or "--make-" in w for w in command.argv):
        return ""
    pairs = zip(command.argv, command.argv[1:])
    words = [word for flag, word in pairs if word[:1] != "-" and flag not in ("-o", "-t", "-O")]
    return resolve(words[-1], "/") if words else ""


def _check_nvme(subject: Subject, command: Command) -> None:
    texts = [output.content for output in command.outputs if not output.path.startswith(_SCRATCH)]
    texts += command.argv if command.name not in _PRINTERS and not command.is_function else []
    match = next(filter(None, (re.search(_NVME, text) for text in texts)), None)
    if match:
        subject.report_command("fixed-nvme-name", WARNING, command, _nvme_message(match.group()))


def _nvme_message(name: str) -> str:
    return (
        f"NVMe numbers change between boots, so {name} may be another disk, even the root; use "
        "/dev/disk/by-id/ or a UUID, or storage in a NodePrep"
    )


def _is_containerd(path: str) -> bool:
    return path.rstrip("/*.") == CONTAINERD_DATA


def _covers_containerd(command: Command) -> bool:
    if _mount_target(command) == CONTAINERD_DATA:
        return True
    if command.name == "ln" and command.operands and _is_containerd(command.operands[-1]):
        return True
    return any(
        output.path == "/etc/fstab" or output.path.endswith(".mount")
        for output in command.outputs
        if re.search(rf"[\t =]{CONTAINERD_DATA}/?\s", output.content)
    )


def _keeps_images(subject: Subject) -> bool:
    """Whether anything copies containerd's content, or imports the pause image again."""
    for command in subject.commands:
        sources = command.argv[1:] if command.name == "tar" else command.operands[:-1]
        if command.name in ("cp", "rsync", "mv", "tar") and any(map(_is_containerd, sources)):
            return True
        if command.name == "ctr" and "import" in command.argv:
            return True
    return False


def _check_containerd_disk(subject: Subject) -> None:
    if _keeps_images(subject):
        return
    severity = WARNING if subject.image == AL2 else ERROR
    for command in filter(_covers_containerd, subject.commands):
        subject.report_command("empty-containerd-disk", severity, command, _EMPTY_DISK)
    for config in subject.boot.cloud_configs:
        mounts = config.root.get("mounts")
        for entry in mounts.value if mounts and isinstance(mounts.value, list) else []:
            if isinstance(entry.value, list) and any(
                _is_containerd(n.text) for n in entry.value[1:2]
            ):
                subject.report(
                    "empty-containerd-disk", severity, config.part, entry.where, _EMPTY_DISK
                )


def _check_cloud_configs(subject: Subject) -> None:
    for config in subject.boot.cloud_configs:
        for file in config.files:
            if file.appends:
                message = _append_message(file.path)
                subject.report("append", WARNING, config.part, file.content.where, message)
        for key in ("mounts", "fs_setup", "disk_setup"):
            node = config.root.get(key)
            match = re.search(_NVME, str(node.plain())) if node else None
            if node and match:
                message = _nvme_message(match.group())
                subject.report("fixed-nvme-name", WARNING, config.part, node.where, message)
