"""Write the same user-data for the other image, on standard output.

What has no counterpart there is listed on standard error, with what to use instead, and the exit
status is then 1.
"""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace

from nodeprep.cli import output
from nodeprep.engine.redaction import Redactor
from nodeprep.host.sources import read_source
from nodeprep.userdata.shell.values import shown
from nodeprep.userdata.translate.translation import GIVEN_BY, TARGETS, translate

EXAMPLES = [
    "nodeprep translate al2.sh --to nodeconfig --service-cidr 10.100.0.0/16 > al2023.mime",
    "nodeprep translate al2023.mime --to bootstrap.sh",
]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="user-data in any encoding, or -")
    parser.add_argument("--to", required=True, choices=TARGETS, help="the form to write")
    for field, flag in GIVEN_BY.items():
        parser.add_argument(flag, dest=flag, metavar="VALUE", help=f"the value for {field}")


def main(arguments: Namespace) -> int:
    values = {flag: getattr(arguments, flag) for flag in GIVEN_BY.values()}
    given = {flag: value for flag, value in values.items() if value is not None}
    result = translate(read_source(arguments.file), arguments.file, arguments.to, given)
    if hasattr(sys.stdout, "buffer"):
        sys.stdout.buffer.write(result.data)
    else:
        sys.stdout.write(result.data.decode(errors="replace"))
    sys.stdout.flush()
    redact = Redactor()
    redact.add(result.secrets)
    for note in result.notes:
        output.progress(redact(shown(note)))
    for loss in result.losses:
        output.error(redact(shown(loss)))
    if result.losses:
        output.error(
            f"the translation is incomplete in {len(result.losses)} place(s), listed above"
        )
    return 1 if result.losses else 0
