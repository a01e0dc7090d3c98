"""Builds user-data for the rig's cluster."""

import shlex

import yaml

from rigs.container.cluster import CIDR, CLUSTER, ENDPOINT, ca


def bootstrap_call(*flags, name=CLUSTER, endpoint=ENDPOINT, authority=None, program=None):
    """A shell line that calls bootstrap.sh with the cluster's details and these flags."""
    words = [name, "--apiserver-endpoint", endpoint, "--b64-cluster-ca", authority or ca(), *flags]
    return " ".join([program or "/etc/eks/bootstrap.sh", *map(shlex.quote, words)])


def node_config(**spec):
    """A NodeConfig for the cluster, with more keys under spec."""
    cluster = {
        "name": CLUSTER,
        "apiServerEndpoint": ENDPOINT,
        "certificateAuthority": ca(),
        "cidr": CIDR,
        **spec.pop("cluster", {}),
    }
    head = {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig"}
    return yaml.safe_dump({**head, "spec": {"cluster": cluster, **spec}}, sort_keys=False)


def script(*lines):
    return "\n".join(["#!/bin/bash", "set -e", *lines, ""])


def mime(*parts):
    """Multipart user-data. A part is (type, text), or text whose type is plain to see."""
    text = 'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="PART"\n\n'
    for part in parts:
        kind, body = part if isinstance(part, tuple) else (_type_of(part), part)
        text += f"--PART\nContent-Type: {kind}\n\n{body}\n"
    return text + "--PART--\n"


def _type_of(text):
    if text.startswith("#!"):
        return "text/x-shellscript"
    if text.startswith("#cloud-"):
        return "text/" + text.split()[0][1:]
    return "application/node.eks.aws" if "node.eks.aws/" in text else "application/nodeprep+yaml"
