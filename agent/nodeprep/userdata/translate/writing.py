"""Writes parts as user-data that both cloud-init and nodeadm accept."""

from __future__ import annotations

import binascii
from typing import Any

import yaml

from nodeprep.userdata import parts
from nodeprep.userdata.decoding import to_bytes
from nodeprep.userdata.parts import Part

SCRIPT_TYPE = "text/x-shellscript"

_TYPE_OF_KIND = {
    parts.SCRIPT: SCRIPT_TYPE,
    parts.BOOTHOOK: "text/cloud-boothook",
    parts.CLOUD_CONFIG: "text/cloud-config",
}
# Headers that change what cloud-init does with a part.
_KEPT_HEADERS = ("content-disposition", "merge-type", "x-merge-type", "launch-index")
_BASE64_LINE = 57


class NewPart:
    def __init__(self, content_type: str, body: str | bytes, headers: list[str] | None = None):
        self.content_type = content_type
        self.body = body if isinstance(body, bytes) else to_bytes(body.strip("\n") + "\n")
        self.headers = headers or []

    @classmethod
    def like(cls, part: Part, text: str | None = None) -> NewPart:
        """The part again, or with other text."""
        content_type = part.content_type
        if content_type in ("", "text/plain") or "gzip" in content_type:
            content_type = _TYPE_OF_KIND.get(part.kind, "text/plain")
        headers = [f"{k}: {v}" for k, v in part.headers if k.lower() in _KEPT_HEADERS]
        if text is None and part.kind == parts.OTHER:
            return cls(content_type, part.data, headers)
        text = part.text if text is None else text
        return cls(content_type, text.lstrip() if part.kind == parts.SCRIPT else text, headers)


def write_user_data(new_parts: list[NewPart]) -> bytes:
    first = new_parts[0] if len(new_parts) == 1 else None
    if first and first.content_type == SCRIPT_TYPE and first.body.startswith(b"#!"):
        return first.body
    boundary = b"==NODEPREP=="
    while any(boundary in part.body for part in new_parts):
        boundary = b"==NODEPREP-%08x==" % binascii.crc32(boundary)
    pieces = [b'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="%s"\n' % boundary]
    for part in new_parts:
        headers, body = [f"Content-Type: {part.content_type}", *part.headers], part.body
        # cloud-init garbles text beyond ASCII unless it is encoded.
        if not body.isascii() or b"\r" in body:
            headers[0] += '; charset="utf-8"' * part.content_type.startswith("text/")
            headers.append("Content-Transfer-Encoding: base64")
            chunks = (body[i : i + _BASE64_LINE] for i in range(0, len(body), _BASE64_LINE))
            body = b"".join(map(binascii.b2a_base64, chunks))
        pieces.append(b"--%s\n%s\n\n%s" % (boundary, "\n".join(headers).encode("latin-1"), body))
    return b"\n".join([*pieces, b"--%s--\n" % boundary])


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Go's YAML reads more words as numbers and booleans than PyYAML does: 1e3, 0o7, y.
        unsure = text.lower() in ("y", "n") or _is_number(text)
        style = "|" if "\n" in text else '"' if unsure else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return text[:2].lower() in ("0o", "0x", "0b")
    return True


def dump_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, width=1 << 30)
