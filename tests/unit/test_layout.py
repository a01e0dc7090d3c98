"""The package's shape, read from its source."""

import ast

import pytest

from rigs.cache import REPOSITORY

PACKAGE = REPOSITORY / "agent/nodeprep"
LAYERS = [
    *("cli", "diagnose", "node", "handoff", "steps", "engine", "host"),
    *("userdata", "cluster", "config", "version"),
]
PURE = ("userdata", "cluster", "config")
REACH_THE_MACHINE = {"subprocess", "socket", "shutil", "fcntl", "requests", "ctypes", "tempfile"}


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def faults(layer, source):
    tree = ast.parse(source)
    for name in imports(tree):
        top, *inside = name.split(".")
        if top == "nodeprep" and (not inside or inside[0] not in LAYERS[LAYERS.index(layer) :]):
            yield f"imports {name}, which is above it"
        if top in REACH_THE_MACHINE and layer != "host":
            yield f"imports {top}, which only host may"
    calls = {getattr(node.func, "id", "") for node in ast.walk(tree) if isinstance(node, ast.Call)}
    if "print" in calls and layer != "cli":
        yield "prints"
    if "open" in calls and layer in PURE:
        yield "opens a file"


def test_every_layer_keeps_to_its_place():
    found = []
    for path in PACKAGE.glob("*/**/*.py"):
        name = path.relative_to(PACKAGE)
        found += [f"{name} {fault}" for fault in faults(name.parts[0], path.read_bytes())]
    assert found == []


@pytest.mark.parametrize(
    ("layer", "source"),
    [
        ("engine", "def f():\n from nodeprep.steps import files"),
        ("host", "from nodeprep import cli"),
        ("steps", "import subprocess"),
        ("node", "print()"),
        ("config", "open('a')"),
    ],
)
def test_the_check_finds_a_breach(layer, source):
    assert list(faults(layer, source))


def test_every_module_says_what_it_is_for():
    silent = [p for p in PACKAGE.rglob("*.py") if not ast.get_docstring(ast.parse(p.read_bytes()))]
    assert silent == []
