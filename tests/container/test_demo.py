"""`make demo`, with a container and without."""

import os
import subprocess
import sys

from rigs.cache import REPOSITORY


def demo(**variables):
    env = {**os.environ, "PYTHONPATH": "agent:tests", **variables}
    command = [sys.executable, "tools/demo.py"]
    done = subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_demo_shows_the_fault_and_then_its_absence(boot):
    without, _, with_nodeprep = demo().partition("The same user-data")
    assert without.count("mv: cannot stat") == 2
    assert with_nodeprep.count("exit 0, 0 paths written, 0 services") == 2


def test_without_containers_the_demo_says_so_and_uses_a_folder(tmp_path):
    shown = demo(PATH=str(tmp_path))
    assert "can't start a container" in shown
    assert shown.index("\nchanged   file:") < shown.index("\nunchanged file:")
