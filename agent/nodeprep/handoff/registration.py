"""Labels and taints count only when a Node first registers, so a later change has to be told."""

from __future__ import annotations

import os
from typing import Any, Iterable, Mapping

from nodeprep.cluster.request import Request
from nodeprep.config.errors import Where
from nodeprep.engine.context import Context
from nodeprep.handoff import gate, image
from nodeprep.host import ancestry

_KEY = "registered"


def remember_running(context: Context, request: Request) -> None:
    """On a node that joined without nodeprep, kubelet's own flags say what it registered with."""
    known = _KEY in context.ledger.section(gate.NODE_SECTION)
    if not known and gate.has_joined(context):
        from nodeprep.cluster.kubelet import KubeletArgs

        running = KubeletArgs()
        running.read(_kubelet_words(context), Where("kubelet"))
        if running.flags:
            _remember(context, request.name, running.labels, running.taints.values())


def compare(context: Context, request: Request) -> None:
    earlier = context.ledger.section(gate.NODE_SECTION).get(_KEY)
    now = _remember(context, request.name, request.labels, request.taints)
    if (
        gate.has_joined(context)
        and earlier
        and earlier["cluster"] == request.name
        and earlier != now
    ):
        commands = kubectl_commands(_node_name(context), earlier, now)
        context.note(
            "the Node is already registered, and kubelet sets labels and taints only then; "
            f"to apply the change, run: {' && '.join(commands)}"
        )


def kubectl_commands(node: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    labels = [
        f"{key}={text}" for key, text in new["labels"].items() if old["labels"].get(key) != text
    ]
    labels += [f"{key}-" for key in old["labels"] if key not in new["labels"]]
    kept = {_taint_identity(taint) for taint in new["taints"]}
    taints = [taint for taint in new["taints"] if taint not in old["taints"]]
    taints += [f"{name}-" for name in map(_taint_identity, old["taints"]) if name not in kept]
    return [
        f"kubectl {verb} node {node} --overwrite {' '.join(words)}"
        for verb, words in (("label", labels), ("taint", taints))
        if words
    ]


def _taint_identity(taint: str) -> str:
    key_and_value, _, effect = taint.rpartition(":")
    return f"{key_and_value.partition('=')[0]}:{effect}"


def _remember(
    context: Context, cluster: str, labels: Mapping[str, str], taints: Iterable[object]
) -> dict[str, Any]:
    facts = {
        "cluster": cluster,
        "labels": dict(sorted(labels.items())),
        "taints": sorted(map(str, taints)),
    }
    context.ledger.set(gate.NODE_SECTION, _KEY, facts, flush=False)
    return facts


def _kubelet_words(context: Context) -> list[str]:
    unit = context.host.systemd.unit(image.kubelet_unit(context.host.files))
    return ancestry.command_line(int(unit.properties.get("MainPID") or 0))[1:]


def _node_name(context: Context) -> str:
    flag = "--hostname-override="
    given = [word[len(flag) :] for word in _kubelet_words(context) if word.startswith(flag)]
    return given[-1] if given else os.uname().nodename
