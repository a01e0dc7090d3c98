"""Converge the node with all of its inputs, then hand off if they describe a cluster.

What -c gives is saved, and holds for every later run until it is replaced or forgotten.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from nodeprep.cli import options, output
from nodeprep.host.machine import Host
from nodeprep.node.converge import LOCK_SECONDS, Job, converge

EXAMPLES = ["nodeprep apply -c node.yaml", "nodeprep apply -c node.yaml --root ./image"]


def configure(parser: ArgumentParser) -> None:
    options.add_sources(parser)
    options.add_root(parser)
    options.add_json(parser)
    parser.add_argument(
        "--lock-timeout",
        type=options.seconds,
        default=LOCK_SECONDS,
        metavar="SECONDS",
        help="how long to wait for another run to end (default: %(default)g)",
    )


def main(arguments: Namespace) -> int:
    host = Host(arguments.root)
    job = Job(
        "apply",
        given=options.given_inputs(host, arguments),
        lock_seconds=arguments.lock_timeout,
        debug=arguments.debug,
        show_progress=output.progress,
    )
    return output.show_report(converge(host, job), as_json=arguments.json)
