"""Whether nodeadm itself can decode a source. It forgives far less than nodeprep's own reader.

One fault anywhere costs nodeadm the whole source. Only faults that are certain are named here.
"""

from __future__ import annotations

import re
from typing import Any, Iterator

from nodeprep.cluster.nodeconfig import API_VERSION

_PART_TYPE = "application/node.eks.aws"
# nodeprep's own reader refuses whatever is past these.
_MAX_BYTES = 1024 * 1024
_MAX_DEPTH = 32
_TOKEN = r"[\w!#$%&'*+.^`{|}~-]+"
_PARAMETER = rf'\s*;\s*({_TOKEN})\s*=\s*({_TOKEN}|"(?:[^"\\]|\\.)*")'
# Plain words that PyYAML leaves as text, and Go's YAML makes a boolean or a number.
_NOT_TEXT = r"[yYnN]|[-+]?(0o[0-7]+|(\.\d+|\d+(\.\d*)?)([eE][-+]?\d{1,2})?)"


class _FaultError(Exception):
    pass


def why_undecodable(data: bytes, *, is_file: bool = False) -> str:
    """What stops nodeadm at these bytes, or "". It takes no base64 or gzip off a whole file."""
    try:
        for text in _documents(data if is_file else _unwrap(data)):
            _check_document(text)
    except _FaultError as fault:
        return str(fault)
    return ""


def _unwrap(data: bytes) -> bytes:
    """At most one layer of base64, padded and without blanks, and then one of gzip."""
    digits = data.translate(None, b"\r\n")
    if len(digits) % 4 == 0 and b":" not in digits and re.fullmatch(rb"[A-Za-z\d+/]+=?=?", digits):
        import binascii

        data = binascii.a2b_base64(digits)
    if not data.startswith(b"\x1f\x8b"):
        return data
    import gzip
    import io
    import zlib

    try:
        return gzip.GzipFile(fileobj=io.BytesIO(data)).read(_MAX_BYTES)
    except (OSError, EOFError, zlib.error):
        raise _FaultError("the gzip data is damaged, or other data follows it") from None


def _documents(data: bytes) -> list[bytes]:
    lines = data.split(b"\n")
    try:
        headers, position = _headers(lines, 0)
        kind, parameters = _media_type(headers.get("content-type", ""))
    except _FaultError:
        if lines[0].lstrip().lower().startswith((b"content-type:", b"mime-version:")):
            raise
        return [data]
    if not kind.startswith("multipart/"):
        return [data]
    delimiter = b"--" + parameters.get("boundary", "").encode("latin-1")
    marks = (delimiter, delimiter + b"--")
    while position < len(lines) and lines[position].rstrip() not in marks:
        position += 1
    documents = []
    is_crlf = position < len(lines) and lines[position].endswith(b"\r")
    while position < len(lines) and lines[position].rstrip() == delimiter:
        if position + 2 == len(lines) and not lines[-1]:
            break  # The text ends where a part would begin, which passes for the end.
        headers, start = _headers(lines, position + 1)
        position = start
        while position < len(lines) and not _ends_part(lines[position], delimiter):
            position += 1
        if position == len(lines) or lines[position].rstrip() not in marks:
            raise _FaultError("a MIME part does not end in a boundary that is alone on its line")
        # The first boundary's line end is the only one that it looks for from then on.
        if (is_crlf and not lines[position - 1].endswith(b"\r")) or (
            position + 1 < len(lines) and lines[position].endswith(b"\r") != is_crlf
        ):
            raise _FaultError("the MIME boundaries have both CRLF and LF line ends")
        if headers.get("content-type") and _media_type(headers["content-type"])[0] == _PART_TYPE:
            body = b"\n".join(lines[start:position])
            if headers.get("content-transfer-encoding", "").lower() == "quoted-printable":
                import binascii

                body = binascii.a2b_qp(body)
            documents.append(_unwrap(body[:-1] if body.endswith(b"\r") else body))
    if not documents:
        raise _FaultError(f"no MIME part has Content-Type: {_PART_TYPE} right below its boundary")
    return documents


def _ends_part(line: bytes, delimiter: bytes) -> bool:
    rest = line[len(delimiter) :]
    return line.startswith(delimiter) and (not rest[:1].strip() or rest.startswith(b"--"))


def _headers(lines: list[bytes], start: int) -> tuple[dict[str, str], int]:
    """The first value of each header, and where the body starts."""
    fields: list[list[str]] = []
    end = next((i for i in range(start, len(lines)) if lines[i] in (b"", b"\r")), len(lines))
    for line in lines[start:end]:
        text = line.decode("latin-1")
        if text[0] in " \t" and fields:
            fields[-1].append(text.strip())
        elif text[0] in " \t" or ":" not in text:
            raise _FaultError("MIME headers must start at the margin, and end with a blank line")
        else:
            fields.append(text.split(":", 1))
    headers = {name.lower(): " ".join(rest).strip() for name, *rest in reversed(fields)}
    return headers, min(end + 1, len(lines))


def _media_type(value: str) -> tuple[str, dict[str, str]]:
    kind = value.partition(";")[0]
    rest = value[len(kind) :]
    if not re.fullmatch(rf"{_TOKEN}(/{_TOKEN})?\s*", kind) or not re.fullmatch(
        rf"(?:{_PARAMETER})*\s*;?", rest
    ):
        raise _FaultError('a Content-Type is not of the form type/subtype; name="value"')
    pairs = re.findall(_PARAMETER, rest.rstrip("; \t"))
    return kind.strip().lower(), {name.lower(): text.strip('"') for name, text in pairs}


def _check_document(text: bytes) -> None:
    import yaml

    header = {}
    try:
        for path, event in _first_document(text):
            if isinstance(event, yaml.AliasEvent):
                return
            if len(path) == 1:
                header[path[0].lower()] = event.value
            _check_value(path, event.value, is_plain=not event.style and not event.tag)
    except yaml.YAMLError:
        raise _FaultError("a document is not valid YAML as it stands; check its margin") from None
    if (header.get("apiversion"), header.get("kind")) != (API_VERSION, "NodeConfig"):
        raise _FaultError("a file or part that it reads does not open with a NodeConfig")


def _check_value(path: tuple[str, ...], value: str, *, is_plain: bool) -> None:
    if path == ("spec", "cluster", "certificateAuthority") and (" " in value or "\t" in value):
        raise _FaultError("certificateAuthority holds blanks; put it on one line, or after |")
    if path == ("metadata",) and value not in ("", "~", "null"):
        raise _FaultError("metadata is not a mapping")
    takes_text = path in (
        ("metadata", "name"),
        ("spec", "cluster", "name"),
        ("spec", "cluster", "id"),
    ) or (path[:3] == ("spec", "instance", "environment") and len(path) == 5)
    if takes_text and is_plain and re.fullmatch(_NOT_TEXT, value):
        raise _FaultError(f"a value in {'.'.join(path[:3])} is no text to it; put it in quotes")


def _first_document(text: bytes) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each scalar value and alias, with its keys. Unlike nodes, events show what was quoted."""
    import yaml

    # For each open collection: "-" in a list; in a mapping its present key, or None before one.
    keys: list[str | None] = []
    in_mapping: list[bool] = []
    for event in yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        if isinstance(event, yaml.DocumentEndEvent) or len(keys) > _MAX_DEPTH:
            return
        if isinstance(event, yaml.CollectionStartEvent):
            in_mapping.append(isinstance(event, yaml.MappingStartEvent))
            keys.append(None if in_mapping[-1] else "-")
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            del keys[-1], in_mapping[-1]
        elif not keys:
            continue
        elif keys[-1] is None:
            keys[-1] = getattr(event, "value", "")
            continue
        else:
            yield tuple(key or "" for key in keys), event
        if keys and in_mapping[-1]:
            keys[-1] = None
