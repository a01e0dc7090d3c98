"""Builds a rig's image or tool once, and shares it between test processes and runs."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import time
import unittest
from pathlib import Path

CACHE = Path(os.environ.get("NODEPREP_RIG_CACHE", "/var/tmp/nodeprep-rigs"))
REPOSITORY = Path(__file__).resolve().parents[2]
DOWNLOAD_TRIES = 3


def cached(name, recipe, build):
    """The folder that `build(folder)` filled. A changed `recipe` text builds it again."""
    folder = CACHE / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    built = Path(f"{folder}.built")
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not built.exists():
            subprocess.run(["rm", "-rf", "--one-file-system", str(folder)], check=True)
            folder.mkdir()
            build(folder)
            built.touch()
    return folder


def download(command, *, clean=None, **options):
    """Runs a command that reaches a package index, which can fail for a moment."""
    for attempt in range(DOWNLOAD_TRIES):
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
        )
        if done.returncode == 0:
            return
        if clean:
            subprocess.run(["rm", "-rf", "--one-file-system", str(clean)], check=True)
        time.sleep(2**attempt)
    raise RuntimeError(f"{command[0]} failed:\n{done.stdout[-4000:]}")


def conda(name, *packages):
    """A prefix that holds these conda-forge packages."""

    def build(folder):
        if not shutil.which("micromamba"):
            raise unittest.SkipTest(f"micromamba is needed to install {', '.join(packages)}")
        prefix = folder / "prefix"
        command = ["micromamba", "create", "-qy", "-p", str(prefix), "-c", "conda-forge"]
        download(command + list(packages), clean=prefix)

    return cached(name, " ".join(packages), build) / "prefix"
