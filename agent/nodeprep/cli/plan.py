"""Show what apply would change, with diffs. It touches nothing, and runs none of your commands."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from nodeprep.cli import options, output
from nodeprep.host.machine import Host
from nodeprep.node.converge import Job, converge

EXAMPLES = ["nodeprep plan -c node.yaml", "nodeprep plan --check || echo 'this node has drifted'"]


def configure(parser: ArgumentParser) -> None:
    options.add_sources(parser)
    options.add_root(parser)
    options.add_json(parser)
    parser.add_argument("--check", action="store_true", help="exit 1 if anything would change")


def main(arguments: Namespace) -> int:
    host = Host(arguments.root, read_only=True)
    job = Job("plan", given=options.given_inputs(host, arguments), debug=arguments.debug)
    report = converge(host, job)
    status = output.show_report(report, as_json=arguments.json)
    return 1 if arguments.check and report.changed else status
