"""Join a cluster with bootstrap.sh's own flags and variables, safely on every replay.

The call is saved, merged with the other calls and inputs, and handed to the image's joiner,
be that bootstrap.sh or nodeadm. `nodeprep forget bootstrap` drops the saved calls.

usage: nodeprep bootstrap CLUSTER-NAME [--FLAG VALUE]...

  --apiserver-endpoint URL      --b64-cluster-ca BASE64       --kubelet-extra-args TEXT
  --ip-family ipv4|ipv6         --service-ipv4-cidr CIDR      --service-ipv6-cidr CIDR
  --dns-cluster-ip ADDRESSES    --use-max-pods true|false     --local-disks MODE
  --container-runtime NAME      --containerd-config-file PATH --docker-config-json JSON
  --enable-docker-bridge BOOL   --pause-container-account ID  --pause-container-version TAG
  --enable-local-outpost BOOL   --cluster-id ID               --mount-bpf-fs BOOL
  --aws-api-retry-attempts N
"""

from __future__ import annotations

from argparse import Namespace

from nodeprep.cli import output
from nodeprep.handoff import origin
from nodeprep.host import command_line
from nodeprep.host.machine import Host
from nodeprep.node import calls
from nodeprep.node.converge import Job, converge

VERBATIM = True
EXAMPLES = [
    "nodeprep bootstrap my-cluster",
    "nodeprep bootstrap my-cluster --kubelet-extra-args '--node-labels=team=a --max-pods=100'",
]


def main(arguments: Namespace) -> int:
    # The journal stamps each entry with the command line, which may hold a secret.
    command_line.hide_after("bootstrap")
    host = Host()
    call = calls.as_input(host, arguments.words, origin.find(host).script)
    job = Job("bootstrap", given=[call], debug=arguments.debug, show_progress=output.progress)
    return output.show_report(converge(host, job))
