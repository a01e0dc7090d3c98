"""Undo install: remove the hooks, the gate, the boot units and the program.

The node stays as it was prepared, and the saved inputs are kept for a later install.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from nodeprep.cli import options, output
from nodeprep.host.machine import Host
from nodeprep.node.install import uninstall

EXAMPLES = ["nodeprep uninstall"]


def configure(parser: ArgumentParser) -> None:
    options.add_root(parser)
    options.add_json(parser)


def main(arguments: Namespace) -> int:
    report = uninstall(Host(arguments.root), show_progress=output.progress)
    return output.show_report(report, as_json=arguments.json)
