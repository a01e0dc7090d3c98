"""Show the last runs, with each step's result and time, and each cluster setting's source."""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace
from typing import Any, Iterator

from nodeprep.cli import options, output
from nodeprep.cli.output import coloured, printable
from nodeprep.diagnose.status import records_of, status
from nodeprep.host.machine import Host
from nodeprep.node import history, metrics

EXAMPLES = (
    "nodeprep status",
    "nodeprep status --all",
    "nodeprep status --json | jq '.runs[0].steps'",
    "nodeprep status --metrics",
)
_COLOURS = {"unchanged": "dim", "changed": "yellow", "failed": "red"}


def configure(parser: ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--all", action="store_true", help="show every step of every kept run")
    form.add_argument("--json", action="store_true", help="print one JSON object")
    form.add_argument("--metrics", action="store_true", help="print Prometheus metrics")
    options.add_root(parser)


def main(arguments: Namespace) -> int:
    records = records_of(Host(arguments.root, read_only=True))
    if arguments.metrics:
        latest, success = history.latest(records), history.last_success(records)
        print(metrics.render(records, latest, success), end="")
    elif arguments.json:
        output.show_json(status(records))
    else:
        print("\n".join(_lines(status(records), everything=arguments.all)))
    return 0


def _lines(found: dict[str, Any], *, everything: bool) -> Iterator[str]:
    if found["gate"]["closed"]:
        reason = printable(found["gate"]["reason"].partition("\n")[0])
        yield f"{coloured('The gate is closed', 'red')}, so kubelet will not start: {reason}\n"
    if not found["runs"]:
        yield "nodeprep has not run on this instance"
        return
    yield "Runs, newest first"
    whole = next(filter(history.speaks_for_node, found["runs"]), None)
    for run in found["runs"]:
        yield from _run_lines(run, in_full=everything or run is whole)
    if found["inputs"]:
        yield "\nSaved inputs"
        yield from (f"  {printable(name)}" for name in found["inputs"])
    if found["settings"]:
        yield "\nCluster and kubelet settings"
        yield from map(_setting_line, found["settings"])


def _run_lines(run: dict[str, Any], *, in_full: bool) -> Iterator[str]:
    ended = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(run["ended"]))
    outcome = coloured("ok", "green") if run["ok"] else coloured("failed", "red")
    command = f"{run['command']} ({run['slot']})" if run["slot"] else run["command"]
    yield f"  {ended}  {command}: {outcome}, {run['changed']} changed, {run['seconds']:.2f} s"
    for step in run["steps"]:
        if in_full or step["status"] == "failed":
            result = coloured(f"{step['status']:<9}", _COLOURS.get(step["status"], "cyan"))
            detail = step["detail"] if in_full else step["detail"].partition("\n")[0]
            text = printable(f"{step['id']}  {detail}".rstrip()).replace("\n", "\n        ")
            yield f"    {result} {step['seconds']:7.3f} s  {text}"
    for notice in run["notices"] if in_full else ():
        yield f"    {coloured('notice', 'cyan')}    {printable(notice)}"


def _setting_line(setting: dict[str, Any]) -> str:
    losers = (f", over {each['value']} from {each['source']}" for each in setting["overrides"])
    origin = coloured(printable(f"from {setting['source']}{''.join(losers)}"), "dim")
    return f"  {printable(setting['setting'] + ': ' + setting['value'])}  {origin}"
