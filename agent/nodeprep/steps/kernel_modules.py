"""Kernel modules, loaded now and on every boot.

kernelModules:
  - br_netfilter
  - {name: nf_conntrack, options: {hashsize: 131072}}
"""

from __future__ import annotations

from functools import partial
from typing import Iterator

from nodeprep.config.errors import Where
from nodeprep.config.fields import Either, Entry, Key, ListOf, Located, MapOf, Record, Text
from nodeprep.engine.context import Context
from nodeprep.engine.ownership import Claim
from nodeprep.engine.step import Change, Phase, Step
from nodeprep.host import kernel
from nodeprep.steps.managed import managed_file

_NAME = Text(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", "a module's name, such as br_netfilter")
_OPTIONS = MapOf(_NAME, Text(r"[A-Za-z0-9_.,:/+=-]+", "letters, digits and _.,:/+=-"))
KEY = Key(
    ListOf(
        Located(
            Either(
                _NAME,
                Record(
                    {
                        "name": Key(_NAME, "The module.", required=True),
                        "options": Key(_OPTIONS, "Its parameters, for when it loads.", default={}),
                    }
                ),
            )
        )
    ),
    "Kernel modules to keep loaded.",
)
_LOADED = "loaded"


class ModuleStep(Step):
    phase = Phase.KERNEL_MODULES

    def __init__(self, name: str, options: dict[str, str], where: Where) -> None:
        super().__init__(f"kernelModule:{kernel.module_name(name)}", where)
        self._name = kernel.module_name(name)
        self._options = " ".join(f"{key}={value}" for key, value in options.items())

    def observe(self, context: Context) -> Iterator[Change]:
        host, name = context.host, self._name
        claim = context.owned.hold(_LOADED) or {}
        modules = claim.get("modules") or [name]
        present = host.live and all(kernel.has_module(host, each) for each in modules)
        if self._options:
            path, line = f"/etc/modprobe.d/nodeprep-{name}.conf", f"options {name} {self._options}"
            for change in managed_file(context, path, line + "\n"):
                yield change
                if present:
                    context.note("it is loaded already, so the options count from the next boot")
        # Loading goes first, so that a name which is no module is never left for the next boot.
        if host.live and not present:
            yield Change(f"load {name}", partial(self._load, context))
        yield from managed_file(context, f"/etc/modules-load.d/nodeprep-{name}.conf", name + "\n")

    def _load(self, context: Context) -> None:
        host, name = context.host, self._name
        kernel.load_module(host, name)
        modules = [name] if kernel.has_module(host, name) else kernel.modules_of_alias(host, name)
        context.owned.record(_LOADED, {"undo": "kernel_modules", "modules": modules})


def steps(items: list[tuple[str | Entry, Where]]) -> list[Step]:
    return [
        ModuleStep(item, {}, where)
        if isinstance(item, str)
        else ModuleStep(item["name"], item["options"], where)
        for item, where in items
    ]


def undo(context: Context, claim: Claim) -> list[Change]:
    # Unloading takes the module's interfaces and rules from whatever has come to use them.
    context.note(f"{', '.join(claim['modules'])} stays loaded until the next boot")
    return []
