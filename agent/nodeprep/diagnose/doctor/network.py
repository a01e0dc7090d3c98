"""Checks of kubelet's way to the API server: DNS, the proxy, TCP, TLS and the clock."""

from __future__ import annotations

import base64
import ssl
import time
from email.utils import parsedate_to_datetime
from typing import Iterator, Mapping
from urllib.parse import SplitResult, urlsplit

from nodeprep.config.errors import StepError
from nodeprep.diagnose.doctor import proxies
from nodeprep.diagnose.doctor.facts import CONTAINERD, Facts
from nodeprep.diagnose.doctor.findings import Finding, Skip
from nodeprep.diagnose.doctor.kubelet_view import Kubeconfig, service_environment
from nodeprep.host import apiserver, names
from nodeprep.host.apiserver import reason

# AWS refuses a signature, and so the node's token, that is further out than this.
_MOST_SKEW_SECONDS = 300
# OpenSSL's codes.
_NOT_YET_VALID, _EXPIRED, _WRONG_NAME, _WRONG_ADDRESS = 9, 10, 62, 64
_SET_CLOCK = "set the clock, and check that chronyd runs"


class Route:
    """As kubelet goes, or before the hand-off as it will. Each check adds what it has found."""

    def __init__(self, facts: Facts) -> None:
        request = facts.request()
        try:
            self.kubeconfig: Kubeconfig | None = facts.kubelet().kubeconfig()
        except StepError:
            self.kubeconfig = None
        if self.kubeconfig:
            endpoint, authority = self.kubeconfig.server, self.kubeconfig.authority()
            self.authority_place = self.kubeconfig.authority_place
        elif request and request.endpoint and request.certificate_authority:
            endpoint, authority = request.endpoint, base64.b64decode(request.certificate_authority)
            self.authority_place = "the input"
        else:
            raise Skip("no API server is known yet")
        self.server = urlsplit(endpoint if "://" in endpoint else f"https://{endpoint}")
        self.authority = authority.decode("ascii", errors="ignore")
        self.proxy = proxies.proxy_for(self.server, facts.kubelet().environment)
        self.broken_at = ""
        # The server's clock less ours.
        self.skew: float | None = None
        self._seconds = facts.stage_seconds

    def connect(self) -> apiserver.Connection:
        if self.proxy:
            return apiserver.tunnel(self.proxy, self.server, self._seconds)
        return apiserver.connect(self.server, self._seconds)

    def get(
        self, path: str, headers: Mapping[str, str], client: tuple[str, str] | None = None
    ) -> apiserver.Answer:
        context = apiserver.trusting(self.authority, client)
        return apiserver.get(self.connect(), context, self.server, path, headers)

    def broken(self, cause: str, message: str, fix: str) -> Finding:
        self.broken_at = cause
        return Finding(cause, message, fix)


def route(facts: Facts) -> Route:
    found = facts.once("route", lambda: Route(facts))
    if found.broken_at:
        raise Skip(f"after {found.broken_at}")
    return found


def _place(url: SplitResult) -> str:
    return f"{url.hostname} port {apiserver.port_of(url)}"


def check_dns(facts: Facts) -> Iterator[Finding]:
    way = route(facts)
    if way.proxy:
        raise Skip("the proxy looks the name up")
    found = names.addresses(way.server.hostname or "")
    if not found:
        yield way.broken(
            "dns",
            f"{way.server.hostname} doesn't resolve: "
            + ("the resolver doesn't answer" if found is None else "there is no such name"),
            "check the endpoint's spelling, /etc/resolv.conf, and the VPC's DNS settings",
        )


def check_proxy(facts: Facts) -> Iterator[Finding]:
    way = route(facts)
    runtime = service_environment(facts.host, facts.units()[CONTAINERD])
    proxy = proxies.configured(facts.kubelet().environment) or proxies.configured(runtime)
    if proxy is None:
        raise Skip("kubelet and containerd use no proxy")
    if way.proxy and way.proxy.scheme != "http":
        way.broken_at = f"a proxy of the scheme {way.proxy.scheme}, which doctor can't follow"
    try:
        direct = way.broken_at or not way.proxy
        (apiserver.connect(proxy, facts.stage_seconds) if direct else way.connect()).close()
    except apiserver.TunnelRefused as error:
        fix = "add the endpoint's host to the proxy's allowed list, or to noProxy"
        yield way.broken(
            "proxy-refuses",
            f"the proxy at {_place(proxy)} won't connect to {way.server.hostname}: {error}",
            "correct the proxy's user and password" if error.status in (401, 407) else fix,
        )
    except OSError as error:
        problem = f"the proxy at {_place(proxy)} can't be reached: {reason(error)}"
        report = way.broken if way.proxy else Finding
        yield report("proxy-unreachable", problem, "check its address and its security group")


def check_tcp(facts: Facts) -> Iterator[Finding]:
    way = route(facts)
    try:
        way.connect().close()
    except OSError as error:
        yield way.broken(
            "tcp",
            f"can't connect to the API server at {_place(way.server)}: {reason(error)}",
            "check the cluster's security group and endpoint access, and the subnet's routes",
        )


def check_tls(facts: Facts) -> Iterator[Finding]:
    way = route(facts)
    try:
        apiserver.trusting(way.authority)
    except (ssl.SSLError, ValueError):
        problem = f"{way.authority_place} holds no CA certificate"
        yield way.broken("bad-ca", problem, "give the cluster's certificateAuthority.data")
        return
    try:
        answer = way.get("/version", {})
    except ssl.SSLCertVerificationError as error:
        yield _unverified(way, error)
    except OSError as error:
        problem = f"{_place(way.server)} takes a connection, but TLS fails: {reason(error)}"
        yield way.broken("tls", problem, "check the port, and any firewall that inspects traffic")
    else:
        if answer.date:
            way.skew = parsedate_to_datetime(answer.date).timestamp() - time.time()


def _unverified(way: Route, error: ssl.SSLCertVerificationError) -> Finding:
    if error.verify_code in (_NOT_YET_VALID, _EXPIRED):
        now = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
        problem = f"by this node's clock, {now}, the API server's {error.verify_message}"
        return way.broken("clock", problem, f"if that time is wrong, {_SET_CLOCK}")
    if error.verify_code in (_WRONG_NAME, _WRONG_ADDRESS):
        problem = f"the API server's certificate is not for {way.server.hostname}"
        return way.broken("wrong-endpoint", problem, "use the endpoint that EKS gives")
    return way.broken(
        "wrong-ca",
        f"the CA in {way.authority_place} did not sign the certificate of {way.server.hostname}",
        "take endpoint and CA from the same cluster; a proxy that opens TLS has this effect too",
    )


def check_clock(facts: Facts) -> Iterator[Finding]:
    skew = route(facts).skew
    if skew is None:
        raise Skip("the API server gave no time")
    if abs(skew) > _MOST_SKEW_SECONDS:
        side = "behind" if skew > 0 else "ahead of"
        problem = f"this node's clock is {abs(skew) / 60:.0f} minutes {side} the API server's"
        yield Finding("clock", problem, _SET_CLOCK)
