"""Builds the single file, the RPM and the wheel. It needs pip, and rpmbuild for the RPM.

Usage: assemble.py pyz|rpm|wheel [--output DIR] [--wheels DIR]
"""

from __future__ import annotations

import argparse
import gzip
import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parent
sys.path[:0] = [str(HERE), str(REPOSITORY / "agent")]

from nodeprep.host import program  # noqa: E402
from nodeprep.node import layout  # noqa: E402
from nodeprep.version import VERSION  # noqa: E402

PINS = HERE / "bundled.txt"
SOURCES = ("agent", "packaging", "systemd", "README.md", "pyproject.toml", "rpm.spec")
ROOT_IN_BUNDLE = "nodeprep/data/root"
ZIP_EPOCH = (1980, 1, 1, 0, 0, 0)
HEADER = f'#!/bin/sh\n{layout.SINGLE_FILE}\nexec python3 -IXutf8 -- "$0" "$@"\n'


def pins():
    """Each bundled project's name, version and SHA-256."""
    return re.findall(r"(?m)^([\w-]+)==(\S+) --hash=sha256:(\w+)$", PINS.read_text())


def pinned_wheels(folder):
    """The pinned wheels that the folder holds, by project. Anything else in it is passed over."""
    by_hash = {hashlib.sha256(path.read_bytes()).hexdigest(): path for path in folder.glob("*.whl")}
    return {name: by_hash[sha256] for name, _, sha256 in pins() if sha256 in by_hash}


def download_command(folder):
    command = [sys.executable, "-m", "pip", "download", "-q", "--disable-pip-version-check"]
    command += ["--no-deps", "--require-hashes", "--only-binary=:all:", "--python-version=3.7"]
    command += ["--platform=manylinux2014_x86_64", "--implementation=cp", "--abi=cp37m"]
    return [*command, "-r", str(PINS), "-d", str(folder)]


def bundle(wheels):
    """The build's name, and the files of its directory under /usr/lib/nodeprep."""
    files = {f"nodeprep/{name}": data for name, data in program.read_own(program.PACKAGE).items()}
    for name in ("certifi.py", "nodeprep_bundle.py"):
        files[name] = (HERE / "bundle" / name).read_bytes()
    found = pinned_wheels(wheels)
    for project, version, _ in pins():
        if project not in found:
            sys.exit(f"{wheels} has no wheel of {project} {version} with the hash in {PINS.name}")
        files.update(_from_wheel(found[project], f"{project}-{version}"))
    # The commands' modules are read for their help, and may import what is bundled.
    sys.path += map(str, found.values())
    import manual

    share = f"{ROOT_IN_BUNDLE}/usr/share"
    files[f"{share}/man/man8/nodeprep.8.gz"] = _gzip(manual.man_page().encode())
    files[f"{share}/bash-completion/completions/nodeprep"] = manual.completion().encode()
    content = hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()
    build = f"{VERSION}-{content[:10]}"
    files["nodeprep/data/build/name"] = build.encode()
    return build, dict(sorted(files.items()))


def _from_wheel(path, title):
    files = {}
    with zipfile.ZipFile(path) as wheel:
        for name in wheel.namelist():
            if re.search(r"\.dist-info/(licenses/)?LICENSE", name):
                files[f"{ROOT_IN_BUNDLE}/usr/share/licenses/nodeprep/{title}"] = wheel.read(name)
            elif name.endswith(".py") and not name.startswith("_yaml/"):
                files[name] = wheel.read(name)
    return files


def _gzip(content):
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", mtime=0) as file:
        file.write(content)
    return packed.getvalue()


def make_pyz(wheels, output):
    build, files = bundle(wheels)
    start = (HERE / "bundle/single_file.py").read_text()
    members = {"__main__.py": start.replace("@BUNDLE_DIRECTORY@", layout.bundle_directory(build))}
    members.update({f"bundle/{name}": content for name, content in files.items()})
    path = output / "nodeprep.pyz"
    with open(path, "wb") as file:
        file.write(HEADER.encode())
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in members.items():
                entry = zipfile.ZipInfo(name, ZIP_EPOCH)
                entry.external_attr = 0o100644 << 16
                archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    path.chmod(0o755)
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    (output / "nodeprep.pyz.sha256").write_text(f"{checksum}  {path.name}\n")
    return path


def make_tree(wheels, output):
    """What rpm.spec installs."""
    build, bundled = bundle(wheels)
    files = {f"{layout.bundle_directory(build)}/{name}": data for name, data in bundled.items()}
    for name, content in bundled.items():
        if name.startswith(ROOT_IN_BUNDLE):
            files[name[len(ROOT_IN_BUNDLE) :]] = content
    files.update(layout.system_files())
    files[program.EXECUTABLE] = layout.bundle_launcher(layout.SYSTEM_PYTHON, build, layout.BY_RPM)
    for name, content in files.items():
        path = output / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(0o755 if name == program.EXECUTABLE else 0o644)
    return output


def copy_sources(folder):
    folder.mkdir(parents=True)
    litter = shutil.ignore_patterns("__pycache__", "*.egg-info")
    for name in SOURCES:
        if (REPOSITORY / name).is_dir():
            shutil.copytree(REPOSITORY / name, folder / name, symlinks=True, ignore=litter)
        else:
            shutil.copy(REPOSITORY / name, folder)
    return folder


def make_rpm(wheels, output):
    if not shutil.which("rpmbuild"):
        sys.exit("rpmbuild is missing; install rpm-build, or on Debian and Ubuntu rpm")
    spec = REPOSITORY / "rpm.spec"
    if not re.search(rf"(?m)^Version: +{re.escape(VERSION)}$", spec.read_text()):
        sys.exit(f"rpm.spec must say Version: {VERSION}, as agent/nodeprep/version.py does")
    with tempfile.TemporaryDirectory() as temporary:
        top = Path(temporary)
        name = f"nodeprep-{VERSION}"
        with tarfile.open(top / f"{name}.tar.gz", "w:gz", compresslevel=1) as archive:
            archive.add(copy_sources(top / name), name)
            for wheel in pinned_wheels(wheels).values():
                archive.add(wheel, f"{name}/wheels/{wheel.name}")
        macros = {"_topdir": top, "_sourcedir": top, "_dbpath": top, "python3": sys.executable}
        defines = [f"--define={macro} {value}" for macro, value in macros.items()]
        # The build's one requirement is the Python that is running this.
        subprocess.run(["rpmbuild", "-bb", "--quiet", "--nodeps", *defines, str(spec)], check=True)
        (built,) = top.glob("RPMS/noarch/*.rpm")
        return Path(shutil.copy(built, output))


def make_wheel(_, output):
    # From a copy, since setuptools leaves files behind and puts stale ones into the next wheel.
    with tempfile.TemporaryDirectory() as temporary:
        sources = copy_sources(Path(temporary) / "nodeprep")
        command = [sys.executable, "-m", "pip", "wheel", "-q", "--disable-pip-version-check"]
        subprocess.run([*command, "--no-deps", "-w", str(output), str(sources)], check=True)
    return output / f"nodeprep-{VERSION}-py3-none-any.whl"


def main():
    makers = {"pyz": make_pyz, "rpm": make_rpm, "wheel": make_wheel, "tree": make_tree}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("form", choices=makers)
    parser.add_argument("--output", type=Path, default=REPOSITORY / "dist")
    parser.add_argument(
        "--wheels",
        type=Path,
        default=REPOSITORY / "build/wheels",
        help="where the bundled wheels are kept; with all of them there, no network is used",
    )
    arguments = parser.parse_args()
    os.umask(0o022)
    arguments.output.mkdir(parents=True, exist_ok=True)
    try:
        if arguments.form in ("pyz", "rpm") and len(pinned_wheels(arguments.wheels)) < len(pins()):
            subprocess.run(download_command(arguments.wheels), check=True)
        print(makers[arguments.form](arguments.wheels.resolve(), arguments.output.resolve()))
    except subprocess.CalledProcessError as error:
        sys.exit(f"`{' '.join(error.cmd[:4])} ...` failed with status {error.returncode}")


if __name__ == "__main__":
    main()
