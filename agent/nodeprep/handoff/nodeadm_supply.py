"""Decides what nodeadm must be given, beyond what it reads by itself, to arrive at a request.

The least that does the job is chosen, so that as much as possible of the boot stays stock.
"""

from __future__ import annotations

import json
from typing import Sequence

from nodeprep.cluster import containerd
from nodeprep.cluster.convert import to_nodeconfig
from nodeprep.cluster.kubelet import LIST_FLAGS, render_flags
from nodeprep.cluster.nodeconfig import API_VERSION, NodeConfig
from nodeprep.cluster.quoting import quote_word
from nodeprep.cluster.request import Request, merge, shown
from nodeprep.cluster.tables import Table, leaves, lookup, put
from nodeprep.handoff.slots import PROXY_ENVIRONMENT

PROGRAM = "/usr/bin/nodeadm"
CONFIG_UNIT = "nodeadm-config.service"
RUN_UNIT = "nodeadm-run.service"
DROP_IN_DIRECTORY = "/etc/eks/nodeadm.d"
# Drop-ins are read in name order, and this one completes all others.
ADDITIONS = f"{DROP_IN_DIRECTORY}/zz-nodeprep.yaml"
WHOLE = "/etc/eks/nodeprep/nodeconfig.json"
RUN_OVERRIDE = f"/etc/systemd/system/{RUN_UNIT}.d/90-nodeprep-config.conf"
CONFIG_OVERRIDE = f"/etc/systemd/system/{CONFIG_UNIT}.d/90-nodeprep-config.conf"
# These name one instance's cluster, so they have no place in an image.
CONFIG_PATHS = (ADDITIONS, RUN_OVERRIDE, WHOLE)
SUPPLIED_PATHS = (*CONFIG_PATHS, CONFIG_OVERRIDE)

RUN_OVERRIDE_TEXT = f"""\
# Written by nodeprep: both of nodeadm's phases, on the merged configuration.
[Service]
{PROXY_ENVIRONMENT}ExecStart=
ExecStart={PROGRAM} init --config-source file://{WHOLE}
"""
CONFIG_OVERRIDE_TEXT = """\
# Written by nodeprep. The user-data holds no NodeConfig that nodeadm can use, so this unit would
# fail and cancel nodeadm-run.
[Service]
ExecStart=
ExecStart=/bin/true
"""
_FLAGS = ("kubelet", "flags")


class Supply:
    """The files to write, and the arguments with which nodeadm then reads all of the request."""

    def __init__(self, document: Table, files: dict[str, str], sources: Sequence[str]) -> None:
        self.document = document
        self.files = files
        self.arguments = [word for source in sources for word in ("--config-source", source)]


def choose(
    request: Request,
    stock: Sequence[NodeConfig],
    *,
    reads_drop_ins: bool,
    containerd_version: int | None,
    additions_come_last: bool = True,
) -> Supply:
    """`stock` is what nodeadm's own units read; it is empty if they would fail."""
    document = to_nodeconfig(request, containerd_version)[0]
    additions = _additions(request, document, stock, containerd_version) if stock else None
    if additions is None or (additions and not (reads_drop_ins and additions_come_last)):
        files = {WHOLE: _text(document["spec"]), RUN_OVERRIDE: RUN_OVERRIDE_TEXT}
        return Supply(document, files, [f"file://{WHOLE}"])
    sources = ["imds://user-data"] + ([f"file://{DROP_IN_DIRECTORY}/"] if reads_drop_ins else [])
    return Supply(document, {ADDITIONS: _text(additions)} if additions else {}, sources)


def _text(spec: Table) -> str:
    # JSON is YAML, and means the same to every reader: `on`, `1e3` and `0644` stay text.
    document = {"apiVersion": API_VERSION, "kind": "NodeConfig", "spec": spec}
    return json.dumps(document, indent=2, sort_keys=True, ensure_ascii=False) + "\n"


def outline(content: bytes | None) -> bytes | None:
    """A supplied NodeConfig, one setting a line and without what may be secret, for a diff."""
    try:
        spec = dict(json.loads(content or b"")["spec"])
    except (ValueError, TypeError, KeyError):
        return None
    lines = []
    for path, value in leaves(spec):
        name = ".".join(path)
        for item in value if path == _FLAGS else [value]:
            setting = "kubelet " + str(item).lstrip("'") if path == _FLAGS else name
            lines.append(f"{name}: {shown(setting, item)}\n")
    return "".join(lines).encode()


def _additions(
    request: Request, document: Table, stock: Sequence[NodeConfig], version: int | None
) -> Table | None:
    """The spec that, merged last, gives the request; None if merging can't get there."""
    base = merge(stock)
    has = to_nodeconfig(base, version)[0]["spec"]
    had, wanted = dict(leaves(has)), document["spec"]
    nulls = {path for path, value in leaves(wanted) if value is None}
    flags = {
        name: value for name, value in request.flags.items() if base.flags.get(name, 0) != value
    }
    if (
        any(had[path] != {} and lookup(wanted, *path) is None for path in had.keys() - nulls)
        or any(name in LIST_FLAGS and name in base.flags for name in flags)
        or (version and containerd.merge_fragments(base.containerd_fragments, version)[1])
    ):
        return None
    additions: Table = {}
    for path, value in leaves(wanted):
        is_new_null = path in nulls and path not in had
        if path != _FLAGS and (is_new_null or lookup(has, *path) != value):
            put(additions, path, value)
    labels = {key: value for key, value in request.labels.items() if base.labels.get(key) != value}
    # kubelet keeps only the last list of taints, so adding one means restating all.
    tainting = [config.kubelet for config in stock if config.kubelet.taints]
    lost = len(tainting) > 1 or any(args.repaired for args in tainting) or _empties_taints(stock)
    words = render_flags(
        flags, labels, request.taints if lost or request.taints != base.taints else ()
    )
    if words:
        put(additions, _FLAGS, [quote_word(word) for word in words])
    return additions


def _empties_taints(stock: Sequence[NodeConfig]) -> bool:
    """In nodeadm's merge an empty or null `registerWithTaints` replaces an earlier list."""
    tables = (lookup(config.spec, "kubelet", "config") or {} for config in stock)
    lists = [table["registerWithTaints"] for table in tables if "registerWithTaints" in table]
    return any(lists) and not lists[-1]
