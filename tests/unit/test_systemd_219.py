"""No rig runs Amazon Linux 2's systemd, so what the source asks of it is checked by name."""

import ast
import re
from pathlib import Path

import pytest

from rigs.cache import REPOSITORY

FACTS = re.split(r"\[(.+)\]", Path(__file__).with_name("systemd_219.txt").read_text())[1:]
KNOWN = {group: set(names.split()) for group, names in zip(FACTS[::2], FACTS[1::2])}
PROGRAMS = ("systemctl", "systemd-run", "journalctl")
DIRECTIVE = r"(?m)^([A-Z][a-z]+(?:[A-Z]+[a-z]*)*)=(.*)"
# Newer values of old directives, and newer prefixes of a command.
NEWER_VALUES = r"Type=exec|Standard\w+=(file|append|truncate):|Exec\w+=-?[+!:]|\w+Sec=infinity"


def text_of(node):
    """A string's text, with {} for what an f-string fills in."""
    if isinstance(node, ast.JoinedStr):
        return "".join(text_of(part) or "{}" for part in node.values)
    value = getattr(node, "s" if type(node).__name__ == "Str" else "value", None)
    return value if isinstance(value, str) else ""


def strings(node):
    return [text for text in map(text_of, ast.walk(node)) if text]


def used_in_text(text):
    for name, value in re.findall(DIRECTIVE, text):
        newer = re.match(NEWER_VALUES, f"{name}={value}")
        yield "directives", newer.group() if newer else name
    for verb, rest in re.findall(r"(?:`|^ *|then )systemctl ([a-z-]+)([^`;|&\n]*)", text, re.M):
        yield from (("systemctl", word) for word in [verb, *re.findall(r" (--[\w-]+)", rest)])


def used_in_source(source):
    tree = ast.parse(source)
    for text in strings(tree):
        yield from used_in_text(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            # Options are often gathered apart from their program, but in the same function.
            lists = [each for each in ast.walk(node) if isinstance(each, ast.List) and each.elts]
            programs = {text_of(each.elts[0]) for each in lists} & set(PROGRAMS)
            words = [word.partition("=")[0] for word in strings(node)]
            options = [word for word in words if re.fullmatch(r"--[\w-]+", word)]
            for option in options if programs else ():
                owners = [each for each in programs if option in KNOWN[each]]
                yield min(owners or programs), option
        elif isinstance(node, ast.List) and node.elts and text_of(node.elts[0]) == "systemctl":
            words = (word.partition("=")[0] for word in map(text_of, node.elts[1:]))
            yield from (("systemctl", w) for w in words if re.fullmatch(r"-*[a-z][a-z-]*", w))
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "control":
            yield from (("systemctl", verb) for verb in strings(node.args[0]))
        elif isinstance(node, ast.Assign):
            name = getattr(node.targets[0], "id", "")
            if name.endswith("PROPERTIES"):
                found = re.findall(r"\w+", " ".join(strings(node.value)))
                yield from (("properties", each) for each in found)


def unknown(used):
    return {(group, name) for group, name in used if name not in KNOWN[group]}


def test_the_project_uses_only_what_systemd_219_has():
    used = set()
    for path in (REPOSITORY / "agent").rglob("*.py"):
        # No image with nodeadm has a systemd older than 252.
        if not path.match("handoff/nodeadm*"):
            used.update(used_in_source(path.read_bytes()))
    shipped = [*(REPOSITORY / "systemd").rglob("*"), *(REPOSITORY / "packaging/examples").iterdir()]
    for path in filter(Path.is_file, [*shipped, REPOSITORY / "rpm.spec"]):
        used.update(used_in_text(path.read_text(encoding="utf-8")))
    assert {group for group, _ in used} == set(KNOWN)
    # `Systemd.show` leaves out a property that systemd lacks, and doctor does without this one.
    assert unknown(used) <= {("properties", "NRestarts")}


@pytest.mark.parametrize(
    "source",
    [
        'def f(): run(["systemctl", "enable", "--now", name])',
        'def f(): run(["systemctl", "show", *["--value"]])',
        'def f():\n options = ["--wait"]\n run(["systemd-run", *options])',
        'systemd.control("try-reload-or-restart", name)',
        'text = f"[Unit]\\nStartLimitIntervalSec={n}"',
        'text = "Type=exec"',
        '_PROPERTIES = "Id,NRestarts"',
        'hint = "run `systemctl enable --now x`"',
    ],
)
def test_the_check_finds_what_is_newer(source):
    assert unknown(used_in_source(source))
