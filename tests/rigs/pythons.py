"""Python interpreters other than the one that runs the tests: pyenv's, else conda-forge's."""

import os
from pathlib import Path

from rigs import cache

NEWEST_KNOWN = "3.13"


def _pyenv_prefixes():
    """Minor version -> prefix, for the plain CPython releases that pyenv has."""
    versions = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv") / "versions"
    found = [path.parents[1] for path in sorted(versions.glob("3.*/bin/python3"))]
    plain = [prefix for prefix in found if prefix.name.replace(".", "").isdigit()]
    return {prefix.name.rpartition(".")[0]: prefix.resolve() for prefix in plain}


def newest():
    return max([NEWEST_KNOWN, *_pyenv_prefixes()], key=lambda version: int(version[2:]))


def prefix(version):
    """The folder that holds all of a Python such as "3.7", for binding into a node."""
    return _pyenv_prefixes().get(version) or cache.conda(f"python{version}", f"python={version}")


def executable(version):
    return prefix(version) / "bin/python3"
