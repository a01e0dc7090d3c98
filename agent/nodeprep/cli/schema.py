"""Print the JSON Schema of a NodePrep document, for editors and for checks in CI."""

from __future__ import annotations

from argparse import Namespace

from nodeprep.cli import output
from nodeprep.steps.assembly import schema

EXAMPLES = ["nodeprep schema > nodeprep.schema.json"]


def main(arguments: Namespace) -> int:
    output.show_json(schema())
    return 0
