"""Prepare the instance store with setup-local-disks's own modes and flags, safely on every replay.

The call is saved as the input `disks`, and holds after a reboot. `nodeprep forget disks` drops it.
"""

from __future__ import annotations

import json
from argparse import SUPPRESS, ArgumentParser, Namespace

from nodeprep.cli import options, output
from nodeprep.config.errors import InputError
from nodeprep.handoff import hook, local_disks
from nodeprep.host.machine import Host
from nodeprep.node import slots
from nodeprep.node.converge import Job, converge
from nodeprep.node.saved import Input
from nodeprep.steps.storage import layout
from nodeprep.steps.storage.kind import SCRIPT_SOURCE

EXAMPLES = [
    "nodeprep disks raid0",
    "nodeprep disks raid10 --dir /mnt/local --no-bind-containerd",
    "nodeprep disks lvm",
]
_UNBOUND = {
    "--no-bind-kubelet": [layout.KUBELET],
    "--no-bind-containerd": [layout.CONTAINERD],
    "--no-bind-pods-logs": [layout.POD_LOGS],
    "--no-bind-soci": [layout.SOCI],
    "--no-bind-mounts": list(layout.NODE_DIRECTORIES),
}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("mode", choices=layout.LAYOUTS, help="what to make of the disks")
    parser.add_argument(
        "-d", "--dir", metavar="DIR", help="mount below this directory (default: /mnt/k8s-disks)"
    )
    for flag, paths in _UNBOUND.items():
        kept = paths[0] if len(paths) == 1 else "all of these"
        parser.add_argument(
            flag,
            dest="unbound",
            action="append_const",
            const=paths,
            default=[],
            help=f"leave {kept} on the root disk",
        )
    options.add_root(parser)
    options.add_json(parser)
    parser.add_argument("--hooked", action="store_true", help=SUPPRESS)


def main(arguments: Namespace) -> int:
    host = Host(arguments.root)
    if arguments.hooked and host.environ.get(hook.IN_JOINER):
        output.progress("the disks were prepared before the hand-off")
        return 0
    unbound = [path for paths in arguments.unbound for path in paths]
    store = local_disks.store_fields(arguments.mode, arguments.dir, unbound)
    document = {
        "apiVersion": "nodeprep/v1",
        "kind": "NodePrep",
        "spec": {"storage": {"instanceStore": store}},
    }
    name = SCRIPT_SOURCE if arguments.hooked else "disks"
    job = Job(
        "disks",
        given=[Input(name, [(name, json.dumps(document).encode())], _problem(arguments))],
        slot=slots.DISKS if arguments.hooked else "",
        debug=arguments.debug,
        show_progress=output.progress,
    )
    return output.show_report(converge(host, job), as_json=arguments.json)


def _problem(arguments: Namespace) -> InputError | None:
    """Returned for the run to refuse, so that the gate learns of it."""
    if arguments.dir is not None and not arguments.dir.startswith("/"):
        return InputError(f"--dir must be an absolute path, found {arguments.dir!r}")
    if arguments.dir and arguments.mode == "lvm":
        return InputError("lvm mounts nothing, so drop --dir; a NodePrep can list logicalVolumes")
    return None
