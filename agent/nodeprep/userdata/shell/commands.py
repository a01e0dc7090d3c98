"""Follows one simple command: its assignments, redirections and wrappers, and the builtins."""

from __future__ import annotations

import re
from functools import partial
from typing import Callable

from nodeprep.userdata.shell import programs, tools
from nodeprep.userdata.shell.conditions import Truth, decide
from nodeprep.userdata.shell.state import EXIT, EXPORT_ALL, FAIL, OPAQUE, RETURN, Shell
from nodeprep.userdata.shell.syntax import Redirect, Statement
from nodeprep.userdata.shell.trace import Command, Output, Script
from nodeprep.userdata.shell.values import UNKNOWN, Value
from nodeprep.userdata.shell.wrappers import ASSIGNMENT, Invocation

_DECLARATIONS = ("export", "local", "declare", "typeset", "readonly")
_NAME = re.compile(r"[A-Za-z_]\w*", re.A)


def run(shell: Shell, statement: Statement) -> Truth:
    words = statement.words
    count = next((i for i, word in enumerate(words) if not ASSIGNMENT.match(word)), len(words))
    if count == len(words):
        before = len(shell.world.trace.commands)
        for index in range(count):
            _assign(shell, statement, index)
        status = True if len(shell.world.trace.commands) == before else None
        return redirected(shell, statement, lambda: status) if statement.redirects else status
    if words[count] in _DECLARATIONS:
        return _declare(shell, statement, count)
    fields = [field for word in words[count:] for field in shell.expander.fields(word)]
    invocation = Invocation(fields)
    for word in reversed(words[:count]):
        name, _, value = word.partition("=")
        invocation.assignments.setdefault(name, shell.expander.text(value))
    shell.position = statement.start
    command = Command(invocation.argv, shell.script, statement)
    world = shell.world
    outer = world.guarded, world.detached
    background = shell.script.text[statement.end : statement.end + 8].lstrip(" ")
    world.guarded |= invocation.once
    world.detached |= invocation.detached or (background[:1] == "&" and background[:2] != "&&")
    world.record(command)
    status = redirected(shell, statement, partial(_dispatch, shell, command, invocation), command)
    world.detached = outer[1]
    if invocation.once:
        world.guarded = outer[0]
    if invocation.replaces_shell and command.argv:
        shell.flow = EXIT
    return status


def redirected(
    shell: Shell, statement: Statement, body: Callable[[], Truth], command: Command | None = None
) -> Truth:
    outer = shell.stdin, shell.stdout
    target = None
    for redirect in statement.redirects:
        if redirect.operator in ("<", "<<<") and redirect.descriptor in ("", "0"):
            shell.stdin = _input(shell, redirect)
        elif redirect.operator in (">", ">>", ">|", "&>", "&>>") and redirect.descriptor in "1":
            path = shell.path(shell.expander.text(redirect.word))
            target = Output(path, redirect.operator.endswith(">>"))
            shell.stdout = []
        elif redirect.operator == ">&" and redirect.descriptor in "1":
            shell.stdout = []
    printed = shell.stdout
    status = body()
    shell.position = statement.start
    if target:
        if command is None:
            command = Command([], shell.script, statement)
            shell.world.record(command)
        tools.write(shell, command, target, shell.collect(printed or []))
    shell.stdin, shell.stdout = outer
    return status


def _input(shell: Shell, redirect: Redirect) -> Script | None:
    heredoc = redirect.heredoc
    if heredoc:
        where = shell.script.at(heredoc.start)
        text = shell.expander.body(heredoc.body) if heredoc.expands else heredoc.body
        follows = not shell.script.lines or len(shell.script.lines) > 1
        return Script(text, shell.script.part, where, None if follows else [where.line])
    word = shell.expander.text(redirect.word)
    if redirect.operator == "<<<":
        return shell.text_here(word + "\n")
    return shell.world.read(shell.path(word))


def _assign(shell: Shell, statement: Statement, index: int) -> str:
    target, _, text = statement.words[index].partition("=")
    name = re.split(r"[\[+]", target)[0]
    value: Value
    if "[" in target:
        value = [UNKNOWN]
    elif index in statement.arrays:
        value = [field for word in statement.arrays[index] for field in shell.expander.fields(word)]
    else:
        value = shell.expander.text(text)
    if target.endswith("+"):
        earlier = shell.look_up(name) or ""
        shell.world.budget.characters(len(earlier) * (8 if isinstance(earlier, list) else 1))
        if isinstance(value, list):
            value = [*(earlier if isinstance(earlier, list) else filter(None, [earlier])), *value]
        else:
            value = earlier + value if isinstance(earlier, str) else [UNKNOWN]
    shell.assign(name, value)
    return name


def _declare(shell: Shell, statement: Statement, start: int) -> Truth:
    builtin = statement.words[start]
    options = "".join(word for word in statement.words[start:] if word.startswith("-"))
    if "f" in options or "p" in options:
        shell.emit(UNKNOWN + "\n")
        return True
    is_local = bool(shell.calls) and builtin not in ("export", "readonly") and "g" not in options
    for index in range(start + 1, len(statement.words)):
        word = statement.words[index]
        typed = ASSIGNMENT.match(word)
        for field in [word] if typed else shell.expander.fields(word):
            match = _NAME.match(field)
            if not match:
                if UNKNOWN in field:
                    shell.variables.set(OPAQUE, "yes")
                continue
            name = match.group()
            if is_local:
                shell.hidden[-1].setdefault(name, shell.variables.values.get(name))
            if typed:
                _assign(shell, statement, index)
            elif "=" in field or is_local:
                shell.assign(name, field.partition("=")[2])
            if builtin == "export" or "x" in options:
                shell.export(name)
    return True


def _dispatch(shell: Shell, command: Command, invocation: Invocation) -> Truth:
    if not command.argv:
        return True
    name = command.argv[0]
    if name in shell.functions and not invocation.wrapped:
        command.is_function = True
        return shell.call_function(name, command.argv[1:])
    if name in _BUILTINS:
        return _BUILTINS[name](shell, command)
    if name.startswith("(("):
        for variable in re.findall(r"([A-Za-z_]\w{0,99}) ?(?:\+\+|--|[-+*]?=(?!=))", name[:400]):
            shell.assign(variable, UNKNOWN)
        return None
    if command.argv == [UNKNOWN]:
        shell.variables.set(OPAQUE, "yes")
    return programs.run(shell, command, invocation)


def _source(shell: Shell, command: Command) -> Truth:
    path = shell.path(command.argv[1]) if command.argv[1:] else ""
    if programs.is_bootstrap(shell, path):
        visible = {k: v for k, v in shell.variables.values.items() if isinstance(v, str)}
        return programs.call_bootstrap(shell, command, command.argv[2:], visible)
    script = shell.world.read(path)
    if script is None or script.edited:
        shell.variables.set(OPAQUE, "yes")
    if script is None:
        return None
    return shell.with_arguments(command.argv[2:] or None, partial(shell.run_script, script))


def _eval(shell: Shell, command: Command) -> Truth:
    return shell.run_script(shell.text_here(" ".join(command.argv[1:])))


def _set(shell: Shell, command: Command) -> Truth:
    words = command.argv[1:]
    for previous, word in zip(["", *words], words):
        if word == "--":
            shell.variables.set("@", words[words.index("--") + 1 :])
            break
        if word == "allexport" or (word[:1] in ("-", "+") and "a" in word):
            turns_on = (previous if word == "allexport" else word).startswith("-")
            shell.variables.set(EXPORT_ALL, "yes" if turns_on else None)
    return True


def _shift(shell: Shell, command: Command) -> Truth:
    count = "".join(command.argv[1:]) or "1"
    arguments = shell.variables.values.get("@") or []
    shell.variables.set("@", arguments[int(count) :] if count in list("0123456789") else [UNKNOWN])
    return True


def _unset(shell: Shell, command: Command) -> Truth:
    for name in filter(_NAME.fullmatch, command.operands):
        shell.assign(name, "")
    return True


def _read(shell: Shell, command: Command) -> Truth:
    names = list(filter(_NAME.fullmatch, command.operands))
    # `read -d '' NAME <<EOF` is how a script puts several lines into a variable.
    whole = shell.stdin is not None and "" in command.argv and len(names) == 1
    for name in names:
        shell.assign(name, shell.stdin.text.strip() if shell.stdin and whole else UNKNOWN)
    return None


def _change_folder(shell: Shell, command: Command) -> Truth:
    shell.variables.set("PWD", shell.path(command.operands[0]) if command.operands else UNKNOWN)
    return True


def _leave(shell: Shell, command: Command) -> Truth:
    fails = command.argv[1:] not in ([], ["0"])
    shell.flow = FAIL if command.name == EXIT and fails else command.name
    return None if command.name == RETURN else not fails


def _test(shell: Shell, command: Command) -> Truth:
    words = command.argv[1 : -1 if command.name == "[" else None]
    return shell.test(decide(words, shell.world.budget, patterns=False))


_BUILTINS: dict[str, Callable[[Shell, Command], Truth]] = {
    **dict.fromkeys(("source", "."), _source),
    **dict.fromkeys(("read", "mapfile", "readarray"), _read),
    **dict.fromkeys(("cd", "pushd", "popd"), _change_folder),
    **dict.fromkeys((EXIT, RETURN, "break", "continue"), _leave),
    **dict.fromkeys(("test", "["), _test),
    **dict.fromkeys(("true", ":"), lambda shell, command: True),
    "false": lambda shell, command: False,
    "eval": _eval,
    "set": _set,
    "shift": _shift,
    "unset": _unset,
}
