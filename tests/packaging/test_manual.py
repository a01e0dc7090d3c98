"""The man page, the completion and docs/commands.md, against the commands' parsers."""

import re
import shlex
import subprocess

import pytest

from nodeprep.cli.main import COMMANDS, parser_for
from rigs import artefacts  # noqa: F401 (puts packaging/ on the path)
from rigs.cache import REPOSITORY

import manual  # isort: skip


def test_the_commands_page_is_current():
    page = (REPOSITORY / "docs/commands.md").read_text()
    assert page == manual.markdown(), "run `make commands`"


def test_the_man_page_renders_every_command_and_option():
    groff = ["groff", "-man", "-ww", "-Tutf8", "-P-cbou"]
    done = subprocess.run(groff, input=manual.man_page(), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    sections = dict(re.findall(r"(?m)^   (\w+)\n((?:(?:    .*)?\n)+)", done.stdout))
    for name in COMMANDS:
        usage = parser_for(name).format_usage()
        for flag in set(re.findall(r"(?<![\w-])--?\w[\w-]*", usage)) - {"-h", "--debug"}:
            assert flag in sections[name]


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("nodeprep ins", ["inspect", "install"]),
        ("nodeprep install --ho", ["--hook-bootstrap"]),
        ("nodeprep bootstrap demo --kub", ["--kubelet-extra-args"]),
        ("nodeprep translate x --to ''", ["bootstrap.sh", "nodeconfig"]),
        # Nothing, so that bash offers file names.
        ("nodeprep apply -c ''", []),
        ("nodeprep lint ''", []),
    ],
)
def test_completion(line, offered):
    last = len(shlex.split(line)) - 1
    ask = f'COMP_WORDS=({line}); COMP_CWORD={last}; _nodeprep; echo "${{COMPREPLY[@]}}"'
    words = subprocess.check_output(["bash", "-c", manual.completion() + ask], text=True)
    assert sorted(words.split()) == offered
