"""The RPM, the single file and the wheel, built once from the sources as they are now."""

import functools
import hashlib
import re
import shutil
import subprocess
import sys

from rigs import cache

sys.path.append(str(cache.REPOSITORY / "packaging"))

import assemble

STUB_SPEC = """\
Name: base-system
Version: 1
Release: 1
Summary: What an Amazon Linux 2 image's own packages provide
License: none
BuildArch: noarch
Provides: python3 = 3.7.16, systemd = 219, /bin/sh
%description
%files
"""


@functools.lru_cache(maxsize=None)
def wheels():
    def fetch(folder):
        cache.download(assemble.download_command(folder))

    return cache.cached("bundled-wheels", assemble.PINS.read_text(), fetch)


@functools.lru_cache(maxsize=None)
def sources():
    """A copy of what a build reads. Its name holds a digest of that."""
    digest = hashlib.sha256()
    for name in assemble.SOURCES:
        for path in [cache.REPOSITORY / name, *sorted((cache.REPOSITORY / name).rglob("*"))]:
            if path.is_file() and not re.search(r"__pycache__|\.egg-info", str(path)):
                digest.update(bytes(path.relative_to(cache.REPOSITORY)) + path.read_bytes())
    copy = cache.cached(
        "sources", digest.hexdigest(), lambda at: assemble.copy_sources(at / "tree")
    )
    return copy / "tree"


def build(form, tree, output, python=sys.executable):
    """Runs a source tree's own build, and gives the path of what that made."""
    command = [python, "-IB", tree / "packaging/assemble.py", form]
    cache.download([*map(str, command), f"--wheels={wheels()}", f"--output={output}"])
    (made,) = output.glob("*.whl" if form == "wheel" else f"*.{form}")
    return made


def _built(form, tree):
    folder = cache.cached(f"built-{form}", str(tree), lambda output: build(form, tree, output))
    return next(path for path in folder.iterdir() if path.suffix != ".sha256")


def built(form):
    """`form` is rpm, pyz or wheel."""
    return _built(form, sources())


def next_release(form):
    """The same, as version 99.0.0."""

    def bump(folder):
        tree = shutil.copytree(sources(), folder / "tree", symlinks=True)
        for path in (tree / "rpm.spec", tree / "agent/nodeprep/version.py"):
            pattern = r'(?m)^(Version: +|VERSION = ")[\d.]+'
            path.write_text(re.sub(pattern, r"\g<1>99.0.0", path.read_text()))

    return _built(form, cache.cached("sources-next", str(sources()), bump) / "tree")


def base_system_rpm():
    """Lets rpm check dependencies in a rig node, where Debian's packages are unknown to it."""

    def make(folder):
        (folder / "stub.spec").write_text(STUB_SPEC)
        defines = [f"--define=_topdir {folder}", f"--define=_dbpath {folder}"]
        subprocess.run(["rpmbuild", "-bb", "--quiet", *defines, folder / "stub.spec"], check=True)

    return next(cache.cached("base-system-rpm", STUB_SPEC, make).glob("RPMS/noarch/*.rpm"))


def upload(node, path):
    """Copies a file into the node, and gives its path there."""
    node.write(f"/root/{path.name}", path.read_bytes())
    return f"/root/{path.name}"


def install_rpm(node, package=None):
    node.run(["rpm", "--upgrade", "--replacepkgs", upload(node, base_system_rpm())])
    return node.run(["rpm", "--upgrade", upload(node, package or built("rpm"))])
