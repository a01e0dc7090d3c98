"""Prometheus' own checker, from Debian's package."""

import shutil
import subprocess
from unittest import SkipTest

from rigs import cache


def check_metrics(text):
    """The CompletedProcess of `promtool check metrics`."""
    program = shutil.which("promtool") or cache.cached("promtool", "bookworm", _build) / "promtool"
    return subprocess.run([program, "check", "metrics"], input=text, capture_output=True, text=True)


def _build(folder):
    if not shutil.which("mmdebstrap"):
        raise SkipTest("promtool is needed, or mmdebstrap to fetch it")
    root = folder / "root"
    command = ["mmdebstrap", "--variant=extract", "--include=prometheus", "bookworm", str(root)]
    cache.download(command, clean=root)
    shutil.move(str(root / "usr/bin/promtool"), str(folder))
    subprocess.run(["rm", "-rf", "--one-file-system", str(root)], check=True)
