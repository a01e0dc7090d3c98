"""Which proxy a Go program, such as kubelet, takes to a URL."""

from __future__ import annotations

import ipaddress
from typing import Mapping
from urllib.parse import SplitResult, urlsplit


def configured(environment: Mapping[str, str]) -> SplitResult | None:
    text = environment.get("HTTPS_PROXY") or environment.get("https_proxy")
    return urlsplit(text if "://" in text else f"http://{text}") if text else None


def proxy_for(server: SplitResult, environment: Mapping[str, str]) -> SplitResult | None:
    host, port = server.hostname or "", server.port or 443
    entries = (environment.get("NO_PROXY") or environment.get("no_proxy") or "").lower().split(",")
    entries += ["localhost", "127.0.0.0/8", "::1"]
    bypassed = any(_covers(entry.strip(), host, port) for entry in entries)
    return None if bypassed else configured(environment)


def _covers(entry: str, host: str, port: int) -> bool:
    if entry == "*":
        return True
    name, colon, number = entry.rpartition(":")
    if colon and number.isdecimal() and (":" not in name or name.endswith("]")):
        return int(number) == port and _covers(name.strip("[]"), host, port)
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        domain = entry.lstrip("*")
    if domain.startswith("."):
        return host.endswith(domain)
    return bool(domain) and (host == domain or host.endswith("." + domain))
