"""Show what a user-data file asks for. It runs none of it, and needs no root and no network."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any, Iterator

from nodeprep.cli import options, output
from nodeprep.engine.redaction import Redactor
from nodeprep.host.sources import read_source
from nodeprep.userdata import parts
from nodeprep.userdata.boot import Boot
from nodeprep.userdata.joins import KEYS, Summary
from nodeprep.userdata.shell.values import shown
from nodeprep.userdata.shell.world import BOOTSTRAP_SH

EXAMPLES = ["nodeprep inspect user-data.txt", "base64 user-data.txt | nodeprep inspect - --json"]

_NEVER_RUN_IT = ("echo", "printf", "cp", "mv", "cat", "diff", "[", "test")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="user-data in any encoding, or -")
    options.add_json(parser)


def main(arguments: Namespace) -> int:
    boot = Boot(parts.read_user_data(read_source(arguments.file), arguments.file))
    boot.refuse_unreadable()
    summary = Summary(boot)
    redact = Redactor()
    redact.add(summary.request.secrets())
    if arguments.json:
        values = summary.as_json()
        output.show_json({k: redact(v) if k == "endpoint" else v for k, v in values.items()})
    else:
        print(output.printable(redact("\n".join(_lines(boot, summary)))))
    for warning in _warnings(boot, summary):
        output.progress(redact(shown(warning)))
    return 0


def _lines(boot: Boot, summary: Summary) -> Iterator[str]:
    foreign = boot.user_data.foreign
    yield _row("style", f"foreign ({foreign}; no values are read)" if foreign else summary.style)
    for key in KEYS:
        if key in summary.unresolved:
            yield _row(key, "(unresolved: known only at boot)")
        elif key in summary.values:
            for index, text in enumerate(_texts(key, summary.values[key])):
                yield _row("" if index else key, text)
    for join in summary.joins:
        yield _row("call" if join.command else "NodeConfig", str(join.where))
    for conflict in summary.request.conflicts():
        yield _row("conflict", conflict)


def _row(name: str, text: str) -> str:
    return f"{name.replace('_', ' '):<22} {text}"


def _texts(key: str, value: Any) -> list[str]:
    if key == "certificate_authority":
        return [f"{len(value)} characters of base64"]
    if isinstance(value, dict):
        return [f"{label}={text}" for label, text in sorted(value.items())]
    return value if isinstance(value, list) else [str(value)]


def _warnings(boot: Boot, summary: Summary) -> Iterator[str]:
    """What may make the answer differ from what the author meant."""
    if not boot.user_data.parts:
        yield f"{boot.user_data.source}: is empty"
    for part in boot.user_data.parts:
        if part.kind == parts.OTHER and not boot.user_data.foreign:
            yield f"{part.where}: this is no script, cloud-config or document, and is not read"
    for command in boot.trace.commands if not boot.calls else ():
        if BOOTSTRAP_SH in command.argv[1:-1] and command.name not in _NEVER_RUN_IT:
            yield f"{command.where}: if {command.name} runs bootstrap.sh, that call is not read"
    for config in boot.cloud_configs:
        yield from map(str, config.problems)
    for _, _, where, problem in boot.syntax_faults():
        yield f"{where}: {problem}"
    for join in summary.joins:
        yield from map(str, join.source.problems)
