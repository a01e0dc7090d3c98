"""The systemd files that bring mounts back at boot, and hold services back without them.

No target waits for these mounts, so a missing disk can't end in emergency mode. Each service that
needs one asserts it instead, and so can't start on the root disk in its place.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Sequence

from nodeprep.host.machine import Host
from nodeprep.host.paths import is_within
from nodeprep.host.systemd import UNIT_DIRECTORY
from nodeprep.steps.storage.layout import NODE_DIRECTORIES, escape

if TYPE_CHECKING:
    from nodeprep.steps.storage.plan import Mount, Plan

HEADER = "# Written by nodeprep for `storage`. Edits are overwritten.\n"
DROP_IN = "nodeprep-storage.conf"
GROUP_SERVICE = "nodeprep-volume-group.service"
# systemd makes this while the group's service is active.
GROUP_ACTIVE = "/run/nodeprep-volume-group"
KUBELET_SERVICE = "kubelet.service"
# While this file exists the filesystem is still being filled, and its unit won't mount it.
FILLING = f"{UNIT_DIRECTORY}/.nodeprep-filling-"
_SCRIPT_DESCRIPTION = "EC2 Instance Store NVMe"


class Installed:
    """The mounts that this node is set up to make at boot."""

    def __init__(self) -> None:
        # The text of each of nodeprep's files by its path, and of its mount units by theirs.
        self.files: dict[str, str] = {}
        self.ours: dict[str, str] = {}
        self.by_script: set[str] = set()
        # The file that names each.
        self.by_others: dict[str, str] = {}
        self.filling: set[str] = set()

    def is_managed(self, path: str) -> bool:
        return path in self.ours or path in self.by_script


def read_installed(host: Host) -> Installed:
    installed = Installed()
    for line in (host.files.read_text("/etc/fstab") or "").splitlines():
        fields = line.split()
        if len(fields) > 2 and not fields[0].startswith("#"):
            installed.by_others[fields[1].rstrip("/")] = "/etc/fstab"
    for name in host.files.names(UNIT_DIRECTORY):
        path = f"{UNIT_DIRECTORY}/{name}"
        if path.startswith(FILLING):
            installed.filling.add(path[len(FILLING) :])
        elif name.endswith((".service.d", ".target.d")) or name == GROUP_SERVICE:
            path += "" if name == GROUP_SERVICE else f"/{DROP_IN}"
            text = host.files.read_text(path)
            if text is not None:
                installed.files[path] = text
        elif name.endswith(".mount") and host.files.read_link(path) != "/dev/null":
            text = host.files.read_text(path) or ""
            where = setting(text, "Where").replace("//", "/").rstrip("/")
            if text.startswith(HEADER):
                installed.files[path] = installed.ours[where] = text
                installed.by_others.pop(where, None)
            elif _SCRIPT_DESCRIPTION in setting(text, "Description"):
                installed.by_script.add(where)
            else:
                installed.by_others[where] = path
    return installed


def installed_files(host: Host) -> list[str]:
    """They name this instance's filesystems, so no image may keep them."""
    installed = read_installed(host)
    return [*installed.files, *(FILLING + uuid for uuid in installed.filling)]


def setting(text: str, key: str) -> str:
    pairs = (line.strip().partition("=") for line in text.splitlines())
    return next((value.strip() for name, _, value in pairs if name.strip() == key), "")


def unit_name(path: str) -> str:
    return f"{escape(path)}.mount"


def unit_path(path: str) -> str:
    return f"{UNIT_DIRECTORY}/{unit_name(path)}"


def guard_path(service: str) -> str:
    return f"{UNIT_DIRECTORY}/{service}.d/{DROP_IN}"


def services_using(path: str) -> list[str]:
    """The node's own services that keep files in, above or below a directory."""
    return [
        service
        for directory, services in NODE_DIRECTORIES.items()
        if is_within(directory, path) or is_within(path, directory)
        for service in services
    ]


def guarded(plan: Plan) -> dict[str, list[str]]:
    """The mounts that each service needs. kubelet needs all, since a pod can name any path."""
    needs: dict[str, list[str]] = {KUBELET_SERVICE: []} if plan.group else {}
    listed = {mount.path: mount.services for mount in plan.mounts if not mount.adopted}
    for path in sorted([*listed, *plan.kept]):
        for service in dict.fromkeys(
            [KUBELET_SERVICE, *services_using(path), *listed.get(path, ())]
        ):
            needs.setdefault(service, []).append(path)
    return needs


def wanted_files(plan: Plan) -> dict[str, str]:
    """In the order of writing: the guards are in place before any mount unit."""
    needs = guarded(plan)
    files = {
        guard_path(service): _guard(paths, bool(plan.group) and service == KUBELET_SERVICE)
        for service, paths in needs.items()
    }
    if plan.group:
        files[f"{UNIT_DIRECTORY}/{GROUP_SERVICE}"] = _group_service(plan.group)
    for path in plan.kept:
        files[unit_path(path)] = plan.facts.installed.ours[path]
    for mount in plan.mounts:
        if not mount.adopted:
            files[unit_path(mount.path)] = _mount_unit(mount)
    if needs:
        names = [*map(unit_name, needs[KUBELET_SERVICE]), *([GROUP_SERVICE] if plan.group else [])]
        lines = [f"Wants={name}" for name in names]
        files[f"{UNIT_DIRECTORY}/local-fs.target.d/{DROP_IN}"] = _text("[Unit]", *lines)
    return files


def _guard(paths: Sequence[str], needs_group: bool) -> str:
    needs = [(unit_name(path), f"AssertPathIsMountPoint={path}") for path in paths]
    needs += [(GROUP_SERVICE, f"AssertPathExists={GROUP_ACTIVE}")] if needs_group else []
    return _text("[Unit]", *(f"Wants={name}\nAfter={name}\n{check}" for name, check in needs))


def _mount_unit(mount: Mount) -> str:
    filesystem = mount.filesystem
    if mount.parent:
        # Without the condition, systemd would make an empty directory to bind.
        rules = [f"RequiresMountsFor={mount.source}", f"ConditionPathIsDirectory={mount.source}"]
        what, kind, options = mount.source, "none", "bind"
    else:
        rules = [f"ConditionPathExists=!{FILLING}{filesystem.uuid}"]
        # A container has no udev, and so no links.
        prefix = "/dev/disk/by-uuid/" if os.path.isdir("/run/udev/data") else "UUID="
        what, kind, options = prefix + filesystem.uuid, filesystem.kind, mount.options
    return _text(
        "[Unit]",
        f"Description={mount.path} on the filesystem {filesystem.uuid}",
        "DefaultDependencies=no",
        "After=local-fs-pre.target",
        "Conflicts=umount.target",
        "Before=umount.target",
        *rules,
        "",
        "[Mount]",
        f"What={what}",
        f"Where={mount.path}",
        f"Type={kind}",
        f"Options={options}",
    )


def _group_service(group: str) -> str:
    return _text(
        "[Unit]",
        f"Description=Activate the volume group {group}",
        "DefaultDependencies=no",
        "After=basic.target",
        "",
        "[Service]",
        "Type=oneshot",
        "RemainAfterExit=yes",
        f"RuntimeDirectory={os.path.basename(GROUP_ACTIVE)}",
        f"ExecStart=/sbin/lvm vgchange --activate y {group}",
        # vgchange succeeds on a group that has lost a disk, if no logical volume is on that one.
        f"ExecStart=/sbin/lvm vgck {group}",
    )


def _text(*lines: str) -> str:
    return HEADER + "".join(f"{line}\n" for line in lines)
