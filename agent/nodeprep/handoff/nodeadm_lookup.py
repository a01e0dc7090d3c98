"""Finds what nodeadm requires and a bootstrap.sh call may leave out: endpoint, CA and range."""

from __future__ import annotations

import json
from typing import Any

from nodeprep.cluster.calls import FLAG_OF, option_problem
from nodeprep.cluster.checks import ip_family
from nodeprep.cluster.convert import cidr_from_dns
from nodeprep.cluster.nodeconfig import cidr_options
from nodeprep.cluster.request import Request
from nodeprep.cluster.tables import lookup
from nodeprep.config.errors import StepError
from nodeprep.engine.context import Context
from nodeprep.engine.ledger import PER_INSTANCE
from nodeprep.engine.step import Unknown

# The answer is kept, so that a replay or a reboot needs no AWS call and can't get another one.
_SECTION = PER_INSTANCE + "nodeadm-lookup"
_DESCRIBED = "aws eks describe-cluster"
# The AWS CLI's own waiter gives up after 20 minutes.
_WAIT_SECONDS = 1260.0
_FLAG_FOR_FIELD = {
    "spec.cluster.apiServerEndpoint": "--apiserver-endpoint",
    "spec.cluster.certificateAuthority": "--b64-cluster-ca",
    "spec.cluster.cidr": "--service-ipv4-cidr or --service-ipv6-cidr",
    "spec.cluster.id": "--cluster-id",
}


def complete(context: Context, request: Request) -> None:
    """Fills in the request and says where each value came from, or fails and names the rest."""
    derived = cidr_from_dns(request)
    if derived and request.missing() == ["spec.cluster.cidr"]:
        request.set_service_cidr(derived[0], "the DNS address")
        context.note(derived[1])
    if not request.missing():
        return
    key = json.dumps([request.name, request.endpoint, request.dns_ips, request.missing()])
    found = context.ledger.section(_SECTION).get(key) or _find(context, request)
    options = {
        name: value for name, value in found["options"].items() if name not in request.options
    }
    if request.service_cidr:
        options = {
            name: value
            for name, value in options.items()
            if not name.startswith(("IP_", "SERVICE_"))
        }
    request.set_options(options, found["source"])
    if request.missing():
        raise _lacking(request, f"{_DESCRIBED} did not give it")
    context.ledger.set(_SECTION, key, found)
    context.note(f"{', '.join(FLAG_OF[name] for name in options)} taken from {found['source']}")


def _find(context: Context, request: Request) -> dict[str, Any]:
    if context.planning:
        raise Unknown(f"{', '.join(request.missing())} would be looked up with {_DESCRIBED}")
    try:
        return {"source": _DESCRIBED, "options": _describe(context, request)}
    except StepError as error:
        family = ip_family(request.dns_ips[0]) if request.dns_ips else ""
        only_range = request.missing() == ["spec.cluster.cidr"]
        if not family or not only_range or request.options.get("IP_FAMILY", family) != family:
            raise _lacking(request, f"the lookup failed: {error}") from None
    # With the DNS address given, all that nodeadm takes from the range is its family.
    cidr = request.dns_ips[0] + ("/32" if family == "ipv4" else "/128")
    source = f"the DNS address, as {cidr}, because {_DESCRIBED} failed"
    return {"source": source, "options": cidr_options(cidr)}


def _describe(context: Context, request: Request) -> dict[str, str]:
    host = context.host
    region = host.metadata.get("meta-data/placement/region") if host.metadata.enabled else None
    cluster = ["--name", request.name, *(["--region", region] if region else [])]
    environ = {**context.needs.environment, "AWS_PAGER": ""}
    if "API_RETRY_ATTEMPTS" in request.options:
        environ["AWS_MAX_ATTEMPTS"] = str(int(request.options["API_RETRY_ATTEMPTS"]) + 1)
    context.progress(f"looking up the cluster {request.name}")
    if not (request.endpoint and request.certificate_authority):
        wait = ["aws", "eks", "wait", "cluster-active", *cluster]
        host.processes.run(wait, environ=environ, seconds=_WAIT_SECONDS)
    describe = ["aws", "eks", "describe-cluster", *cluster, "--output", "json"]
    try:
        answer = lookup(json.loads(host.processes.run(describe, environ=environ).stdout), "cluster")
    except ValueError:
        raise StepError(f"{_DESCRIBED} did not answer in JSON") from None
    options = {
        "APISERVER_ENDPOINT": lookup(answer, "endpoint"),
        "B64_CLUSTER_CA": lookup(answer, "certificateAuthority", "data"),
    }
    network = lookup(answer, "kubernetesNetworkConfig")
    cidr = lookup(network, "serviceIpv6Cidr") or lookup(network, "serviceIpv4Cidr")
    options.update(cidr_options(str(cidr)) if cidr else {})
    if lookup(answer, "outpostConfig", "outpostArns"):
        options.update(ENABLE_LOCAL_OUTPOST="true", CLUSTER_ID=lookup(answer, "id"))
    given = {name: str(value) for name, value in options.items() if value}
    for name, value in given.items():
        problem = option_problem(name, value)[1]
        if problem:
            raise StepError(f"the value that {_DESCRIBED} gave for {FLAG_OF[name]} {problem}")
    return given


def _lacking(request: Request, reason: str) -> StepError:
    missing = request.missing()
    flags = ", and ".join(_FLAG_FOR_FIELD[field] for field in missing)
    return StepError(
        f"nodeadm needs {', '.join(missing)}; pass {flags}, or let the node's role call "
        f"eks:DescribeCluster. No input gives it, and {reason}"
    )
