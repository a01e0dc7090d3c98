"""Finds the command, runs it, and turns any error into a message and an exit status.

A command's module has `main(arguments) -> int`, where `arguments.debug` is always set, and either
`configure(parser)` or, where it reads another program's flags itself, `VERBATIM = True` and its
words in `arguments.words`. Its docstring is its help, and `EXAMPLES` ends that.
"""

from __future__ import annotations

import argparse
import gc
import os
import sys
from functools import partial
from importlib import import_module
from typing import Any, Sequence

from nodeprep.cli import output
from nodeprep.config.errors import InputError, NodeprepError, describe, suggestion
from nodeprep.version import VERSION

COMMANDS = {
    "apply": "converge the node, then hand off if the input describes a cluster",
    "plan": "show what apply would change, with diffs",
    "forget": "drop a saved input, and converge without it",
    "bootstrap": "bootstrap.sh's own flags, safe to replay, on either image",
    "disks": "setup-local-disks's own modes and flags, plus lvm",
    "inspect": "show what a user-data file asks for",
    "translate": "write the same user-data for the other image",
    "lint": "find what in a user-data file will fail, be ignored or break on replay",
    "status": "show the last runs",
    "doctor": "find why this node hasn't joined",
    "install": "hook into the image",
    "uninstall": "undo install",
    "seal": "clean the node for a snapshot",
    "schema": "print the JSON Schema of the configuration",
}
# Run by nodeprep's own units.
_INTERNAL_COMMANDS = ("boot",)
_INTERRUPTED = 130
# A given width spares argparse the import of shutil.
_FORMATTER = partial(argparse.RawDescriptionHelpFormatter, width=100)


def run() -> None:
    # A run is short and mostly imports, so frequent collections, and the one at exit, free nothing.
    gc.set_threshold(100_000)
    try:
        sys.exit(main(sys.argv[1:]))
    finally:
        gc.freeze()


def main(argv: Sequence[str]) -> int:
    words = list(argv)
    debug = words[:1] == ["--debug"]
    arguments = argparse.Namespace(debug=debug)
    try:
        status = _dispatch(words[1:] if debug else words, arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        output.error("interrupted; run it again to finish")
        return _INTERRUPTED
    except Exception as error:
        if arguments.debug:
            raise
        output.failure(describe(error), as_json=getattr(arguments, "json", False))
        return error.exit_status if isinstance(error, NodeprepError) else 1


def parser_for(name: str) -> argparse.ArgumentParser:
    command = _command(name)
    parser = argparse.ArgumentParser(
        prog=f"nodeprep {name}",
        description=command.__doc__,
        epilog="examples:\n" + "".join(f"  {line}\n" for line in command.EXAMPLES),
        formatter_class=_FORMATTER,
        allow_abbrev=False,
    )
    if hasattr(command, "configure"):
        command.configure(parser)
    parser.add_argument("--debug", action="store_true", help="show a traceback with an error")
    return parser


def _dispatch(words: list[str], arguments: argparse.Namespace) -> int:
    if not words:
        raise InputError(f"name a command\n\n{_overview()}")
    name, *rest = words
    if name in ("-h", "--help", "help", "--version"):
        print(f"nodeprep {VERSION}" if name == "--version" else _overview())
        return 0
    if name not in COMMANDS and name not in _INTERNAL_COMMANDS:
        raise InputError(f"unknown command {name!r}; {suggestion(name, COMMANDS)}")
    command = _command(name)
    if getattr(command, "VERBATIM", False) and rest not in (["-h"], ["--help"]):
        arguments.words = rest
    else:
        parser_for(name).parse_args(rest, arguments)
    status: int = command.main(arguments)
    return status


def _command(name: str) -> Any:
    return import_module(f"nodeprep.cli.{name}")


def _overview() -> str:
    commands = "".join(f"  {name:<10} {job}\n" for name, job in COMMANDS.items())
    return (
        "usage: nodeprep COMMAND [OPTIONS]\n\n"
        "Prepares an Amazon EKS node and hands it to bootstrap.sh or nodeadm.\n\n"
        f"commands:\n{commands}\n"
        "`nodeprep COMMAND --help` gives a command's options and examples."
    )
