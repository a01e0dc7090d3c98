"""Find why this node has not joined its cluster, the first cause first. It changes nothing.

Exits 1 if it finds anything.
"""

from __future__ import annotations

import os
import time
from argparse import ArgumentParser, Namespace
from typing import Any, Iterator

from nodeprep.cli import options, output
from nodeprep.cli.output import coloured, printable
from nodeprep.config.errors import InputError
from nodeprep.diagnose.doctor import bundle, examination
from nodeprep.diagnose.doctor.facts import Facts

EXAMPLES = (
    "nodeprep doctor",
    "nodeprep doctor --json | jq -r '.findings[0].cause'",
    "nodeprep doctor --bundle /tmp/node.tar.gz",
)
_COLOURS = {"ok": "green", "problem": "red", "skipped": "dim", "unknown": "yellow"}
_LONGEST_TIMEOUT = 3600


def configure(parser: ArgumentParser) -> None:
    options.add_json(parser)
    parser.add_argument(
        "--bundle",
        nargs="?",
        const="",
        metavar="FILE",
        help="also write an archive for support, without secrets; by default to this folder",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=examination.SECONDS,
        metavar="SECONDS",
        help="the limit for all checks together (default: %(default)g)",
    )


def main(arguments: Namespace) -> int:
    if not 0 < arguments.timeout <= _LONGEST_TIMEOUT:
        raise InputError(f"--timeout takes seconds above 0 and up to {_LONGEST_TIMEOUT}")
    path = None
    if arguments.bundle is not None:
        default = time.strftime("nodeprep-bundle-%Y%m%dT%H%M%SZ.tar.gz", time.gmtime())
        path = os.path.abspath(arguments.bundle or default)
        bundle.check_destination(path)
    facts = Facts(os.environ, arguments.timeout)
    diagnosis = examination.examine(facts, debug=arguments.debug)
    if not arguments.json:
        print("\n".join(_lines(diagnosis)), flush=True)
    if path:
        bundle.write(facts, diagnosis, path)
        output.progress(f"wrote {path}")
    if arguments.json:
        output.show_json({**diagnosis, "bundle": path} if path else diagnosis)
    return 0 if diagnosis["ok"] else 1


def _lines(diagnosis: dict[str, Any]) -> Iterator[str]:
    for number, finding in enumerate(diagnosis["findings"], 1):
        message = printable(finding["message"]).replace("\n", "\n     ")
        yield f"{number}. {coloured(finding['cause'], 'red')}: {message}"
        yield f"   fix: {printable(finding['fix'])}\n"
    for check in diagnosis["checks"]:
        status = coloured(f"{check['status']:<8}", _COLOURS[check["status"]])
        yield f"{status} {check['check']:<17} {printable(check['detail'])}".rstrip()
    if diagnosis["ok"]:
        yield "\nno problem found"
