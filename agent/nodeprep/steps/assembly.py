"""Turns `NodePrep` documents into steps. A later document overrides an earlier one, by step id."""

from __future__ import annotations

from typing import Iterable

from nodeprep.config.errors import InputError
from nodeprep.config.fields import Schema, refuse, unknown_key
from nodeprep.config.nodes import Node
from nodeprep.engine.ordering import refuse_conflicts
from nodeprep.engine.records import DIRECTORY, SECRETS_DIRECTORY
from nodeprep.engine.step import Step
from nodeprep.host.paths import is_within
from nodeprep.steps.registry import KINDS, kind
from nodeprep.userdata.documents import NODEPREP_API_VERSION

_TOP_LEVEL_KEYS = dict.fromkeys(["apiVersion", "kind", "metadata", "spec"])
_RESERVED = {
    "/proc": "is the kernel's; use `sysctl`",
    "/sys": "is the kernel's; write to it with a command and `once: boot`",
    DIRECTORY: "holds nodeprep's records; choose another path",
    SECRETS_DIRECTORY: "holds nodeprep's records; choose another path",
}


def assemble(documents: Iterable[Node]) -> tuple[list[Step], list[str]]:
    """The steps of all documents, and a notice for each entry that another overrides."""
    by_kind: dict[str, dict[str, Step]] = {}
    notices = []
    for document in documents:
        for key, steps in document_steps(document).items():
            chosen = by_kind.setdefault(key, {})
            for step in steps:
                if step.id in chosen:
                    notices.append(f"{step.id} at {step.where} overrides {chosen[step.id].where}")
                chosen[step.id] = step
    combined: list[Step] = []
    for key in KINDS:
        if key in by_kind:
            combined += getattr(kind(key), "combine", list)(list(by_kind[key].values()))
    refuse_conflicts(combined)
    return combined, notices


def document_steps(document: Node) -> dict[str, list[Step]]:
    """One document's steps, by their key under `spec`."""
    for key, node in document.value.items():
        if key not in _TOP_LEVEL_KEYS:
            raise unknown_key(key, "a NodePrep document", _TOP_LEVEL_KEYS, node.where)
    spec = document.get("spec")
    if spec is None or spec.value is None:
        return {}
    if not isinstance(spec.value, dict):
        refuse(spec, "spec", "a mapping", secret=True)
    steps = {}
    for key, node in spec.value.items():
        if key not in KINDS:
            raise unknown_key(key, "spec", KINDS, node.where)
        if node.value is not None:
            steps[key] = list(kind(key).steps(kind(key).KEY.field.parse(node, f"spec.{key}")))
            _refuse_repeats(steps[key])
            _refuse_reserved_paths(steps[key])
    return steps


def schema() -> Schema:
    """What can be said of a document without running it; `document_steps` checks more."""
    kinds = {}
    for key in KINDS:
        declared = kind(key).KEY
        kinds[key] = {
            "description": declared.doc,
            "anyOf": [declared.field.schema(), {"type": "null"}],
        }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "NodePrep",
        "type": "object",
        "properties": {
            "apiVersion": {"const": NODEPREP_API_VERSION},
            "kind": {"const": "NodePrep"},
            "metadata": {"description": "Not read."},
            "spec": {
                "type": ["object", "null"],
                "properties": kinds,
                "additionalProperties": False,
            },
        },
        "required": ["apiVersion", "kind"],
        "additionalProperties": False,
    }


def _refuse_repeats(steps: list[Step]) -> None:
    first: dict[str, Step] = {}
    for step in steps:
        if first.setdefault(step.id, step) is not step:
            problem = f"{step.id} is given twice, first at {first[step.id].where}; keep one"
            raise InputError(problem, step.where)


def _refuse_reserved_paths(steps: list[Step]) -> None:
    for step in steps:
        for path in step.paths if step.placed_by_path else ():
            for directory, problem in _RESERVED.items():
                if is_within(path, directory):
                    raise InputError(f"{step.id}: {directory} {problem}", step.where)
