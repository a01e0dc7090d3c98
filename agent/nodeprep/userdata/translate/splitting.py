"""Decides where each script is split, so that what followed a call still follows the join."""

from __future__ import annotations

from nodeprep.userdata.shell.programs import is_shell_script
from nodeprep.userdata.shell.syntax import Statement
from nodeprep.userdata.shell.trace import Command, Script
from nodeprep.userdata.translate.after_join import HAS_JOINED, deferred
from nodeprep.userdata.translate.draft import Draft, Edits, editable_place
from nodeprep.userdata.translate.writing import NewPart

# These change nothing on the node, so it doesn't matter on which side of the join they run.
_HARMLESS = (":", "true", "echo", "printf", "tee", "logger", "sleep", "date", "[", "test", "set")
_FLOW = ("exit", "return", "break", "continue", "shift")


def defer_later_commands(draft: Draft) -> None:
    boot = draft.boot
    splits: dict[Script, tuple[int, int]] = {}
    # A script with several calls is split at its last.
    last_calls = {editable_place(call)[0]: call for call in boot.calls}
    for call in boot.calls:
        for script, top in call.trail:
            if script.key:
                splits[script] = (_after(draft.edit(script), top), call.index)
        script, top = editable_place(call)
        overtaken = _overtaken(draft, call)
        is_own = script.key and script is call.script and last_calls[script] is call
        inside = _split_inside(draft, call, top) if overtaken and is_own else None
        if inside is not None:
            splits[script] = (inside, call.index)
        for command in overtaken if inside is None else ():
            problem = "this shares a block with the call, so it would now run before the join"
            advice = "move it below that block, or into a NodePrep command with phase: afterJoin"
            draft.lose(command.where, f"{problem}; {advice}")
    for command in boot.trace.commands[: boot.calls[-1].index]:
        if command.name == "trap" and {"EXIT", "ERR", "0"} & set(command.argv[2:]):
            note = "this trap now fires before the join, and does not see whether it worked"
            draft.notes.append(f"{command.where}: {note}")
    number = 0
    for started in boot.started[boot.started.index(boot.calls[0].trail[0][0]) :]:
        if started.key == ("part", 0) and not is_shell_script(started.text):
            number += 1
            text = "#!/bin/bash\n" + deferred(started.text.lstrip(), number, None)
            draft.instead[started.part.number] = [NewPart.like(started.part, text)]
            continue
        inner = [s for c in boot.calls if c.trail[0][0] is started for s, _ in reversed(c.trail)]
        if not inner and started.key and started.program:
            splits[started], inner = (_after_shebang(started.text), -1), [started]
        for script in dict.fromkeys(inner):
            if script in splits and draft.edit(script).has_effects(splits[script][0]):
                number += 1
                _split(draft, script, number, *splits.pop(script))


def _split(draft: Draft, script: Script, number: int, offset: int, command_index: int) -> None:
    edits = draft.edit(script)
    edits.split, edits.number = offset, number
    names = script.assigned.items()
    edits.variables = [n for n, since in names if since <= command_index and n.isidentifier()]
    unit = f"after-join-{number}.service"
    draft.notes.append(f"{script.at(offset)}: from here the script runs after the join, in {unit}")


def _after_shebang(text: str) -> int:
    return text.find("\n", text.find("#!")) + 1 if text.lstrip().startswith("#!") else 0


def _after(edits: Edits, top: Statement) -> int:
    text, end = edits.script.text, edits.end_of(top)
    later = [each.start for each in edits.statements if each.start >= end]
    return min([text.find("\n", end) + 1 or len(text), *later])


def _overtaken(draft: Draft, call: Command) -> list[Command]:
    """The commands that follow the call inside one top-level statement."""
    place = editable_place(call)
    found = []
    for command in draft.boot.trace.commands[call.index + 1 :]:
        if place not in command.trail:
            break
        is_idle = command.name in _HARMLESS + _FLOW or command.is_function or not command.argv
        is_write = any(
            not output.path.startswith(("/dev/", "/var/log/")) for output in command.outputs
        )
        if command.call is None and (is_write or not is_idle) and not _is_within(command, call):
            found.append(command)
    return found


def _is_within(command: Command, call: Command) -> bool:
    """Such as the `tee` that the call's output goes to."""
    return (
        command.name in ("tee", "logger")
        and command.where.line <= call.script.at(call.statement.end).line
    )


def _split_inside(draft: Draft, call: Command, top: Statement) -> int | None:
    """For `call && next` and `if call; then`: what tested the call now tests the join."""
    edits, statement = draft.edit(call.script), call.statement
    if top.kind == "list":
        for child in top.children[:-1]:
            if statement is child or (child.kind == "pipeline" and statement is child.children[0]):
                edits.replace(child.end, child.end, HAS_JOINED)
                return child.end
    condition = top.children[0] if top.kind == "if" else None
    tested = condition and statement in (condition, *condition.children[:1])
    if tested and call not in draft.computed:
        edits.replace(statement.start, statement.end, HAS_JOINED)
        return top.start
    return None
