"""Asks the system's resolver where a host name leads."""

from __future__ import annotations

import ipaddress
import socket

_PRIVATE = [
    *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8"),
    *("fc00::/7", "::1/128"),
]


def addresses(name: str) -> list[str] | None:
    """None when the resolver has no answer now; an empty list when there is no such name."""
    try:
        found = socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        return [] if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA) else None
    except OSError:
        return None
    return [str(entry[4][0]).partition("%")[0] for entry in found]


def is_private(address: str, more_ranges: list[str]) -> bool:
    ranges = (ipaddress.ip_network(each, strict=False) for each in _PRIVATE + more_ranges)
    return any(ipaddress.ip_address(address) in each for each in ranges)
