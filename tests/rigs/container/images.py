"""The node images, each a stack of layers on the Debian root.

files/*.layer list a layer's small files: "=== PATH" starts one, and "=== PATH -> TARGET" is a
link. Programs are files of their own, and "=== PATH < NAME" takes one in.
"""

import functools
import hashlib
import io
import json
import re
import subprocess
import tarfile
from pathlib import Path

from rigs import cache
from rigs.container import debian
from rigs.container.machine import FILES, Machine

CHECKOUT = "/opt/nodeprep"
PAUSE_IMAGE = "localhost/kubernetes/pause:latest"
NAMES = {
    "plain": (),
    "mv": ("eks", "al2"),
    "cp": ("eks", "al2"),
    "final": ("eks", "al2"),
    "nodeadm": ("eks", "al2023"),
    "nodeadm-old": ("eks", "al2023"),
}


@functools.lru_cache(maxsize=None)
def layers(name):
    stack = [debian.root()]
    stack.append(_layer("common", _listed("common", name), stack))
    if NAMES[name]:
        files = {}
        for listing in NAMES[name]:
            files.update(_listed(listing, name))
        stack.append(_layer(name, files, stack))
    return tuple(stack)


@functools.lru_cache(maxsize=None)
def launcher():
    return _layer("launcher", _listed("launcher", ""), [debian.root()])


@functools.lru_cache(maxsize=None)
def compile_checkout():
    """Nodes see the checkout read-only, so their Python could not cache its bytecode."""
    machine = Machine(layers("plain"), [f"--bind={cache.REPOSITORY}/agent:{CHECKOUT}/agent"])
    try:
        command = machine.command(["python3", "-m", "compileall", "-qq", f"{CHECKOUT}/agent"])
        subprocess.run(command, stdin=subprocess.DEVNULL)
    finally:
        machine.destroy()


def _for_image(text, image):
    """Keeps the lines from "#if NAME..." to the next "#if" or "#end" only for those images."""
    kept, wanted = [], True
    for line in text.splitlines(keepends=True):
        if re.match(r"#if |#end$", line):
            wanted = line.startswith("#end") or image in line.split()
        elif wanted:
            kept.append(line)
    return "".join(kept)


def _listed(listing, image):
    """path -> text, or a Path for a link's target."""
    files = {}
    text = _for_image((FILES / f"{listing}.layer").read_text(), image)
    for entry in re.split(r"^=== ", text, flags=re.M)[1:]:
        head, _, body = entry.partition("\n")
        path, sign, other = [*head.split(), "", ""][:3]
        if sign == "<":
            body = _for_image((FILES / other).read_text(), image)
        files[path] = Path(other) if sign == "->" else body
    return files


def _layer(name, files, below):
    """Writes the files, runs the one named /build inside, and keeps what changed."""

    def build(folder):
        machine = Machine(below)
        try:
            for path, content in files.items():
                _place(machine.disk / path[1:], content)
            if "/usr/lib/rig/idle.c" in files:
                idle = machine.disk / "usr/lib/rig/idle"
                subprocess.run(["gcc", "-static", "-s", "-o", idle, f"{idle}.c"], check=True)
            if "/etc/eks/pause.tar" in files:
                (machine.disk / "etc/eks/pause.tar").write_bytes(_pause_archive())
            if "/build" in files:
                command = machine.command(["sh", "-ec", "/build; rm /build"])
                done = subprocess.run(command, input="", capture_output=True, text=True)
                assert done.returncode == 0, done.stdout + done.stderr
            subprocess.run(["cp", "-a", machine.upper, folder / "layer"], check=True)
        finally:
            machine.destroy()

    recipe = repr((files, below, Path(__file__).read_text()))
    return cache.cached(f"container-{name}", recipe, build) / "layer"


def _place(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink() or path.exists():
        path.unlink()
    if isinstance(content, Path):
        path.symlink_to(content)
    else:
        path.write_text(content)
        path.chmod(0o755 if content.startswith("#!") else 0o644)


def _tar(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def _pause_archive():
    """An image in `docker save` form. It can be listed and copied, not run."""
    layer = _tar({"pause": b"stand-in\n"})
    root = {"type": "layers", "diff_ids": ["sha256:" + hashlib.sha256(layer).hexdigest()]}
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    config = {"architecture": architecture, "os": "linux", "config": {}, "rootfs": root}
    manifest = [{"Config": "config.json", "RepoTags": [PAUSE_IMAGE], "Layers": ["layer.tar"]}]
    documents = {"config.json": config, "manifest.json": manifest}
    return _tar({"layer.tar": layer, **{k: json.dumps(v).encode() for k, v in documents.items()}})
