"""Drop a saved input, and converge without it. `nodeprep status` lists the names."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from nodeprep.cli import options, output
from nodeprep.host.machine import Host
from nodeprep.node.converge import Job, converge

EXAMPLES = ["nodeprep forget /etc/node.yaml"]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the input's path, or its --name")
    options.add_root(parser)
    options.add_json(parser)


def main(arguments: Namespace) -> int:
    job = Job("forget", forget=arguments.name, debug=arguments.debug, show_progress=output.progress)
    return output.show_report(converge(Host(arguments.root), job), as_json=arguments.json)
