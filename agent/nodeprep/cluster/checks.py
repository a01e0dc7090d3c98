"""Checks of a cluster's details. Each returns what is wrong, or "" for a good value.

A replay runs them all, so they avoid `ssl`, `urllib` and, for IPv4, `ipaddress`.
"""

from __future__ import annotations

import binascii

from nodeprep.cluster.problems import quoted

DIGITS = "0123456789"
ALPHANUMERIC = DIGITS + "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
_BEGIN = "-----BEGIN CERTIFICATE-----"
_END = "-----END CERTIFICATE-----"
_DER_SEQUENCE = 0x30
_DER_BIT_STRING = 0x03


def made_of(text: str, characters: str) -> bool:
    return bool(text) and not text.strip(characters)


def is_number(text: str, maximum: int) -> bool:
    return made_of(text, DIGITS) and len(text) <= 10 and int(text) <= maximum


def name_problem(name: str) -> str:
    if made_of(name, ALPHANUMERIC + "-_.") and name[0] in ALPHANUMERIC and len(name) <= 100:
        return ""
    return (
        "must be up to 100 letters, digits, '-', '_' and '.', starting with a letter or digit, "
        f"found {quoted(name)}"
    )


def endpoint_host(endpoint: str) -> str:
    """The host name or address in an API server's URL."""
    return _split_endpoint(endpoint)[0]


def _split_endpoint(endpoint: str) -> tuple[str, str, str]:
    authority, _, path = endpoint.partition("://")[2].partition("/")
    if authority.startswith("[") and "]" in authority:
        host, _, port = authority[1:].partition("]")
        return host, port, path
    host, colon, port = authority.partition(":")
    return host, colon + port, path


def endpoint_problem(endpoint: str) -> str:
    host, port, path = _split_endpoint(endpoint)
    if (
        endpoint.startswith("https://")
        and (made_of(host, ALPHANUMERIC + "-._") or ip_family(host) == "ipv6")
        and (not port or (port[0] == ":" and is_number(port[1:], 65535)))
        and not path.strip(ALPHANUMERIC + "-._~/")
    ):
        return ""
    return f"must be a URL such as https://ABC123.gr7.eks.example.com, found {quoted(endpoint)}"


def ip_family(address: str) -> str:
    """`ipv4`, `ipv6`, or "" for text that is no address."""
    if ":" not in address:
        octets = address.split(".")
        valid = all(is_number(octet, 255) and str(int(octet)) == octet for octet in octets)
        return "ipv4" if valid and len(octets) == 4 else ""
    import ipaddress

    try:
        ipaddress.IPv6Address(address)
    except ValueError:
        return ""
    return "" if "%" in address else "ipv6"


def cidr_family(cidr: str) -> str:
    address, _, length = cidr.partition("/")
    family = ip_family(address)
    return family if is_number(length, 32 if family == "ipv4" else 128) else ""


def cidr_problem(cidr: str, family: str = "") -> str:
    found = cidr_family(cidr)
    if found and family in ("", found):
        return ""
    example = "fd00:10:96::/108" if family == "ipv6" else "10.100.0.0/16"
    return f"must be a range such as {example}, found {quoted(cidr)}"


def addresses_problem(addresses: str) -> str:
    if all(ip_family(address) for address in addresses.split(",")):
        return ""
    return f"must be one or more IP addresses, found {quoted(addresses)}"


def certificate_problem(encoded: str) -> str:
    """For base64 of one or more PEM certificates. The value is never quoted: it may be a key."""
    advice = "use certificateAuthority.data from `aws eks describe-cluster`"
    if "".join(_BEGIN.split()) in "".join(encoded.split()):
        return f"is PEM text, but must be that text in base64; {advice}"
    pem = _decode(encoded)
    if pem is None:
        return f"is not valid base64; {advice}"
    blocks = pem.decode("latin-1").split(_BEGIN)[1:]
    if not blocks:
        return f"is base64, but not of a PEM certificate; {advice}"
    for block in blocks:
        body, end, _ = block.partition(_END)
        if not end or not _is_certificate(_decode(body) or b""):
            return f"holds a certificate that is damaged or cut short; {advice}"
    return ""


def _decode(text: str) -> bytes | None:
    text = "".join(text.split())
    body = text.rstrip("=")
    if len(text) % 4 or len(text) - len(body) > 2 or not made_of(body, ALPHANUMERIC + "+/"):
        return None
    return binascii.a2b_base64(text)


def _is_certificate(der: bytes) -> bool:
    """X.509's outline: one sequence of the signed part, an algorithm and a signature."""
    outer = _der_elements(der)
    if [tag for tag, _ in outer] != [_DER_SEQUENCE]:
        return False
    inner = [tag for tag, _ in _der_elements(outer[0][1])]
    return inner == [_DER_SEQUENCE, _DER_SEQUENCE, _DER_BIT_STRING]


def _der_elements(der: bytes) -> list[tuple[int, bytes]]:
    """The tags and contents of consecutive elements; none unless they fill `der` exactly."""
    elements = []
    position = 0
    while position + 2 <= len(der):
        tag, length = der[position], der[position + 1]
        position += 2
        if length & 0x80:
            size = length & 0x7F
            length = int.from_bytes(der[position : position + size], "big")
            position += size
        elements.append((tag, der[position : position + length]))
        position += length
    return elements if position == len(der) else []
