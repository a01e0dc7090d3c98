"""Follows the tools that print, write, copy and edit files."""

from __future__ import annotations

import re
from typing import Callable

from nodeprep.userdata.decoding import from_base64, to_bytes, to_text
from nodeprep.userdata.shell.conditions import Truth
from nodeprep.userdata.shell.state import Shell
from nodeprep.userdata.shell.trace import Command, Output, Script
from nodeprep.userdata.shell.values import UNKNOWN
from nodeprep.userdata.shell.words import unescape
from nodeprep.userdata.shell.world import BOOTSTRAP_SH


def write(shell: Shell, command: Command, output: Output, content: Script) -> None:
    output.content = content.text
    command.outputs.append(output)
    if shell.world.is_own(output.path):
        command.own_paths.add(output.path)
    shell.world.write(output.path, content, appends=output.appends)


def option_values(argv: list[str], *names: str) -> list[str]:
    values = []
    for word, following in zip(argv, [*argv[1:], ""]):
        name, equals, value = word.partition("=")
        if name in names:
            values.append(value if equals else following)
    return values


def _echo(shell: Shell, command: Command) -> Truth:
    words = command.argv[1:]
    count = next((i for i, w in enumerate(words) if not re.fullmatch("-[neE]+", w)), len(words))
    options, text = "".join(words[:count]), " ".join(words[count:])
    shell.emit((unescape(text) if "e" in options else text) + "\n" * ("n" not in options))
    return True


def _printf(shell: Shell, command: Command) -> Truth:
    variable = command.argv[2] if command.argv[1:2] == ["-v"] and command.argv[2:] else ""
    form, *values = command.argv[3 if variable else 1 :] or [""]
    pieces = re.split(r"(%[-0-9.]{0,9}.)", unescape(form))
    slots = sum(piece != "%%" for piece in pieces[1::2])
    rounds = max(1, -(-len(values) // slots)) if slots else 1
    shell.world.budget.characters(rounds * (len(form) + 20 * len(pieces)))
    given = iter(values)
    printed = []
    for _ in range(rounds):
        for index, piece in enumerate(pieces):
            if index % 2:
                value = "%" if piece == "%%" else next(given, "")
                piece = value if piece in ("%s", "%d", "%%") else UNKNOWN
            printed.append(piece)
    if variable:
        shell.assign(variable, "".join(printed))
    else:
        shell.emit("".join(printed))
    return True


def _content(shell: Shell, word: str) -> Script:
    content = shell.stdin if word == "-" else shell.world.read(shell.path(word))
    return content or shell.text_here(UNKNOWN + "\n")


def _cat(shell: Shell, command: Command) -> Truth:
    for word in command.operands or ["-"]:
        shell.emit(_content(shell, word))
    return None if command.operands else True


def _tee(shell: Shell, command: Command) -> Truth:
    appends = "-a" in command.argv or "--append" in command.argv
    for word in command.operands:
        write(shell, command, Output(shell.path(word), appends), _content(shell, "-"))
    shell.emit(_content(shell, "-"))
    return None


def _base64(shell: Shell, command: Command) -> Truth:
    content = _content(shell, (command.operands or ["-"])[0])
    shell.world.budget.characters(len(content.text))
    data = from_base64(to_bytes(content.text)) if {"-d", "--decode"} & set(command.argv) else None
    shell.emit(UNKNOWN + "\n" if data is None else to_text(data))
    return None


def _copy(shell: Shell, command: Command) -> Truth:
    pairs = zip(command.argv, command.argv[1:])
    words = [w for before, w in pairs if w[:1] != "-" and before not in ("-m", "-o", "-g")]
    for source in words[:-1]:
        target = shell.path(words[-1])
        if words[-1].endswith(("/", ".d")) or len(words) > 2:
            target += "/" + source.rpartition("/")[2]
        content = _content(shell, "-" if source == "/dev/stdin" else source)
        write(shell, command, Output(target, False), content)
    return True if command.own_paths else None


def _create(shell: Shell, command: Command) -> Truth:
    """For programs that make a file whose content is unknown."""
    names = ("-O", "--output-document") if command.name == "wget" else ("-o", "--output")
    argv = [names[0] if re.fullmatch(f"-[a-zA-Z]*{names[0][1]}", w) else w for w in command.argv]
    for word in option_values(argv, *names):
        write(shell, command, Output(shell.path(word), False), shell.text_here(UNKNOWN + "\n"))
    shell.emit(UNKNOWN + "\n")
    return None


def _sed(shell: Shell, command: Command) -> Truth:
    """Follows substitutions of plain text, which is how placeholders are filled in."""
    scripts = option_values(command.argv, "-e", "--expression") or command.operands[:1]
    files = [word for word in command.operands if word not in scripts]
    in_place = any(re.match(r"-[a-zA-Z]*i|--in-place", word) for word in command.argv[1:])
    for word in files or ["-"]:
        path, content = shell.path(word), _content(shell, word)
        if in_place and path == BOOTSTRAP_SH:
            sourced = re.findall(r"(?:source|[\\ n]\.) +(/[\w./-]+)", " ".join(scripts))
            shell.world.bootstrap_sources = [*shell.world.bootstrap_sources, *sourced][:8]
        for script in scripts:
            content = _substituted(shell, content, script)
        if in_place:
            command.outputs.append(Output(path, False))
            if shell.world.exists(path):
                shell.world.write(path, content)
        else:
            shell.emit(content)
    return None


def _substituted(shell: Shell, content: Script, script: str) -> Script:
    _, old, new, flags = ([*script.split(script[1:2] or "/"), "", "", "", "?"])[:4]
    plain = script[:1] == "s" and script.count(script[1:2]) == 3 and flags in ("", "g")
    shell.world.budget.characters(
        4 * len(content.text) + content.text.count(old or "\0") * len(new)
    )
    if not plain or not old or re.search(r"[\\^$*\[]", old) or re.search(r"[\\&]", new):
        edited = content.with_text(content.text)
        edited.edited = True
        return edited
    lines = [line.replace(old, new, -1 if flags else 1) for line in content.text.split("\n")]
    return content.with_text("\n".join(lines))


TOOLS: dict[str, Callable[[Shell, Command], Truth]] = {
    **dict.fromkeys(("cp", "mv", "install", "ln"), _copy),
    **dict.fromkeys(("curl", "wget"), _create),
    "base64": _base64,
    "cat": _cat,
    "echo": _echo,
    "printf": _printf,
    "sed": _sed,
    "tee": _tee,
}
