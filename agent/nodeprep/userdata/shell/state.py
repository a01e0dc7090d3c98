"""One shell process: its variables, functions, folder and streams."""

from __future__ import annotations

from functools import partial
from typing import Callable

from nodeprep.userdata.shell.budget import WORD_COST
from nodeprep.userdata.shell.conditions import Truth
from nodeprep.userdata.shell.syntax import Statement
from nodeprep.userdata.shell.trace import Script
from nodeprep.userdata.shell.values import UNKNOWN, Store, Value, blur
from nodeprep.userdata.shell.words import Expander
from nodeprep.userdata.shell.world import World, resolve

# What `flow` can be, beside `break` and `continue`.
EXIT = "exit"
FAIL = "exit with an error"
RETURN = "return"

# Kept among the variables, so that branches and subshells treat them alike. The space tells
# them from variables.
OPAQUE = "has read unknown code"
EXPORT_ALL = "set -a"
_EXPORTED = "export "


class Shell:
    """`stdin` is None where it is unknown, and `stdout` where nobody reads it."""

    def __init__(self, world: World, script: Script) -> None:
        self.world = world
        self.script = script
        self.position = 0
        self.variables = Store(world.budget)
        self.variables.values.update({"@": [], "PWD": "/"})
        self.functions: dict[str, tuple[Script, Statement]] = {}
        self.assigned: dict[str, int] = {}
        self.calls: list[str] = []
        # For each function under way, the values that its `local` names hide.
        self.hidden: list[dict[str, Value | None]] = []
        self.flow = ""
        # What runs now may have been skipped, by a `return` or `break` that only the node decides.
        self.unsure = False
        self.stdin: Script | None = None
        self.stdout: list[Script] | None = None
        self.expander = Expander(world.budget, self.look_up, self.assign, self._substitute)

    def run(self, statement: Statement) -> Truth:
        raise NotImplementedError

    def run_script(self, script: Script) -> Truth:
        raise NotImplementedError

    def child(self) -> Shell:
        raise NotImplementedError

    def look_up(self, name: str) -> Value | None:
        values: dict[str, Value] = self.variables.values
        if name.isdigit():
            arguments = values.get("@") or []
            if len(name) > 4 or not int(name):
                return values.get(name, UNKNOWN)
            return arguments[int(name) - 1] if int(name) <= len(arguments) else ""
        if name in ("#", "*"):
            return str(len(values.get("@") or ())) if name == "#" else values.get("@")
        if name in values:
            return values[name]
        return UNKNOWN if OPAQUE in values or name in "?$!-" else None

    def assign(self, name: str, value: Value) -> None:
        earlier = self.variables.values.get(name)
        if self.unsure and earlier is not None:
            self.charge(earlier, value)
            value = blur(earlier, value)
        self.variables.set(name, value)
        self.assigned.setdefault(name, len(self.world.trace.commands))
        if EXPORT_ALL in self.variables.values:
            self.export(name)

    def charge(self, *values: Value | None) -> None:
        """Pays for blurring these values."""
        for value in values:
            text = " ".join(value) if isinstance(value, list) else value or ""
            self.world.budget.characters(2 * len(text) + WORD_COST * (2 + text.count(" ")))

    def export(self, name: str) -> None:
        self.variables.set(_EXPORTED + name, "yes")

    def environment(self) -> dict[str, str]:
        values = self.variables.values
        self.world.budget.characters(len(values) * 4)
        names = [key[len(_EXPORTED) :] for key in values if key.startswith(_EXPORTED)]
        return {name: values[name] for name in names if isinstance(values.get(name), str)}

    def path(self, word: str) -> str:
        folder = str(self.variables.values.get("PWD"))
        self.world.budget.characters(len(folder) + len(word))
        return resolve(word, folder)

    def text_here(self, text: str) -> Script:
        """Text that the current command makes."""
        where = self.script.at(self.position)
        return Script(text, self.script.part, where, [where.line])

    def emit(self, content: Script | str) -> None:
        if self.stdout is not None:
            self.stdout.append(self.text_here(content) if isinstance(content, str) else content)

    def collect(self, pieces: list[Script]) -> Script:
        return self.world.concatenate(pieces) if pieces else self.text_here("")

    def test(self, truth: Truth) -> Truth:
        self.world.probes += truth is None
        return truth

    def in_subshell(self, run: Callable[[], Truth]) -> Truth:
        world = self.world
        outer = world.branch, world.guarded, self.unsure
        self.variables.begin()
        status = run()
        self.variables.undo()
        world.branch, world.guarded, self.unsure = outer
        status, self.flow = None if self.flow else status, ""
        return status

    def with_arguments(self, arguments: list[str] | None, run: Callable[[], Truth]) -> Truth:
        """Runs a function or a sourced file, which `return` ends."""
        world = self.world
        outer = world.branch, world.guarded, self.unsure
        earlier = self.variables.values.get("@")
        if arguments is not None:
            self.variables.set("@", arguments)
        self.hidden.append({})
        status = run()
        for name, value in self.hidden.pop().items():
            self.variables.set(name, value)
        if arguments is not None:
            self.variables.set("@", earlier)
        # An arm that left early may have had another status.
        sure = not self.unsure and not self.flow
        world.branch, world.guarded, self.unsure = outer
        if not self.flow.startswith(EXIT):
            self.flow = ""
        return status if sure else None

    def call_function(self, name: str, arguments: list[str]) -> Truth:
        if self.calls.count(name) > 1:
            return None
        outer = self.script
        self.script, body = self.functions[name]
        self.calls.append(name)
        with self.world.budget:
            status = self.with_arguments(arguments, partial(self.run, body))
        self.calls.pop()
        self.script = outer
        return status

    def spawn(self, script: Script, argv: list[str], environment: dict[str, str]) -> Truth:
        child = self.child()
        child.stdout = self.stdout
        child.variables.values.update(environment)
        child.variables.values.update({_EXPORTED + name: "yes" for name in environment})
        child.variables.values.update({"0": argv[0], "@": argv[1:], "PWD": self.path(".")})
        if OPAQUE in self.variables.values:
            child.variables.set(OPAQUE, "yes")
        child.in_subshell(partial(child.run_script, script))
        return None

    def _substitute(self, text: str) -> None:
        """Follows the commands inside `$(...)`. What they print stays unknown."""
        outer = self.stdout, self.position
        script, self.stdout = self.text_here(text), None
        self.in_subshell(partial(self.run_script, script))
        self.stdout, self.position = outer
