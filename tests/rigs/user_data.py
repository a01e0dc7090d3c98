"""Builds user-data for the tests of the readers, and runs a command on it."""

import os
import sys
import textwrap
from pathlib import Path

from rigs.certificate import outline_ca
from rigs.tree import nodeprep

# A module that reads shell sets `__test__` to this: tree-sitter needs Python 3.9.
READS_SHELL = sys.version_info >= (3, 9)

CA = outline_ca()
ENDPOINT = "https://A1B2.gr7.eks.example.com"
CIDR = "10.100.0.0/16"
BOOTSTRAP = "/etc/eks/bootstrap.sh"
KUBELET_JSON = "/etc/kubernetes/kubelet/kubelet-config.json"
CALL = f"{BOOTSTRAP} demo --apiserver-endpoint {ENDPOINT} --b64-cluster-ca {CA}"
FULL_CALL = f"{CALL} --service-ipv4-cidr {CIDR}"
CONFIG_HEAD = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n"
CONFIG = f"""{CONFIG_HEAD}\
  cluster:
    name: demo
    apiServerEndpoint: {ENDPOINT}
    certificateAuthority: {CA}
    cidr: {CIDR}
"""
NODEPREP = "apiVersion: nodeprep/v1\nkind: NodePrep\nspec:\n  sysctl: {vm.swappiness: 1}\n"


def outside_samples(*patterns):
    """The matching folders in $NODEPREP_SAMPLES, each with a `user-data` and an `expected.json`."""
    folder = os.environ.get("NODEPREP_SAMPLES")
    if not folder:
        return []
    assert os.path.isdir(folder), f"NODEPREP_SAMPLES is {folder}, which is no folder"
    found = {path.parent for each in patterns for path in Path(folder).glob(f"{each}/user-data")}
    return sorted(found)


def script(*lines):
    return "\n".join(["#!/bin/bash", *lines, ""])


def kubelet(*flags, base=CONFIG):
    return base + "  kubelet:\n    flags:\n" + "".join(f"      - {flag}\n" for flag in flags)


def mime(*parts, boundary="B"):
    """A part is its text, or (headers, text)."""
    text = f'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="{boundary}"\n\n'
    for part in parts:
        headers, body = part if isinstance(part, tuple) else (_type_of(part), part)
        text += f"--{boundary}\nContent-Type: {headers}\n\n{body}\n"
    return f"{text}--{boundary}--\n"


def _type_of(text):
    if text.startswith("#cloud-"):
        return "text/" + text.split()[0][1:]
    if text.startswith("apiVersion: node.eks.aws"):
        return "application/node.eks.aws"
    return "application/nodeprep+yaml" if text.startswith("apiVersion") else "text/x-shellscript"


def indent(text, width=4):
    return textwrap.indent(text, " " * width)


def run(folder, command, data, *words):
    path = folder / "user-data"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return nodeprep(command, path, *words)
