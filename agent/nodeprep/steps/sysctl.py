"""Kernel settings, in force now and after every boot.

sysctl:
  vm.max_map_count: 262144
  net.ipv4.ip_local_port_range: 1024 65000
"""

from __future__ import annotations

from functools import partial
from typing import Generator, Iterator

from nodeprep.config.errors import InputError, StepError, Where
from nodeprep.config.fields import Key, Located, MapOf, Text
from nodeprep.engine.context import Context
from nodeprep.engine.ownership import Claim
from nodeprep.engine.step import Change, Phase, Step, Unknown
from nodeprep.host import kernel
from nodeprep.steps.managed import managed_file

KEY = Key(
    MapOf(
        Text(r"[a-z]+(?:[./][A-Za-z0-9_@:-]+)+", "a kernel setting such as vm.max_map_count"),
        Located(Text()),
    ),
    "Kernel settings and their values.",
)
_LONGEST_NAME = 200  # it is part of a file's name
_LIVE = "live value"


class SysctlStep(Step):
    phase = Phase.SYSCTL

    def __init__(self, name: str, value: str, where: Where) -> None:
        if len(name) > _LONGEST_NAME:
            raise InputError(f"a sysctl's name has at most {_LONGEST_NAME} characters", where)
        is_path = "/" in name.partition(".")[0]
        self._name = name.translate(kernel.SWAP_SEPARATORS) if is_path else name
        self._value = " ".join(value.split())
        super().__init__(f"sysctl:{self._name}", where)
        if self._value.lower() in ("true", "false"):
            raise InputError(f"the kernel takes 1 or 0 for {name}, not {self._value}", where)
        if self._value.endswith("\\"):
            raise InputError(f"the value of {name} can't end with a backslash", where)

    def observe(self, context: Context) -> Iterator[Change]:
        # The kernel goes first, so that a value which it refuses is never left for the next boot.
        known = True
        if context.host.live:
            known = yield from self._set_live(context)
        # After 99-sysctl.conf, which is /etc/sysctl.conf and holds the image's own values.
        path = f"/etc/sysctl.d/zz-nodeprep-{self._name.replace('/', '+')}.conf"
        yield from managed_file(context, path, f"{self._name} = {self._value}\n")
        if not known:
            raise Unknown("the setting may come with a module that is yet to be loaded")

    def _set_live(self, context: Context) -> Generator[Change, None, bool]:
        name, value = self._name, self._value
        claim = context.owned.hold(_LIVE)
        found = kernel.read_setting(context.host, name)
        if found is None and context.planning and _may_bring_settings(context):
            return False
        if found is None:
            raise StepError(
                f"this kernel has no setting {name}; check the name, and if it belongs to a "
                "module, list that under kernelModules"
            )
        if found == value or (claim and claim["reads"].get(value) == found):
            return True
        # `reads` has nodeprep's values as the kernel shows them: it shows 0x10 as 16.
        claim = claim or {"undo": "sysctl", "name": name, "original": found, "reads": {}}
        yield Change(
            f"set {name} from {found or 'nothing'} to {value or 'nothing'}",
            partial(kernel.write_setting, context.host, name, value),
            claim=(_LIVE, {**claim, "reads": {**claim["reads"], value: value}}),
        )
        if not context.planning:
            reads = {value: kernel.read_setting(context.host, name)}
            context.owned.record(_LIVE, {**claim, "reads": reads})
        return True


def _may_bring_settings(context: Context) -> bool:
    loads_module = any(step.startswith("kernelModule:") for step in context.changed)
    return loads_module or bool(context.unforeseeable)


def steps(settings: dict[str, tuple[str, Where]]) -> list[Step]:
    return [SysctlStep(name, value, where) for name, (value, where) in settings.items()]


def undo(context: Context, claim: Claim) -> Iterator[Change]:
    name, original = claim["name"], claim["original"]
    found = kernel.read_setting(context.host, name) if context.host.live else None
    if found in (None, original):
        return
    if found in claim["reads"].values():
        yield Change(f"set {name} back to {original}", partial(_restore, context, name, original))
    else:
        context.note(f"{name} stays {found}, because something else has set it since")


def _restore(context: Context, name: str, original: str) -> None:
    try:
        kernel.write_setting(context.host, name, original)
    except StepError as error:
        # Some settings, such as kernel.modules_disabled, go one way only.
        context.note(f"{error}, so it stays until the next boot")
