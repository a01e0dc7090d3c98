"""Takes off what user-data is wrapped in (gzip, base64, UTF-16, CRLF, indentation), in limits."""

from __future__ import annotations

from nodeprep.config.errors import InputError, Where

MAX_BYTES = 1024 * 1024
# Shared by all gzip streams of one input, so that many small bombs count as one large one.
MAX_EXPANDED_BYTES = 1024 * 1024
MAX_LAYERS = 4

_GZIP = b"\x1f\x8b"
_UTF8_MARK = b"\xef\xbb\xbf"
_WIDE_MARKS = (
    (b"\xff\xfe\0\0", "utf-32"),
    (b"\0\0\xfe\xff", "utf-32"),
    (b"\xff\xfe", "utf-16"),
    (b"\xfe\xff", "utf-16"),
)
_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_SPACE = b" \t\r\n"
_GZIP_CHUNK = 4096


class LimitError(InputError):
    """Input past a stated limit. Unlike other faults it is never confined to one part."""


def is_over_limit(error: InputError) -> bool:
    """The YAML loader has no error class for its limits, but words them the same way."""
    return isinstance(error, LimitError) or "the limit of" in error.problem


class Decoder:
    """Decodes the layers of one input, and keeps count of how far they have expanded."""

    def __init__(self) -> None:
        self._room = MAX_EXPANDED_BYTES

    def unwrap(self, data: bytes, where: Where) -> tuple[bytes, list[str]]:
        """The innermost bytes, and what was taken off, outermost first.

        The layers are named `gzip`, `base64`, `utf-16` (for any wide encoding) and `bom`.
        """
        layers: list[str] = []
        while True:
            data = _narrow(data, layers, where)
            if data.startswith(_GZIP):
                layer, inner = "gzip", self.gunzip(data, where)
            else:
                guess = _guess_base64(data)
                if guess is None:
                    return data, layers
                layer, inner = "base64", guess
            if layers.count("gzip") + layers.count("base64") == MAX_LAYERS:
                raise LimitError(f"over the limit of {MAX_LAYERS} layers of gzip and base64", where)
            layers.append(layer)
            data = inner

    def gunzip(self, data: bytes, where: Where) -> bytes:
        import zlib

        pieces = []
        position = 0
        while data.startswith(_GZIP, position):
            stream = zlib.decompressobj(16 + zlib.MAX_WBITS)
            while not stream.eof:
                chunk = data[position : position + _GZIP_CHUNK]
                if not chunk:
                    raise InputError("the gzip data is cut short; compress it again", where)
                try:
                    pieces.append(stream.decompress(chunk, self._room + 1))
                except zlib.error:
                    raise InputError("the gzip data is damaged; compress it again", where) from None
                self._room -= len(pieces[-1])
                if self._room < 0:
                    raise LimitError(f"expands past the limit of {MAX_EXPANDED_BYTES} bytes", where)
                position += len(chunk) - len(stream.unused_data)
        if data[position:].strip(_SPACE + b"\0"):
            raise InputError("other data follows the gzip stream; compress it again", where)
        return b"".join(pieces)


def from_base64(data: bytes) -> bytes | None:
    """The decoded bytes, or None if this isn't base64. Line breaks and padding are optional."""
    digits = data.translate(None, _SPACE).rstrip(b"=")
    if len(digits) % 4 == 1 or digits.translate(None, _BASE64):
        return None
    import binascii

    return binascii.a2b_base64(digits + b"=" * (-len(digits) % 4))


def _guess_base64(data: bytes) -> bytes | None:
    """Plain words are valid base64 too, so what comes out must be gzip or text."""
    inner = from_base64(data) if len(data) >= 8 else None
    if not inner:
        return None
    if inner.startswith((_GZIP, b"#!", b"#cloud-", b"MIME-", b"Content-")) or _wide_codec(inner):
        return inner
    try:
        text = inner.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None
    return inner if "".join(text[:200].split()).isprintable() else None


def _wide_codec(data: bytes) -> str | None:
    for mark, codec in _WIDE_MARKS:
        if data.startswith(mark):
            return codec
    head = data[:16]
    if len(head) == 16 and not any(head[1::2]) and all(head[::2]):
        return "utf-16-le"
    if len(head) == 16 and not any(head[::2]) and all(head[1::2]):
        return "utf-16-be"
    return None


def _narrow(data: bytes, layers: list[str], where: Where) -> bytes:
    codec = _wide_codec(data)
    if codec:
        try:
            data = data.decode(codec).encode()
        except UnicodeError:
            raise InputError(f"is damaged {codec.upper()} text; save it as UTF-8", where) from None
        layers.append("utf-16")
    if data.startswith(_UTF8_MARK):
        layers.append("bom")
        return data[len(_UTF8_MARK) :]
    return data


def to_text(data: bytes) -> str:
    """Text with LF line ends. Bytes that aren't UTF-8 survive a trip back through `to_bytes`."""
    text = data.decode("utf-8", "surrogateescape")
    if "\n" not in text:
        return text.replace("\r", "\n")
    if "\r" not in text:
        return text
    return "\n".join([line.rstrip("\r") for line in text.split("\n")])


def to_bytes(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:  # A YAML escape can spell any surrogate.
        return text.encode("utf-8", "replace")


def dedent(text: str) -> str:
    """Takes off the margin that an indented heredoc leaves. Every line keeps its number."""
    lines = text.split("\n")
    filled = [line for line in lines if line.strip()]
    content = [line for line in filled if not line.lstrip().startswith("#")] or filled
    if not content:
        return text
    if filled[0].lstrip().startswith("#!"):
        # The body of a here-document may start further left than the script around it.
        margin = min(_margin(filled[0]), _margin(content[0]), key=len)
    else:
        # Whatever trimmed the text took the margin off its first line only.
        trimmed = content[0] is filled[0] and content[0].startswith(("apiVersion:", "kind:", "---"))
        margin = min(map(_margin, content[1:] if trimmed and content[1:] else content), key=len)
    if not margin:
        return text
    return "\n".join([line[len(margin) :] if line.startswith(margin) else line for line in lines])


def _margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]
