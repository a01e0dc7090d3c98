"""Input past each stated limit, and a command that refuses it with 256 MB of address space."""

import base64
import gzip
import os
import sys

from rigs.user_data import BOOTSTRAP, NODEPREP, mime, script

MEGABYTE = 1024 * 1024
_CAPPED = (
    "import resource, sys\n"
    f"resource.setrlimit(resource.RLIMIT_AS, ({256 * MEGABYTE},) * 2)\n"
    "from nodeprep.cli.main import run\n"
    "run()\n"
)
ENVIRONMENT = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}


def capped(*words):
    return [sys.executable, "-c", _CAPPED, *map(str, words)]


def _aliases(levels, leaf="a"):
    lines = [f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, levels + 1)]
    return f"{NODEPREP}metadata:\n  a0: &a0 {leaf}\n" + "".join(lines)


def _nested_mime(levels):
    opening = "Content-Type: multipart/mixed; boundary=b{0}\n\n--b{0}\n"
    return "MIME-Version: 1.0\n" + "".join(map(opening.format, range(levels))) + "\n#!/bin/sh\n"


def _layers(count):
    data = script("true").encode()
    for _ in range(count):
        data = base64.b64encode(data)
    return data


def _small_bombs():
    packed = base64.b64encode(gzip.compress(b"#!" + b" " * 900_000)).decode()
    return mime(*[packed] * 500)


# For each: what builds it, and the limit that the message names.
CASES = {
    "size": (lambda: b"#" * (MEGABYTE + 1), "1048576 bytes"),
    "gzip": (lambda: gzip.compress(bytes(4 * MEGABYTE)) * 128, "1048576 bytes"),
    "gzip, part by part": (_small_bombs, "1048576 bytes"),
    "layers": (lambda: _layers(30), "4 layers"),
    "lines": (lambda: mime("\n" * 1_000_000), "100000 lines"),
    "MIME parts": (lambda: mime(*["#!"] * 20_000), "2000 MIME parts"),
    "MIME nesting": (lambda: _nested_mime(15_000), "8 levels"),
    "YAML nesting": (lambda: NODEPREP + "metadata: " + "[" * 500, "32 levels"),
    "YAML values": (lambda: NODEPREP + "metadata: [" + "1," * 400_000 + "]", "100000 values"),
    "YAML aliases": (lambda: _aliases(30), "100000 values"),
    "YAML aliases, part by part": (lambda: mime(*[_aliases(4)] * 1000), "100000 values"),
    "YAML aliases of long text": (lambda: _aliases(3, "a" * 500_000), "4194304 characters"),
    "documents": (lambda: f"{NODEPREP}---\n" * 5000, "256 documents"),
    "shell words": (lambda: script("a|" * 500_000), "50000 words"),
    "shell quotes": (lambda: script("''" * 500_000), "8388608 characters"),
    "shell here-documents": (lambda: script("cat <<A " * 100_000), "50000 words"),
    "shell nesting": (lambda: script("$(" * 500_000), "64 levels"),
    "shell blocks": (lambda: script("if a; then " * 4000 + "b" + "; fi" * 4000), "64 levels"),
    "shell that runs shell": (
        lambda: script(*(f'f{n}() {{ a "$(f{n + 1})"; }}' for n in range(99)), "f0"),
        "64 levels",
    ),
    "shell commands": (
        lambda: script(*(f"f{n}() {{ {f'f{n + 1}; ' * 9}}}" for n in range(9)), "f0"),
        "10000 commands",
    ),
    "shell expansion": (lambda: script("A=a", *["A=$A$A"] * 60), "8388608 characters"),
    "shell files": (lambda: script("echo a > /a", *["cat /a /a > /a"] * 60), "8388608 characters"),
    "calls": (lambda: script(*[f"{BOOTSTRAP} a"] * 1000), "64 calls"),
}


def build(name):
    data = CASES[name][0]()
    return data if isinstance(data, bytes) else data.encode()
