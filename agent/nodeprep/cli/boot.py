"""Converge the node in one slot of the boot. nodeprep's own units run this."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from nodeprep.cli import output
from nodeprep.handoff.slots import SLOTS
from nodeprep.host.machine import Host
from nodeprep.node.converge import Job, converge

EXAMPLES = ["nodeprep boot late"]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("slot", choices=SLOTS, help="the slot, which decides the steps that run")


def main(arguments: Namespace) -> int:
    job = Job("boot", slot=arguments.slot, debug=arguments.debug, show_progress=output.progress)
    return output.show_report(converge(Host(), job))
