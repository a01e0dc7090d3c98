"""systemd units: their files and drop-ins, and whether they are enabled and running.

units:
  - name: example.service
    content: |
      [Service]
      ExecStart=/bin/sleep infinity
      [Install]
      WantedBy=multi-user.target
    enabled: true
    state: started
  - name: containerd.service
    dropIns:
      - {name: 50-limits.conf, content: "[Service]\\nLimitNOFILE=65536\\n"}
"""

from __future__ import annotations

import os
from typing import Iterable, Iterator

from nodeprep.config.errors import InputError, StepError
from nodeprep.config.fields import Boolean, Choice, Entry, Key, ListOf, Record, Text, UnitName
from nodeprep.engine.context import Context
from nodeprep.engine.ownership import Claim
from nodeprep.engine.step import Change, Phase, Step, Use
from nodeprep.host.systemd import UNIT_DIRECTORY
from nodeprep.steps import managed, unit_states

_DROP_IN = {
    "name": Key(
        Text("[A-Za-z0-9_][A-Za-z0-9_.@-]{0,200}", "a file name such as 50-limits.conf"),
        "Its file name; `.conf` is added if it is missing.",
        required=True,
    ),
    "content": Key(Text(multiline=True), "Its text.", required=True),
}
_ENTRY = {
    "name": Key(UnitName(template=True), "The unit; a bare name is a service's.", required=True),
    "content": Key(Text(multiline=True), "Its unit file, for /etc/systemd/system."),
    "dropIns": Key(ListOf(Record(_DROP_IN)), "Files that add to the unit.", default=()),
    "enabled": Key(Boolean(), "Whether it starts at boot. This alone doesn't start it now."),
    "state": Key(Choice("started", "stopped"), "Whether it runs now."),
    "masked": Key(Boolean(), "Whether nothing at all can start it."),
    "restartOnChange": Key(
        Boolean(),
        "Restart a running service, socket, timer or path unit when its files change.",
        default=True,
    ),
    "secret": Key(
        Boolean(), "Give its files mode 0600, and keep them out of diffs.", default=False
    ),
}
KEY = Key(ListOf(Record(_ENTRY)), "systemd units. What an entry leaves out stays as it is.")
# Restarting a mount, a slice or a target would take down all that depends on it.
_RESTARTABLE = (".service", ".socket", ".timer", ".path")


class UnitFileStep(Step):
    """A unit's file or one of its drop-ins. Each is a step, so that sources add up."""

    phase = Phase.PATHS
    placed_by_path = True

    def __init__(self, unit: Entry, drop_in: Entry | None = None) -> None:
        name = unit["name"]
        if drop_in is None:
            step_id, self._path = f"unitFile:{name}", f"{UNIT_DIRECTORY}/{name}"
        else:
            file = drop_in["name"] + ("" if drop_in["name"].endswith(".conf") else ".conf")
            step_id, self._path = f"dropIn:{name}/{file}", f"{UNIT_DIRECTORY}/{name}.d/{file}"
        entry = unit if drop_in is None else drop_in
        super().__init__(step_id, entry.where)
        self.paths = {self._path: Use.FILE}
        self._content: str = entry["content"]
        self._secret: bool = unit["secret"]
        restarts = unit["restartOnChange"] and name.endswith(_RESTARTABLE) and "@." not in name
        self._restarts = [name] if restarts else []
        if not any(line.lstrip().startswith("[") for line in self._content.splitlines()):
            problem = f"the content of {step_id} has no section; start it with one like [Service]"
            raise InputError(problem, entry.where)

    def observe(self, context: Context) -> Iterable[Change]:
        target = context.host.files.read_link(self._path)
        if target is not None:
            found = "masked" if target == os.devnull else f"a link to {target}"
            raise StepError(f"{self._path} is {found}; remove that link first")
        return managed.managed_file(
            context,
            self._path,
            self._content,
            mode=0o600 if self._secret else 0o644,
            restarts=self._restarts,
            undo="units",
        )


def steps(entries: list[Entry]) -> list[Step]:
    found: list[Step] = []
    for entry in entries:
        own: list[Step] = [UnitFileStep(entry)] if entry["content"] is not None else []
        own += [UnitFileStep(entry, drop_in) for drop_in in entry["dropIns"]]
        if any(entry[key] is not None for key in ("enabled", "state", "masked")):
            _check_state(entry)
            own.append(unit_states.UnitStep(entry))
        if not own:
            problem = f"nothing is asked of {entry['name']}; add content, dropIns, enabled or state"
            raise InputError(problem, entry.where)
        found += own
    return found


def combine(steps: list[Step]) -> list[Step]:
    states = [step for step in steps if isinstance(step, unit_states.UnitStep)]
    return [unit_states.ReloadStep(states), *steps] if states else steps


def undo(context: Context, claim: Claim) -> Iterator[Change]:
    """A unit whose only file is about to go is first stopped and disabled."""
    directory, name = os.path.split(claim["path"])
    changes = managed.undo(context, claim)
    first = next(changes, None)
    if first is None:
        return
    is_unit = directory == context.host.files.resolve(UNIT_DIRECTORY) and "@." not in name
    if is_unit and "original" not in claim and context.host.has_systemd:
        yield from unit_states.retire(context, name)
        if not unit_states.has_stock_file(context, name):
            first.restarts = ()
    yield first
    yield from changes


def _check_state(entry: Entry) -> None:
    name = entry["name"]
    if "@." in name:
        problem = f"{name} is a template; name an instance, such as {name.replace('@.', '@one.')}"
    elif name == "kubelet.service" and (entry["state"] or entry["masked"]):
        problem = (
            "kubelet is started by the hand-off, once the node is ready; drop state and masked"
        )
    elif entry["masked"] and (entry["enabled"] or entry["state"] == "started" or entry["content"]):
        problem = f"{name} can't be masked and also be enabled, started or given content"
    else:
        return
    raise InputError(problem, entry.where)
