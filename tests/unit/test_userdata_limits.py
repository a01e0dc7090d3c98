"""Input past each stated limit is refused by name, within 256 MB. benchmarks/limits.py times it."""

import subprocess

import pytest

from rigs.over_limits import CASES, ENVIRONMENT, build, capped
from rigs.user_data import READS_SHELL, run

__test__ = READS_SHELL


@pytest.mark.parametrize("name", CASES)
def test_refused_under_a_memory_cap(name):
    argv = capped("inspect", "-")
    done = subprocess.run(argv, input=build(name), env=ENVIRONMENT, capture_output=True)
    assert (done.returncode, done.stdout) == (2, b"")
    assert f"the limit of {CASES[name][1]}" in done.stderr.decode()


@pytest.mark.parametrize("words", [["lint"], ["translate", "--to", "nodeconfig"]])
@pytest.mark.parametrize("name", ["gzip", "YAML nesting", "shell nesting"])
def test_the_other_commands_refuse_it_too(name, words, tmp_path):
    outcome = run(tmp_path, words[0], build(name), *words[1:])
    assert outcome.status == 2
    assert "the limit of" in outcome.stderr
