"""Splits one level of MIME, as people and tools really write it.

The standard `email` package is slow to import on every boot, forgets line numbers, and takes
indented headers for one folded line.
"""

from __future__ import annotations

_HEADER_STARTS = (b"content-", b"mime-version")
_NAME_BYTES = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-"
_LONGEST_HEADER = 2000


class Entity:
    """Headers and a body. Lines keep their ends, since a body may be binary."""

    def __init__(self, lines: list[bytes], line: int) -> None:
        self.header_line = line
        self.headers: list[tuple[str, str]] = []
        self.indented = False
        position = self._read_headers(lines)
        self.has_blank_line = position == len(lines) or not lines[position].strip()
        position += self.has_blank_line
        self.body = lines[position:]
        self.body_line = line + position

    def _read_headers(self, lines: list[bytes]) -> int:
        start = next((i for i, line in enumerate(lines) if line.strip()), 0)
        # After a blank line only MIME's own headers count: a body may well look like a header.
        if not lines or not (_is_mime_header(lines[start]) or _opens_headers(lines)):
            return 0
        self.header_line += start
        margin = _indent(lines[start])
        for position in range(start, len(lines)):
            line = lines[position]
            text = line.strip().decode("latin-1")
            if not text or text.startswith(("#", "apiVersion:", "kind:", "---")):
                return position
            if self.headers and _indent(line) > margin and not _is_mime_header(line):
                name, value = self.headers[-1]
                self.headers[-1] = (name, f"{value} {text}"[:_LONGEST_HEADER])
            elif _is_header(line):
                name, _, value = text.partition(":")
                self.headers.append((name.strip(), value.strip()[:_LONGEST_HEADER]))
                self.indented = self.indented or _indent(line) > 0
            else:
                return position
        return len(lines)

    def values(self, name: str) -> list[str]:
        return [value for key, value in self.headers if key.lower() == name]

    @property
    def content_type(self) -> str:
        """The first real type: eksctl adds a second header that holds only the charset."""
        types = [value.split(";")[0].strip().lower() for value in self.values("content-type")]
        return next((name.split()[0] for name in types if "/" in name), "")

    @property
    def transfer_encoding(self) -> str:
        return next(iter(self.values("content-transfer-encoding")), "").lower()

    def parameter(self, name: str, header: str = "content-type") -> str:
        """A parameter of a header, without its quotes."""
        for value in self.values(header):
            pieces = value.split(";")
            for index, piece in enumerate(pieces):
                key, _, rest = piece.partition("=")
                if key.lower().split()[-1:] == [name]:
                    rest = rest.strip()
                    if rest.startswith('"'):
                        return ";".join([rest, *pieces[index + 1 :]])[1:].partition('"')[0]
                    return rest
        return ""

    def sections(self) -> tuple[list[tuple[list[bytes], int]], list[tuple[str, int]]]:
        """The lines of each part with the first one's number, and the faults seen on the way."""
        delimiter = b"--" + self.parameter("boundary").strip().encode("latin-1")
        closing = delimiter + b"--"
        sections: list[tuple[list[bytes], int]] = []
        faults = []
        margin = None
        closed = False
        stray = 0
        for number, line in enumerate(self.body, self.body_line):
            text = line.strip()
            # AWS's own examples end with `--//--\`.
            is_closing = text.startswith(closing) and text[len(closing) :] in (b"", b"\\")
            if (is_closing or text == delimiter) and (margin is None or _indent(line) <= margin):
                if margin is None:
                    margin = _indent(line)
                    if margin and not self.indented:
                        faults.append(("indented", number))
                if closed and not is_closing:
                    faults.append(("after-closing-boundary", number))
                closed = is_closing
                if not closed:
                    sections.append(([], number + 1))
            elif sections and not closed:
                sections[-1][0].append(line)
            elif text and not stray and (closed or text.startswith(b"#!")):
                stray = number
        if stray:
            faults.append(("outside-parts", stray))
        if not closed:
            faults.append(("no-closing-boundary", self.body_line + len(self.body) - 1))
        return [item for item in sections if any(map(bytes.strip, item[0]))], faults


def is_mime(data: bytes) -> bool:
    """Whether the data opens with a block of headers that includes one of MIME's."""
    return _opens_headers(data.lstrip()[:4096].splitlines())


def _opens_headers(lines: list[bytes]) -> bool:
    for line in lines:
        if _is_mime_header(line):
            return True
        if not _is_header(line) or line.lstrip().startswith((b"apiVersion", b"kind", b"spec")):
            break
    return False


def _is_header(line: bytes) -> bool:
    name, colon, _ = line.partition(b":")
    return bool(colon and name.strip()) and not name.strip().translate(None, _NAME_BYTES)


def _is_mime_header(line: bytes) -> bool:
    return line.lstrip()[:12].lower().startswith(_HEADER_STARTS) and _is_header(line)


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip(b" \t"))
