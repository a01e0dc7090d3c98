"""Completes the list of hosts that are reached without the proxy.

The VPC and DNS are asked once a boot, and again when the `proxy` setting changes. So a range that
the VPC gains later doesn't make a replay restart containerd and kubelet under running pods.
"""

from __future__ import annotations

from functools import partial

from nodeprep.cluster.checks import cidr_family, endpoint_host
from nodeprep.engine.context import Context
from nodeprep.engine.ledger import PER_INSTANCE
from nodeprep.steps.facts import for_this_boot

ALWAYS = ["localhost", "127.0.0.1", "::1", "169.254.169.254", "fd00:ec2::254"]
_ANY_EKS_ENDPOINT = ".eks.amazonaws.com"
_HOST_CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789._:-"
_PUBLIC_ENDPOINT = (PER_INSTANCE + "proxy", "public endpoint")


def complete(context: Context, given: list[str], api_server: str, proxies: list[str]) -> list[str]:
    """`proxies` are their URLs, without credentials."""
    basis = " ".join([*proxies, api_server, *given])
    ranges = for_this_boot(context, "vpc", partial(_vpc_ranges, context), basis) or []
    entries = [*ALWAYS, *ranges]
    request = context.request
    if request is not None:
        entries += [request.service_cidr] if cidr_family(request.service_cidr) else []
        host = endpoint_host(request.endpoint).lower()
        if not host or host.strip(_HOST_CHARACTERS):
            host = _ANY_EKS_ENDPOINT
        # Ranges never match a name, so a private endpoint must be listed as itself.
        if api_server == "direct" or (
            api_server == "auto" and not _is_public(context, host, ranges, basis)
        ):
            entries.append(host)
    # curl and Python don't know the star that Go allows.
    entries += [entry[1:] if entry.startswith("*.") else entry for entry in given]
    return ["*"] if "*" in entries else list(dict.fromkeys(entries))


def _vpc_ranges(context: Context) -> list[str] | None:
    # A tree may be for any VPC.
    if not context.host.live or not context.host.metadata.enabled:
        context.note("without metadata, the no-proxy list lacks the VPC's ranges")
        return None
    get = context.host.metadata.get
    folder = "meta-data/network/interfaces/macs/" + (get("meta-data/mac") or "").strip()
    listings = (get(f"{folder}/vpc-{family}-cidr-blocks") for family in ("ipv4", "ipv6"))
    return sorted(filter(cidr_family, " ".join(filter(None, listings)).split()))


def _is_public(context: Context, host: str, ranges: list[str], basis: str) -> bool:
    if host == _ANY_EKS_ENDPOINT:
        context.note(
            f"no input names the API endpoint, so {host} is reached directly; "
            "for a public endpoint set `apiServer: proxy`"
        )
        return False

    def ask() -> bool | None:
        from nodeprep.host import names

        addresses = names.addresses(host) if context.host.live else None
        if addresses is None:
            return None
        # Only the proxy can reach a name that the node's DNS denies.
        return not addresses or not all(names.is_private(each, ranges) for each in addresses)

    public = for_this_boot(context, "public endpoint", ask, f"{host} {basis}")
    if public is not None:
        context.ledger.set(*_PUBLIC_ENDPOINT, host if public else None, flush=False)
    # While DNS is silent its last answer holds. With none, private is the likelier.
    section, key = _PUBLIC_ENDPOINT
    return context.ledger.section(section).get(key) == host
