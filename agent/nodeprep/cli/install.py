"""Hook into the image: install the program, and run it on every boot.

With --hook-bootstrap, one marked line in bootstrap.sh and in setup-local-disks sends every call
of them through nodeprep, which makes unmodified user-data safe to replay.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from nodeprep.cli import options, output
from nodeprep.host.machine import Host
from nodeprep.node.install import install

EXAMPLES = ["nodeprep install --hook-bootstrap", "nodeprep install --root /mnt/image"]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--hook-bootstrap",
        action="store_true",
        help="also send calls of bootstrap.sh and setup-local-disks through nodeprep",
    )
    options.add_root(parser)
    options.add_json(parser)


def main(arguments: Namespace) -> int:
    host = Host(arguments.root)
    report = install(host, hooks=arguments.hook_bootstrap, show_progress=output.progress)
    return output.show_report(report, as_json=arguments.json)
