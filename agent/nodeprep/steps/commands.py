"""The user's own commands, each with a guard that says when it is due.

commands:
  - {name: install-agent, run: /opt/agent/install.sh, creates: /opt/agent/bin/agent}
  - {name: warm-cache, run: ctr -n k8s.io images pull example.com/app:1, once: instance,
     phase: afterJoin, retries: 3}
"""

from __future__ import annotations

import json
from functools import partial
from typing import Iterator

from nodeprep.config.errors import InputError, StepError
from nodeprep.config.fields import (
    AbsolutePath,
    Choice,
    Either,
    Entry,
    Integer,
    Key,
    ListOf,
    MapOf,
    Record,
    Text,
)
from nodeprep.engine.context import Context
from nodeprep.engine.ledger import PER_INSTANCE
from nodeprep.engine.ownership import Claim
from nodeprep.engine.records import digest
from nodeprep.engine.step import Change, Phase, Skipped, Step, Unknown
from nodeprep.host import kernel

_PHASES = {
    "beforeStorage": Phase.BEFORE_STORAGE,
    "beforeJoin": Phase.BEFORE_JOIN,
    "afterJoin": Phase.AFTER_JOIN,
}
_PROGRAM = Either(Text(multiline=True, secret=True), ListOf(Text(multiline=True, secret=True)))
_VARIABLE = Text("[A-Za-z_][A-Za-z0-9_]*", "a variable's name")
KEY = Key(
    ListOf(
        Record(
            {
                "name": Key(
                    Text(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", "letters, digits, '.', '_' and '-'"),
                    "A name for the report and the journal.",
                    required=True,
                ),
                "run": Key(
                    _PROGRAM,
                    "A bash script, a script with a `#!` line, or a list of a program's words.",
                    required=True,
                ),
                "creates": Key(AbsolutePath(), "Guard: run while this path is absent."),
                "unless": Key(_PROGRAM, "Guard: run while this command fails."),
                "once": Key(
                    Choice("instance", "boot", "change"),
                    "Guard: run once an instance, once a boot, or when the command changes.",
                ),
                "watch": Key(
                    ListOf(AbsolutePath()),
                    "With `once: change`, files whose content counts as part of the command.",
                    default=[],
                ),
                "phase": Key(Choice(*_PHASES), "When it runs.", default="beforeJoin"),
                "timeoutSeconds": Key(
                    Integer(1, 86400), "When a try is ended, with all it started.", default=600
                ),
                "retries": Key(Integer(0, 100), "More tries after a failure.", default=0),
                "retryDelaySeconds": Key(Integer(0, 3600), "The pause between tries.", default=5),
                "environment": Key(
                    MapOf(_VARIABLE, Text(multiline=True)), "Its variables.", default={}
                ),
                "secretEnvironment": Key(
                    MapOf(_VARIABLE, Text(multiline=True, secret=True)),
                    "Variables whose values are hidden wherever its output is shown.",
                    default={},
                ),
            }
        )
    ),
    "Commands for what no other step does. They run in the order given, within their phase.",
)
_DONE = PER_INSTANCE + "commands"
_UNFINISHED = PER_INSTANCE + "commands.unfinished"
_RAN = "ran"
_LONGEST_WORD = 100_000  # the kernel passes a program no word over 128 KiB


class CommandStep(Step):
    needs_running_system = True

    def __init__(self, entry: Entry) -> None:
        super().__init__(f"command:{entry['name']}", entry.where)
        self._entry = entry
        self._name: str = entry["name"]
        self._variables = {**entry["environment"], **entry["secretEnvironment"]}
        self.phase = _PHASES[entry["phase"]]
        self.units = ["kubelet.service"] if self.phase == Phase.AFTER_JOIN else []
        # Output is logged by the line, so each line of a secret is one too.
        secrets = entry["secretEnvironment"].values()
        self.secrets = [line.strip() for secret in secrets for line in secret.splitlines()]
        self._validate()

    def _validate(self) -> None:
        entry = self._entry
        if all(entry[guard] is None for guard in ("creates", "unless", "once")):
            raise InputError(
                f"{self.id} has no guard, so it would run on every replay; add `creates: PATH`, "
                "`unless: COMMAND`, or `once: instance`, `boot` or `change`",
                self.where,
            )
        if entry["watch"] and entry["once"] != "change":
            raise InputError(f"{self.id} has `watch`, which needs `once: change`", self.where)
        if isinstance(entry["unless"], str) and entry["unless"].lstrip().startswith("#!"):
            raise InputError(f"`unless` of {self.id} is run by bash; drop its #! line", self.where)
        for key in ("run", "unless"):
            words = [entry[key]] if isinstance(entry[key], str) else entry[key]
            if words is not None and not "".join(words[:1]).strip():
                raise InputError(f"`{key}` of {self.id} is empty", self.where)
            if any(len(word.encode()) > _LONGEST_WORD for word in words or ()):
                raise InputError(
                    f"`{key}` of {self.id} is over {_LONGEST_WORD} bytes; "
                    "put the script under `files`, and run that",
                    self.where,
                )

    def observe(self, context: Context) -> Iterator[Change]:
        entry = self._entry
        context.owned.hold(_RAN)
        if self._is_done(context):
            return
        if self.phase == Phase.AFTER_JOIN and not _kubelet_is_active(context):
            if context.planning and context.request is not None:
                raise Unknown("runs once kubelet is active")
            raise Skipped("runs once kubelet is active")
        if entry["unless"] is not None:
            if context.planning:
                raise Unknown("runs if its `unless` fails, which a plan doesn't try")
            if self._passes_unless(context):
                context.ledger.set(_UNFINISHED, self._name, None, flush=False)
                return
        elif context.planning and entry["creates"] and _may_make_paths(context):
            raise Unknown(f"runs if {entry['creates']} is absent after the steps before it")
        yield Change("run it", partial(self._run, context))

    def _is_done(self, context: Context) -> bool:
        """Any one guard can hold the command back."""
        once, creates = self._entry["once"], self._entry["creates"]
        if once and context.ledger.section(_DONE).get(self._name) == self._occasion(context):
            return True
        # What a failed or interrupted try has made doesn't show that its work is done.
        made = creates and context.host.files.stat(creates, follow=False)
        return bool(made) and not self._is_unfinished(context)

    def _is_unfinished(self, context: Context) -> bool:
        return self._name in context.ledger.section(_UNFINISHED)

    def _occasion(self, context: Context) -> str:
        """What a `once` command runs once for."""
        entry = self._entry
        if entry["once"] != "change":
            return f"boot {context.boot}" if entry["once"] == "boot" else "instance"
        files = context.host.files
        watched = [files.exists(path) and digest(files.chunks(path)) for path in entry["watch"]]
        return digest(json.dumps([entry["run"], self._variables, watched], sort_keys=True).encode())

    def _passes_unless(self, context: Context) -> bool:
        from nodeprep.steps import scripts

        entry = self._entry
        return scripts.passes(context, entry["unless"], self._variables, entry["timeoutSeconds"])

    def _run(self, context: Context) -> None:
        from nodeprep.steps import scripts

        entry, ledger = self._entry, context.ledger
        # It may well start a unit that a step before it has written.
        context.restarts.reload_if_owed()
        ledger.set(_DONE, self._name, None, flush=False)
        ledger.set(_UNFINISHED, self._name, True)
        context.progress(f"running {self._name}")
        scripts.run(context, entry, self._variables)
        if entry["creates"] and not context.host.files.stat(entry["creates"], follow=False):
            raise StepError(
                f"it succeeded but did not create {entry['creates']}, so it would run on every "
                "replay; name a path that it makes, or use another guard"
            )
        # The mark must not reach the disk before the work that it stands for.
        for path in filter(None, ["/", entry["creates"]]):
            kernel.flush_filesystem(path.rpartition("/")[0] or "/")
        context.owned.record(_RAN, {"undo": "commands"})
        ledger.set(_UNFINISHED, self._name, None, flush=False)
        ledger.set(_DONE, self._name, self._occasion(context) if entry["once"] else None)


def _may_make_paths(context: Context) -> bool:
    """Whether a step so far does what a plan can't rehearse."""
    runs_command = any(step.startswith("command:") for step in context.changed)
    return runs_command or bool(context.unforeseeable)


def _kubelet_is_active(context: Context) -> bool:
    host = context.host
    is_snap = host.files.exists("/snap/kubelet-eks")
    name = "snap.kubelet-eks.daemon.service" if is_snap else "kubelet.service"
    return host.has_systemd and host.systemd.unit(name).active


def steps(entries: list[Entry]) -> list[Step]:
    return [CommandStep(entry) for entry in entries]


def undo(context: Context, claim: Claim) -> list[Change]:
    context.note("what the command did stays")
    return []
