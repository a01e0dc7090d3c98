"""The last run as Prometheus metrics, for node_exporter's textfile collector."""

from __future__ import annotations

from typing import Any, Iterator, Mapping

from nodeprep.engine.records import Records
from nodeprep.engine.report import CHANGED, FAILED, SKIPPED, UNCHANGED
from nodeprep.handoff import gate
from nodeprep.host.files import Files
from nodeprep.version import VERSION

# node_exporter's usual folder, and Debian's. Having one is what turns the metrics on.
DIRECTORIES = ("/var/lib/node_exporter/textfile_collector", "/var/lib/prometheus/node-exporter")


def paths(files: Files) -> list[str]:
    return [f"{directory}/nodeprep.prom" for directory in DIRECTORIES if files.exists(directory)]


def write(records: Records, run: Mapping[str, Any], success: Mapping[str, Any] | None) -> None:
    text = render(records, run, success)
    for path in paths(records.files):
        records.files.write(path, text, 0o644)


def render(
    records: Records, run: Mapping[str, Any] | None, success: Mapping[str, Any] | None
) -> str:
    lines = [
        *_gauge("build_info", "The version of nodeprep.", {_label("version", VERSION): 1}),
        *_gauge(
            "gate_closed",
            "Whether the gate keeps kubelet from starting.",
            {"": int(records.files.exists(gate.PATH))},
        ),
        *_gauge(
            "last_success_timestamp_seconds",
            "When a run over all inputs last succeeded; 0 if none has.",
            {"": success["ended"] if success else 0},
        ),
        *(_of_run(run) if run else ()),
    ]
    return "\n".join(lines) + "\n"


def _of_run(run: Mapping[str, Any]) -> Iterator[str]:
    counts = dict.fromkeys((UNCHANGED, CHANGED, FAILED, SKIPPED), 0)
    # By kind, not by id: a series for each file on each node of a fleet would be too many.
    seconds: dict[str, float] = {}
    failed = {}
    for step in run["steps"]:
        counts[step["status"]] = counts.get(step["status"], 0) + 1
        kind = _label("kind", step["id"].partition(":")[0])
        seconds[kind] = round(seconds.get(kind, 0) + step["seconds"], 4)
        if step["status"] == FAILED:
            failed[_label("step", step["id"])] = 1
    by_status = {_label("status", status): count for status, count in counts.items()}
    yield from _gauge("last_run_success", "Whether the last run succeeded.", {"": int(run["ok"])})
    yield from _gauge("last_run_timestamp_seconds", "When the last run ended.", {"": run["ended"]})
    yield from _gauge("last_run_duration_seconds", "How long its steps took.", {"": run["seconds"]})
    yield from _gauge("last_run_steps", "The last run's steps, by result.", by_status)
    yield from _gauge("last_run_kind_duration_seconds", "Its time, by kind of step.", seconds)
    yield from _gauge("last_run_step_failed", "Each step that failed in the last run.", failed)


def _gauge(name: str, meaning: str, samples: Mapping[str, float]) -> Iterator[str]:
    if samples:
        yield f"# HELP nodeprep_{name} {meaning}"
        yield f"# TYPE nodeprep_{name} gauge"
        yield from (f"nodeprep_{name}{labels} {value}" for labels, value in samples.items())


def _label(name: str, value: str) -> str:
    # One byte that isn't UTF-8 would make the collector drop the whole file.
    text = value.encode(errors="replace").decode()
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'{{{name}="{escaped}"}}'
