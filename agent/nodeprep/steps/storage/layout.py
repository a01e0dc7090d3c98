"""The storage that the input asks for: its fields, and the checks that need no machine."""

from __future__ import annotations

import re
from typing import Iterable, Sequence

from nodeprep.config.errors import InputError, Where
from nodeprep.config.fields import (
    AbsolutePath,
    Boolean,
    Choice,
    Entry,
    Integer,
    Key,
    ListOf,
    Record,
    Text,
    UnitName,
)
from nodeprep.host.disks.groups import UNFINISHED_VOLUME, mapper_name
from nodeprep.host.paths import is_within

LAYOUTS = ("raid0", "raid10", "mount", "lvm", "none")
ARRAY_LAYOUTS = ("raid0", "raid10")
CONTAINERD = "/var/lib/containerd"
KUBELET = "/var/lib/kubelet"
POD_LOGS = "/var/log/pods"
SOCI = "/var/lib/soci-snapshotter-grpc"
# What setup-local-disks moves onto an array, and the services that must not run meanwhile.
NODE_DIRECTORIES = {
    KUBELET: ("kubelet.service",),
    CONTAINERD: ("kubelet.service", "containerd.service"),
    POD_LOGS: ("kubelet.service", "containerd.service"),
    SOCI: ("kubelet.service", "containerd.service", "soci-snapshotter.service"),
}
RAID10_MINIMUM = 4
_DEFAULT_GROUP = "instancestore"
# The system, and nodeprep itself, can't run while one of these moves.
_SYSTEM_DIRECTORIES = (
    "/bin /boot /dev /etc /lib /lib64 /proc /run /sbin /sys /usr /var/lib/cloud /var/lib/nodeprep "
    "/var/lib/nodeprep-secrets /var/lib/systemd /var/log/journal /var/run /var/tmp"
)
_MOUNT_KEYS = ("filesystem", "mountOptions", "services")
_UNITS = {"M": 1024**2, "G": 1024**3, "T": 1024**4}

_FILESYSTEM = Key(Choice("xfs", "ext4"), "The filesystem to make, or to expect.", default="xfs")
_MOUNT_OPTIONS = Key(
    Text(r"[\w=:./+-]+(,[\w=:./+-]+)*", "options joined by commas, such as noatime,discard"),
    "Options for mount.",
    default="defaults,noatime",
)
_SERVICES = Key(
    ListOf(UnitName()),
    "Services that wait for these mounts at boot, and never start without them.",
    default=(),
)
_WIPE = Key(
    Boolean(), "Erase a disk that holds something else. It acts once a disk.", default=False
)
_LVM_NAME = Text(
    r"[A-Za-z0-9_+][A-Za-z0-9_+.-]{0,54}", "up to 55 letters, digits and characters of _+.-"
)
_LOGICAL_VOLUME = Record(
    {
        "name": Key(_LVM_NAME, "Its name in the group.", required=True),
        "size": Key(
            Text(r"([1-9]\d?|100)%|[1-9]\d{0,8}[MGT](iB?)?", "a size such as 100GiB or 50%"),
            "A size in MiB, GiB or TiB, or a percentage of the group.",
            required=True,
        ),
        "striped": Key(Boolean(), "Stripe it over all of the group's disks.", default=True),
        "mountPath": Key(AbsolutePath(), "Where to mount it. Without this it gets no filesystem."),
        "filesystem": _FILESYSTEM,
        "mountOptions": _MOUNT_OPTIONS,
        "services": _SERVICES,
    }
)
INSTANCE_STORE = Record(
    {
        "layout": Key(Choice(*LAYOUTS), "What to make of the disks.", required=True),
        "required": Key(Boolean(), "Fail on an instance without any.", default=False),
        "wipe": _WIPE,
        "mountPath": Key(
            AbsolutePath(),
            "An array is mounted at 0 below this, and separate disks at 1, 2 and so on.",
            default="/mnt/k8s-disks",
        ),
        "filesystem": _FILESYSTEM,
        "mountOptions": _MOUNT_OPTIONS,
        "directories": Key(
            ListOf(AbsolutePath()),
            "Directories to move onto the array. Unless given: those of kubelet, containerd, "
            "pod logs and SOCI.",
        ),
        "services": _SERVICES,
        "volumeGroup": Key(_LVM_NAME, f"The group's name; for lvm, {_DEFAULT_GROUP} unless given."),
        "arrayDisks": Key(
            Integer(1, 256), "How many disks form the array. The others form the volume group."
        ),
        "logicalVolumes": Key(ListOf(_LOGICAL_VOLUME), "Volumes to make in the group.", default=()),
    }
)
VOLUME = Record(
    {
        "device": Key(
            Text(r"/\S+|vol-[0-9a-f]{8,17}", "a volume id or a path, such as /dev/xvdb"),
            "A mapping name such as /dev/xvdb, a volume id, or the path of any block device.",
            required=True,
        ),
        "mountPath": Key(AbsolutePath(), "Where to mount it.", required=True),
        "filesystem": _FILESYSTEM,
        "mountOptions": _MOUNT_OPTIONS,
        "services": _SERVICES,
        "wipe": _WIPE,
        "waitSeconds": Key(Integer(0, 3600), "How long to wait for it to attach.", default=60),
    }
)


class Layout:
    """All inputs' storage together, checked as a whole."""

    def __init__(self, store: Entry | None, volumes: Sequence[Entry]) -> None:
        self.store = store if store and store["layout"] != "none" else None
        self.volumes = volumes
        self.group = ""
        self.directories: list[str] = []
        self.notes: list[str] = []
        self.logical_volumes: Sequence[Entry] = self.store["logicalVolumes"] if self.store else ()
        entries = [*volumes, *self.logical_volumes]
        places = [(entry["mountPath"], entry.where) for entry in entries if entry["mountPath"]]
        if self.store:
            places += self._read_store(self.store, [path for path, _ in places])
        _refuse_repeats(places, "mounted on")
        _refuse_repeats([(entry["device"], entry.where) for entry in volumes], "named as a device")
        self.paths = [path for path, _ in places]
        self.mapper_names = [mapper_name(self.group, each["name"]) for each in self.logical_volumes]

    def _read_store(self, store: Entry, taken: list[str]) -> list[tuple[str, Where]]:
        layout = store["layout"]
        if layout == "lvm" or store["arrayDisks"]:
            self.group = store["volumeGroup"] or _DEFAULT_GROUP
        if layout in ARRAY_LAYOUTS and store["directories"] is None:
            self.directories = [path for path in NODE_DIRECTORIES if path not in taken]
            for path in sorted(set(NODE_DIRECTORIES) & set(taken)):
                self.notes.append(f"{path} has a volume of its own, so it is not on the array")
        elif layout in ARRAY_LAYOUTS:
            self.directories = store["directories"]
        top = [] if layout == "lvm" else [store["mountPath"]]
        for path in taken if top else ():
            if is_within(path, top[0]) and path[len(top[0]) + 1 :].isdigit():
                raise InputError(f"{path} is where instanceStore mounts a disk", store.where)
        return [(path, store.where) for path in top + self.directories]


def check_store(store: Entry) -> None:
    layout, where = store["layout"], store.where
    has_group = layout == "lvm" or store["arrayDisks"]
    if layout not in ARRAY_LAYOUTS and (store["arrayDisks"] or store["directories"]):
        key = "arrayDisks" if store["arrayDisks"] else "directories"
        raise InputError(f"{key} needs an array; use layout raid0 or raid10, or drop it", where)
    if not has_group and (store["volumeGroup"] or store["logicalVolumes"]):
        advice = "use layout lvm, or share the disks with an array through arrayDisks"
        raise InputError(f"layout {layout} makes no volume group; {advice}", where)
    if layout == "raid10" and (store["arrayDisks"] or RAID10_MINIMUM) < RAID10_MINIMUM:
        raise InputError(f"raid10 needs arrayDisks of {RAID10_MINIMUM} or more", where)
    for key in ("mountPath", *_MOUNT_KEYS) if layout == "lvm" else ():
        if store[key] != INSTANCE_STORE.keys[key].default:
            raise InputError(f"with layout lvm, give {key} for each of logicalVolumes", where)
    check_mount(store)
    directories = store["directories"] or []
    for path in directories:
        check_path(path, where)
        if is_within(path, store["mountPath"]) or is_within(store["mountPath"], path):
            raise InputError(f"{path} overlaps the array's own {store['mountPath']}", where)
    _refuse_repeats([(name_on_array(path), where) for path in directories], "a name on the array")
    _check_logical_volumes(store["logicalVolumes"], where)


def _check_logical_volumes(volumes: Sequence[Entry], where: Where) -> None:
    _refuse_repeats([(each["name"], each.where) for each in volumes], "a logical volume's name")
    for volume in volumes:
        if re.search(r"^(snapshot|pvmove)|_([cmrtv](data|meta|image|log|origin))", volume["name"]):
            raise InputError(f"LVM reserves the name {volume['name']}; change it", volume.where)
        if volume["name"] == UNFINISHED_VOLUME:
            raise InputError(f"nodeprep uses the name {volume['name']}; change it", volume.where)
        if volume["mountPath"]:
            check_mount(volume)
        elif any(volume[key] != _LOGICAL_VOLUME.keys[key].default for key in _MOUNT_KEYS):
            raise InputError(f"logical volume {volume['name']} lacks a mountPath", volume.where)
    total = sum(int(each["size"][:-1]) for each in volumes if each["size"].endswith("%"))
    if total > 100:
        raise InputError(f"logicalVolumes add up to {total}% of the group", where)


def check_mount(entry: Entry) -> None:
    check_path(entry["mountPath"], entry.where)
    for option in entry["mountOptions"].split(","):
        if option in ("bind", "rbind", "move", "remount", "noauto") or option[:2] in ("x-", "X-"):
            raise InputError(f"the mount option {option} can't be used; drop it", entry.where)
    for name in entry["services"]:
        if not name.endswith(".service"):
            raise InputError(f"services takes only services, found {name}", entry.where)


def check_path(path: str, where: Where) -> None:
    # These need no quoting in any version of systemd, and a unit's name has 255 bytes at most.
    if not re.fullmatch(r"[A-Za-z0-9_./@+-]+", path) or len(escape(path)) > 200:
        expected = "up to about 150 letters, digits and characters of _./@+-"
        raise InputError(f"a path to mount on must be {expected}, found {path[:80]!r}", where)
    for system in _SYSTEM_DIRECTORIES.split():
        if is_within(system, path) or (is_within(path, system) and "/usr/local/" not in path):
            problem = f"{path} can't be mounted on while the system runs, because of {system}"
            raise InputError(f"{problem}; choose another directory", where)
    if path == "/tmp":
        raise InputError("the system's services need /tmp at boot; choose another directory", where)


def escape(path: str) -> str:
    """As `systemd-escape --path` does."""
    text = path.strip("/")
    kept = [c.isalnum() or c in "/_:" or (c == "." and i > 0) for i, c in enumerate(text)]
    return "".join(c if keep else f"\\x{ord(c):02x}" for c, keep in zip(text, kept)).replace(
        "/", "-"
    )


def name_on_array(path: str) -> str:
    """The node's directories have the names that setup-local-disks gives them."""
    return path.rpartition("/")[2] if path in NODE_DIRECTORIES else path[1:].replace("/", "-")


def extents_for(size: str, extent_size: int, group_extents: int, stripes: int) -> int:
    """Whole stripes: at least a fixed size, at most a percentage."""
    if size.endswith("%"):
        return group_extents * int(size[:-1]) // 100 // stripes * stripes
    number = size.rstrip("iB")
    return -(-int(number[:-1]) * _UNITS[number[-1]] // (extent_size * stripes)) * stripes


def _refuse_repeats(places: Iterable[tuple[str, Where]], role: str) -> None:
    first: dict[str, Where] = {}
    for text, where in places:
        if text in first:
            raise InputError(f"{text} is {role} twice, first at {first[text]}; keep one", where)
        first[text] = where
