"""The files that make up an installed nodeprep. The RPM and `install` both lay out these.

A bundle is the package with its dependencies. Each build has a directory of its own, which the
launcher names, so that an upgrade takes effect with one rename and never mixes two versions.
"""

from __future__ import annotations

import shlex

from nodeprep.host import program

# A launcher's second line says who owns the installation.
BY_RPM = "# Part of the nodeprep RPM."
BY_INSTALL = "# Written by `nodeprep install`."
SINGLE_FILE = "# nodeprep in one file: a zip archive follows."

SYSTEM_PYTHON = "/usr/bin/python3"
_LONGEST_SHEBANG = 127  # before Linux 5.1


def bundle_directory(build: str) -> str:
    return f"{program.LIBRARY}/{build}"


def system_files() -> dict[str, bytes]:
    """Units and the tmpfiles entry; in a bundle also the manual, completion and licences."""
    files = {f"/{path}": content for path, content in program.shipped("root").items()}
    for path, content in program.shipped("systemd").items():
        files[f"{program.SHIPPED_UNIT_DIRECTORY}/{path}"] = content
    return files


def bundle_launcher(python: str, build: str, mark: str) -> bytes:
    return _launcher(
        python,
        "-ISXutf8",
        mark,
        f"sys.path.append({bundle_directory(build)!r})",
        "from nodeprep_bundle import run",
    )


def environment_launcher(python: str, source_root: str) -> bytes:
    # A checkout goes first; site-packages must not hide the standard library.
    place = "len(sys.path)" if source_root.endswith("-packages") else "0"
    return _launcher(
        python,
        "-IXutf8",
        BY_INSTALL,
        f"sys.path.insert({place}, {source_root!r})",
        "from nodeprep.cli.main import run",
    )


def _launcher(python: str, flags: str, mark: str, *lines: str) -> bytes:
    script = "\n".join(["import sys", "", *lines, "", "run()"])
    shebang = f"#!{python} {flags}"
    if len(shebang.split()) != 2 or len(shebang.encode()) > _LONGEST_SHEBANG:
        shebang = "#!/bin/sh"
        script = f'exec {shlex.quote(python)} {flags} -c {shlex.quote(script)} "$@"'
    return f"{shebang}\n{mark}\n{script}\n".encode()
