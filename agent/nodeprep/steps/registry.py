"""The kinds of step. A module is imported only when the input or a record names it.

A kind's module has:

- `KEY`, the `config.fields.Key` for its part of `spec`, and an example in its docstring;
- `steps(value)`, the steps for that part of one document;
- if it needs it, `combine(steps)`: given its steps from all documents, the steps to run;
- if it claims anything but files, `undo(context, claim)`.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any, Iterable

from nodeprep.engine.context import Context
from nodeprep.engine.ownership import Claim
from nodeprep.engine.step import Change

# The key under `spec`, and its module in this package.
KINDS = {
    "lockFiles": "lock_files",
    "directories": "directories",
    "moves": "moves",
    "files": "files",
    "lines": "lines",
    "symlinks": "symlinks",
    "units": "units",
    "sysctl": "sysctl",
    "kernelModules": "kernel_modules",
    "packages": "packages",
    "proxy": "proxy",
    "certificates": "certificates",
    "registries": "registries",
    "labels": "labels",
    "storage": "storage.kind",
    "commands": "commands",
}


def kind(key: str) -> Any:
    return _module(KINDS[key])


def undo(context: Context, claim: Claim) -> Iterable[Change]:
    changes: Iterable[Change] = _module(claim["undo"]).undo(context, claim)
    return changes


def _module(name: str) -> Any:
    return import_module(f"nodeprep.steps.{name}")
