"""Clean the node for a snapshot: what the build applied becomes simply part of the image.

Saved inputs, run history and secrets are removed. /etc/nodeprep/config.d and what `install` did
stay. A node that has joined a cluster is refused, and so is one whose last run failed.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from nodeprep.cli import options, output
from nodeprep.host.machine import Host
from nodeprep.node.seal import seal

EXAMPLES = ["nodeprep seal", "nodeprep seal --root ./image"]


def configure(parser: ArgumentParser) -> None:
    options.add_root(parser)
    options.add_json(parser)


def main(arguments: Namespace) -> int:
    report = seal(Host(arguments.root), output.progress)
    return output.show_report(report, as_json=arguments.json)
