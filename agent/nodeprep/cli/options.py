"""Options that several commands share."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING

from nodeprep.config.errors import InputError

if TYPE_CHECKING:
    from nodeprep.host.machine import Host
    from nodeprep.node.saved import Input


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_root(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--root", default="/", metavar="DIR", help="work on a directory tree, not on this system"
    )


def add_sources(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-c",
        "--config",
        action="append",
        default=[],
        dest="sources",
        metavar="SOURCE",
        help="a file, a folder, - or imds://user-data; may be repeated",
    )
    parser.add_argument("--name", help="the name of this input, in place of its path")


def seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise ArgumentTypeError(f"must be a number of seconds, found {text!r}")
    return float(text)


def given_inputs(host: Host, arguments: Namespace) -> list[Input]:
    from nodeprep.node.inputs import read_given, under_one_name

    given = [read_given(host, source) for source in arguments.sources]
    if arguments.name is None:
        return given
    if not given or not arguments.name:
        raise InputError("--name takes a name for the input that -c gives; pass both")
    return [under_one_name(arguments.name, given)]
