"""Finds the NodePrep and NodeConfig documents in any source of configuration."""

from __future__ import annotations

from nodeprep.config.errors import InputError, Where
from nodeprep.config.loader import MAX_EXPANDED_CHARACTERS, MAX_VALUES, load_documents
from nodeprep.config.nodes import Node
from nodeprep.userdata.decoding import LimitError
from nodeprep.userdata.parts import (
    DOCUMENTS,
    NODECONFIG_TYPE,
    NODEPREP_TYPE,
    OTHER,
    Part,
    UserData,
    read_user_data,
)

NODEPREP_API_VERSION = "nodeprep/v1"
NODECONFIG_API_VERSION = "node.eks.aws/v1alpha1"
API_VERSIONS = {"NodePrep": NODEPREP_API_VERSION, "NodeConfig": NODECONFIG_API_VERSION}

MAX_DOCUMENTS = 256
MALFORMED = "the MIME document is malformed"

_FAULT_NOTICES = {"outside-parts": "text outside any MIME part is not read"}


class Document:
    """`native` says that stock nodeadm, given the same bytes, would read this document too."""

    __slots__ = ("kind", "root", "native")

    def __init__(self, kind: str, root: Node, native: bool = False) -> None:
        self.kind = kind
        self.root = root
        self.native = native


class Found:
    __slots__ = ("documents", "notices")

    def __init__(self, documents: list[Document], notices: list[str]) -> None:
        self.documents = documents
        self.notices = notices


def find_documents(data: bytes, source: str, *, user_data: bool) -> Found:
    """The documents in order. Only in user-data may there be anything else beside them."""
    whole = read_user_data(data, source)
    found = Found([], [])
    if whole.foreign:
        problem = f"is {whole.foreign} user-data, which a Linux EKS image does not read"
        if not user_data:
            raise InputError(problem, Where(source))
        found.notices.append(f"{source}: {problem}")
    if not whole.parts and not user_data:
        raise InputError("is empty; it must hold a NodePrep or NodeConfig document", Where(source))
    loader = Loader()
    for part in whole.parts:
        typed = part.content_type in (NODECONFIG_TYPE, NODEPREP_TYPE)
        if part.problem and (typed or not user_data):
            raise part.problem
        if part.problem:
            found.notices.append(f"{part.problem}; it is passed over")
        elif part.kind == DOCUMENTS or (part.kind == OTHER and not user_data):
            documents = loader.documents(part, whole)
            if not documents:
                found.notices.append(f"{part.where}: holds no document")
            found.documents.extend(documents)
        elif not user_data:
            problem = f"expected a NodePrep or NodeConfig document, found a {part.kind} part"
            raise InputError(problem, part.where)
    reason = note_undecodable(found.documents, whole) if user_data else ""
    if reason:
        found.notices.append(f"{source}: nodeadm can't read it by itself: {reason}")
    for name, line in whole.faults:
        if name in _FAULT_NOTICES:
            found.notices.append(f"{Where(source, line)}: {_FAULT_NOTICES[name]}")
    return found


class Loader:
    """Loads the YAML of one input, and holds all its parts together to the loader's limits."""

    def __init__(self) -> None:
        self._documents = 0
        self._values = 0
        self._characters = 0

    def load(self, text: str, where: Where) -> list[Node]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            line = where.line + text.count("\n", 0, error.start)
            problem = "holds a byte that is not UTF-8; save the file as UTF-8"
            raise InputError(problem, Where(where.source, line)) from None
        roots = load_documents(text, where.source, where.line)
        pending = list(roots)
        while pending:
            node = pending.pop()
            self._values += 1
            self._characters += len(node.text)
            if isinstance(node.value, (dict, list)):
                pending.extend(node.value.values() if isinstance(node.value, dict) else node.value)
        if self._values > MAX_VALUES:
            raise LimitError(f"over the limit of {MAX_VALUES} values, aliases expanded", where)
        if self._characters > MAX_EXPANDED_CHARACTERS:
            limit = MAX_EXPANDED_CHARACTERS
            raise LimitError(f"over the limit of {limit} characters, aliases expanded", where)
        return roots

    def documents(self, part: Part, whole: UserData) -> list[Document]:
        self._documents += 1 + part.text.count("\n---")
        if self._documents > MAX_DOCUMENTS:
            raise LimitError(f"over the limit of {MAX_DOCUMENTS} documents", part.where)
        documents = [Document(kind_of(root), root) for root in self.load(part.text, part.where)]
        if documents and documents[0].kind == "NodeConfig":
            documents[0].native = not why_nodeadm_skips(part, whole)
        return documents


def kind_of(root: Node) -> str:
    """The document's kind, once its `kind` and `apiVersion` are known to be right."""
    if not isinstance(root.value, dict):
        found = "a list" if isinstance(root.value, list) else "plain text"
        raise InputError(f"expected a NodePrep or NodeConfig document, found {found}", root.where)
    kind = _header_field(root, "kind", "NodePrep or NodeConfig")
    if kind.text not in API_VERSIONS:
        problem = f"kind must be NodePrep or NodeConfig, found {kind.text[:40]!r}"
        raise InputError(problem, kind.where)
    expected = API_VERSIONS[kind.text]
    version = _header_field(root, "apiVersion", expected)
    if version.text != expected:
        problem = f"apiVersion of a {kind.text} must be {expected}, found {version.text[:40]!r}"
        raise InputError(problem, version.where)
    return kind.text


def _header_field(root: Node, name: str, expected: str) -> Node:
    node = root.get(name)
    if node is not None:
        return node
    for key, child in root.value.items():
        if key.lower() == name.lower():
            raise InputError(f"unknown key {key!r}; did you mean {name!r}?", child.where)
    raise InputError(f"the document lacks {name!r}; set it to {expected}", root.where)


def why_nodeadm_skips(part: Part, whole: UserData) -> str:
    """Why stock nodeadm would not read a NodeConfig in this part; empty if it would."""
    wrappers = [layer for layer in whole.layers if layer != "bom" or whole.is_mime]
    if wrappers not in ([], ["base64"], ["gzip"], ["base64", "gzip"]):
        return "it does not undo this encoding (" + ", ".join(wrappers) + ")"
    if not whole.is_mime:
        return ""
    if part.content_type != NODECONFIG_TYPE:
        return f"the part's Content-Type is not {NODECONFIG_TYPE}"
    if part.depth != 1:
        return "it reads only the top-level parts of a multipart document"
    return MALFORMED if whole.is_malformed else ""


def note_undecodable(documents: list[Document], whole: UserData) -> str:
    """One fault costs nodeadm the whole user-data, and then no document is native. Says which."""
    if not any(document.native for document in documents):
        return ""
    from nodeprep.cluster.stock_reader import why_undecodable

    reason = why_undecodable(whole.data)
    for document in documents if reason else ():
        document.native = False
    return reason
