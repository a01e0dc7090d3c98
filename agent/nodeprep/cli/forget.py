"""Drop a saved input, and converge without it. `nodeprep status` lists the names."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace

from nodeprep.cli import options, output
from nodeprep.host.machine import Host
from nodeprep.node.converge import Job, converge
from nodeprep.node.saved import SavedInputs, open_records

EXAMPLES = ["nodeprep forget /etc/node.yaml"]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the input's path, or its --name")
    options.add_root(parser)
    options.add_json(parser)


def main(arguments: Namespace) -> int:
    host, name = Host(arguments.root), arguments.name
    # `apply -c` saves a relative path under its absolute one.
    saved = SavedInputs(open_records(host)).names if host.privileged or not host.live else []
    if name not in saved and os.path.abspath(name) in saved:
        name = os.path.abspath(name)
    job = Job("forget", forget=name, debug=arguments.debug, show_progress=output.progress)
    return output.show_report(converge(host, job), as_json=arguments.json)
