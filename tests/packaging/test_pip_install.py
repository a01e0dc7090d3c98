"""A wheel and a git URL, each in a new virtual environment far from the checkout."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from rigs import artefacts, cache, main_job, pythons


@pytest.fixture
def folder():
    # Not under /tmp, which a node empties at boot.
    cache.CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache.CACHE) as path:
        yield Path(path)


def wheel(_):
    return str(artefacts.built("wheel"))


def git_url(folder):
    """Of a new repository, so that it doesn't matter how this one was cloned."""
    clone = shutil.copytree(artefacts.sources(), folder / "clone", symlinks=True)
    shutil.copy(cache.REPOSITORY / ".gitignore", clone)
    git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Sources", "--no-gpg-sign"]):
        subprocess.run([*git, *words], check=True)
    return f"git+file://{clone}"


@pytest.mark.parametrize(
    ("requirement", "version", "name"),
    [(wheel, "3.9", "venv"), (git_url, pythons.newest(), "a folder with spaces")],
)
def test_it_installs_and_does_the_main_job(folder, boot, requirement, version, name):
    venv = folder / name
    subprocess.run([pythons.executable(version), "-Im", "venv", venv], check=True)
    pip = [str(venv / "bin/python"), "-Im", "pip", "install", "-q", "--disable-pip-version-check"]
    cache.download([*pip, requirement(folder)], cwd=folder)

    node = boot("mv", nodeprep=False, cloud_init=True, binds_ro=[venv, pythons.prefix(version)])
    installed = node.out([venv / "bin/nodeprep", "install", "--hook-bootstrap"])
    assert "must stay in place" in installed
    main_job.check_main_job(node)
    main_job.check_ignores_the_callers_python_settings(node, "nodeprep")

    node.run("nodeprep uninstall")
    assert node.out("find /usr -xdev -name '*nodeprep*'") == ""
