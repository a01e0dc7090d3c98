"""Turns user-data, in any encoding, into a flat list of parts that know their lines."""

from __future__ import annotations

import re

from nodeprep.config.errors import InputError, Where
from nodeprep.userdata import mime
from nodeprep.userdata.decoding import (
    MAX_BYTES,
    Decoder,
    LimitError,
    dedent,
    from_base64,
    to_text,
)

MAX_LINES = 100_000
MAX_PARTS = 2000
MAX_NESTING = 8
# What EC2 accepts, counted before base64.
EC2_LIMIT = 16384

NODECONFIG_TYPE = "application/node.eks.aws"
NODEPREP_TYPE = "application/nodeprep+yaml"

# A part's kind. DOCUMENTS is YAML or JSON that is meant as NodePrep or NodeConfig.
SCRIPT = "script"
BOOTHOOK = "boothook"
CLOUD_CONFIG = "cloud-config"
DOCUMENTS = "documents"
WINDOWS = "Windows"
BOTTLEROCKET = "Bottlerocket"
OTHER = "other"

_KIND_BY_TYPE = {
    NODECONFIG_TYPE: DOCUMENTS,
    NODEPREP_TYPE: DOCUMENTS,
    "text/cloud-boothook": BOOTHOOK,
    "text/cloud-config": CLOUD_CONFIG,
    "text/x-shellscript-per-boot": SCRIPT,
    "text/x-shellscript-per-instance": SCRIPT,
    "text/x-shellscript-per-once": SCRIPT,
}
_MALFORMED = ("indented", "no-closing-boundary", "no-blank-line", "after-closing-boundary")
_WINDOWS_STARTS = ("<powershell", "<script>", "<persist>", "<runaslocalsystem>", "<detach>", "#ps1")
_DOCUMENT_KEY = r"""(?im)^["']?(?:apiVersion|kind)["']? *:"""
_DOCUMENT_NAME = r"(?i)node\.eks\.aws/|nodeprep|NodeConfig"
_BOTTLEROCKET = r"""(?m)^[ \t]*(?:\[ *"?settings"?[.\]]|settings\.[\w."-]+ *=)"""


class Part:
    """One script or document. `text` has LF line ends and no margin; it starts at `where`.

    `faults` are (name, line) pairs for what was tolerated here but may not be by cloud-init or
    nodeadm. `problem` says why a part could not be decoded at all.
    """

    def __init__(self, number: int, where: Where, content_type: str = "", depth: int = 0) -> None:
        self.number = number
        self.where = where
        self.content_type = content_type
        self.depth = depth
        self.header_where = where
        self.headers: list[tuple[str, str]] = []
        self.filename = ""
        self.kind = OTHER
        self.text = ""
        self.data = b""
        self.layers: list[str] = []
        self.faults: list[tuple[str, int]] = []
        self.problem: InputError | None = None

    def at(self, offset: int) -> Where:
        """The place of the line that is `offset` lines into the text."""
        return Where(self.where.source, self.where.line + offset)


class UserData:
    """`size` is what EC2 counts. `layers` and `faults` concern the whole, not one part."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.parts: list[Part] = []
        self.layers: list[str] = []
        self.faults: list[tuple[str, int]] = []
        self.data = b""
        self.size = 0
        self.is_mime = False
        # A strict reader of MIME, such as nodeadm's, would stop at one of the faults.
        self.is_malformed = False

    @property
    def foreign(self) -> str | None:
        """The name of the system, if this is user-data for one that nodeprep doesn't run on."""
        kinds = {part.kind for part in self.parts} - {OTHER}
        return min(kinds) if kinds and kinds <= {WINDOWS, BOTTLEROCKET} else None


def read_user_data(data: bytes, source: str) -> UserData:
    """Lines are those of the decoded text; a part with its own encoding is its own source."""
    if len(data) > MAX_BYTES:
        raise LimitError(f"is larger than the limit of {MAX_BYTES} bytes", Where(source))
    return _Reader(source).read(data)


class _Reader:
    def __init__(self, source: str) -> None:
        self._result = UserData(source)
        self._decoder = Decoder()
        self._entities = 0
        self._lines = 0

    def read(self, data: bytes) -> UserData:
        result = self._result
        result.data = data
        inner, result.layers = self._decoder.unwrap(data, Where(result.source))
        self._count_lines(inner, Where(result.source))
        outer = from_base64(data) if result.layers[:1] == ["base64"] else None
        result.size = len(outer or data)
        result.is_mime = mime.is_mime(inner)
        if result.is_mime:
            if b"mime-version:" not in inner[:4096].lower():
                result.faults.append(("no-version", 1))
            self._entity(inner.splitlines(keepends=True), Where(result.source, 1), 0)
            faults = result.faults + [fault for part in result.parts for fault in part.faults]
            result.is_malformed = any(name in _MALFORMED for name, _ in faults)
        elif inner.strip():
            self._add(Part(1, Where(result.source, 1)), inner)
        return result

    def _count_lines(self, data: bytes, where: Where) -> None:
        self._lines += max(data.count(b"\n"), data.count(b"\r"))
        if self._lines > MAX_LINES:
            raise LimitError(f"over the limit of {MAX_LINES} lines", where)

    def _entity(self, lines: list[bytes], where: Where, depth: int) -> None:
        self._entities += 1
        if depth > MAX_NESTING:
            raise LimitError(f"MIME nested deeper than the limit of {MAX_NESTING} levels", where)
        if self._entities > MAX_PARTS:
            raise LimitError(f"over the limit of {MAX_PARTS} MIME parts", where)
        entity = mime.Entity(lines, where.line)
        if entity.indented or (not depth and entity.header_line > where.line):
            self._result.faults.append(("indented", entity.header_line))
        if not entity.content_type.startswith("multipart/"):
            self._leaf(entity, where.source, depth)
            return
        header = Where(where.source, entity.header_line)
        if not entity.parameter("boundary"):
            raise InputError('the multipart header names no boundary; add boundary="..."', header)
        sections, faults = entity.sections()
        if not sections and sum(1 for line in entity.body if line.strip()) > 2:
            problem = "no part opens with the header's boundary; start each with -- and that text"
            raise InputError(problem, header)
        self._result.faults.extend(faults)
        for section, line in sections:
            self._entity(section, Where(where.source, line), depth + 1)

    def _leaf(self, entity: mime.Entity, source: str, depth: int) -> None:
        number = len(self._result.parts) + 1
        part = Part(number, Where(source, entity.body_line), entity.content_type, depth)
        part.headers = entity.headers
        part.filename = _filename(entity)
        part.header_where = Where(source, entity.header_line)
        if entity.headers and not entity.has_blank_line:
            part.faults.append(("no-blank-line", entity.body_line))
        try:
            data = self._decode(entity, part)
        except LimitError:
            raise
        except InputError as error:
            part.problem = error
            part.data = b"".join(entity.body)
            self._result.parts.append(part)
            return
        if set(part.layers) - {"bom"}:
            self._count_lines(data, part.where)
            part.where = Where(f"{self._result.source} (part {number}, decoded)", 1)
        if mime.is_mime(data) and part.content_type not in _KIND_BY_TYPE:
            self._entity(data.splitlines(keepends=True), part.where, depth + 1)
        else:
            self._add(part, data)

    def _decode(self, entity: mime.Entity, part: Part) -> bytes:
        data = b"".join(entity.body)
        if entity.transfer_encoding == "base64":
            decoded = from_base64(data)
            if decoded is None:
                problem = "the part says Content-Transfer-Encoding: base64, but is not base64"
                raise InputError(problem, part.where)
            data = decoded
            part.layers.append("transfer-base64")
        elif entity.transfer_encoding == "quoted-printable":
            import binascii

            data = binascii.a2b_qp(data)
            part.layers.append("quoted-printable")
        data, layers = self._decoder.unwrap(data, part.where)
        part.layers.extend(layers)
        if entity.parameter("charset").lower() in ("iso-8859-1", "latin-1", "latin1"):
            return data.decode("latin-1").encode()
        return data

    def _add(self, part: Part, data: bytes) -> None:
        part.data = data
        text = to_text(data)
        part.text = dedent(text)
        part.kind = _kind(part.content_type, part.text)
        blank = text[: len(text) - len(text.lstrip())]
        first_line = part.where.line + blank.count("\n")
        if text.startswith("```", len(blank)):
            problem = "this is a Markdown code fence; remove it and the one that closes it"
            part.problem = InputError(problem, Where(part.where.source, first_line))
        if data.lstrip().split(b"\n", 1)[0].count(b"\r"):
            part.faults.append(("crlf", first_line))
        # In MIME the last line end belongs to the boundary.
        elif b"\r\n" in (data[:-1] if part.depth and not part.layers else data):
            before = data.count(b"\n", 0, data.index(b"\r\n"))
            part.faults.append(("crlf", part.where.line + before))
        if blank:
            part.faults.append(("leading-space", first_line))
        self._result.parts.append(part)


def _filename(entity: mime.Entity) -> str:
    """The name under which cloud-init saves a script, and by which it orders them."""
    name = entity.parameter("filename", "content-disposition") or entity.parameter("name")
    return name and re.sub(r"[^A-Za-z0-9_.()-]", "", name.replace("/", "_"))


def _kind(content_type: str, text: str) -> str:
    """What was meant: by the type where that is exact, and otherwise by the first line."""
    if content_type in _KIND_BY_TYPE:
        return _KIND_BY_TYPE[content_type]
    start = text.lstrip()[:200].lower()
    if start.startswith("## template:"):
        start = start.partition("\n")[2].lstrip()
    if start.startswith("#!"):
        return SCRIPT
    if start.startswith("#cloud-boothook"):
        return BOOTHOOK
    if start.startswith("#cloud-config") and not start.startswith("#cloud-config-"):
        return CLOUD_CONFIG
    if start.startswith(_WINDOWS_STARTS):
        return WINDOWS
    if _looks_like_documents(text):
        return DOCUMENTS
    if content_type == "text/x-shellscript":
        return SCRIPT
    if "settings" in text and re.search(_BOTTLEROCKET, text):
        return BOTTLEROCKET
    lower = text.lower()
    if "<powershell>" in lower or "task: executescript" in lower or "start-eksbootstrap" in lower:
        return WINDOWS
    # A script that lacks its #! line still shows what was meant.
    return SCRIPT if not content_type.startswith("text/x-") and _mentions_join(text) else OTHER


def _mentions_join(text: str) -> bool:
    return ("/etc/eks/bootstrap.sh" in text or "nodeadm init" in text) and not _opens_mapping(text)


def _opens_mapping(text: str) -> bool:
    lines = (line.strip() for line in text.split("\n"))
    first = next((line for line in lines if line and not line.startswith(("#", "---", "%"))), "")
    key, colon, _ = first.partition(":")
    return first.startswith("{") or bool(colon and key.strip("\"' ").replace("_", "").isalnum())


def _looks_like_documents(text: str) -> bool:
    # A script without a #! line may write a NodeConfig, but it doesn't open with a YAML key.
    if not _opens_mapping(text):
        return False
    if "kind: NodePrep\n" in text or "kind: NodeConfig\n" in text:  # Spares a replay the patterns.
        return True
    return bool(re.search(_DOCUMENT_NAME, text)) and (
        text.lstrip("- \n").startswith("{") or bool(re.search(_DOCUMENT_KEY, text))
    )
