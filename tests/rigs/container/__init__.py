"""Throw-away EKS nodes: systemd-nspawn containers with real systemd, cloud-init and containerd.

EC2 metadata, the AWS CLI, bootstrap.sh and nodeadm are stand-ins, and so is kubelet unless a
test asks for the real one. Tests start nodes with the `boot` fixture of `fixtures.py`.
"""

from rigs.container.cluster import CIDR, CLUSTER, ENDPOINT, OTHER_ENDPOINT, ca, ca_pem
from rigs.container.machine import unavailable, wait_for
from rigs.container.node import Node
from rigs.container.samples import bootstrap_call, mime, node_config, script
from rigs.imds import INSTANCE_ID, NODE_NAME

__all__ = [
    "CIDR",
    "CLUSTER",
    "ENDPOINT",
    "INSTANCE_ID",
    "NODE_NAME",
    "OTHER_ENDPOINT",
    "Node",
    "bootstrap_call",
    "ca",
    "ca_pem",
    "mime",
    "node_config",
    "script",
    "unavailable",
    "wait_for",
]
