"""Reads certificates as people paste them, and writes them in the one form that tools write."""

from __future__ import annotations

import binascii

from nodeprep.cluster.checks import certificate_problem
from nodeprep.config.errors import InputError
from nodeprep.config.fields import Field, Schema, Text
from nodeprep.config.nodes import Node

_BEGIN = "-----BEGIN CERTIFICATE-----"
_END = "-----END CERTIFICATE-----"


class Certificates(Field):
    """PEM text of one or more certificates, parsed to a list of them."""

    def parse(self, node: Node, name: str) -> list[str]:
        try:
            return certificates_in(Text(multiline=True, secret=True).parse(node, name))
        except ValueError as problem:
            raise InputError(f"{name} {problem}", node.where) from None

    def schema(self) -> Schema:
        return {"type": "string", "pattern": _BEGIN}


def certificates_in(text: str) -> list[str]:
    """Indentation, line ends and text around them don't matter. A ValueError never quotes it."""
    if "PRIVATE KEY-----" in text:
        raise ValueError("holds a private key; give the certificate alone, and replace that key")
    blocks = text.split(_BEGIN)[1:]
    if not blocks:
        raise ValueError(f"holds no certificate; give PEM text, which starts with {_BEGIN}")
    if text.count("-----BEGIN ") > len(blocks):
        raise ValueError("holds a PEM block that is no plain certificate; take it out")
    certificates = []
    for number, block in enumerate(blocks, 1):
        body, end, _ = block.partition(_END)
        certificate = _wrapped("".join(body.split()))
        if not end or certificate_problem(_base64(certificate.encode())):
            raise ValueError(f"has a certificate (number {number}) that is damaged or cut short")
        certificates.append(certificate)
    if text.count(_END) > len(blocks):
        raise ValueError(f"has a certificate whose first line is not {_BEGIN}")
    return list(dict.fromkeys(certificates))


def certificates_in_file(content: bytes) -> list[str]:
    """A CA's download is as often DER as PEM."""
    is_der = content.startswith((b"\x30\x81", b"\x30\x82"))
    return certificates_in(_wrapped(_base64(content)) if is_der else content.decode("latin-1"))


def _wrapped(body: str) -> str:
    lines = [body[start : start + 64] for start in range(0, len(body), 64)]
    return "\n".join([_BEGIN, *lines, _END, ""])


def _base64(content: bytes) -> str:
    return binascii.b2a_base64(content, newline=False).decode()
