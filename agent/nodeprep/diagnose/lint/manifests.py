"""Finds the user-data inside an eksctl ClusterConfig or a Karpenter EC2NodeClass."""

from __future__ import annotations

import re
from typing import Iterator

from nodeprep.config.errors import Where
from nodeprep.config.nodes import Node
from nodeprep.diagnose.lint.findings import AL2, AL2023
from nodeprep.userdata.cloud_config import scalar_lines
from nodeprep.userdata.decoding import to_bytes
from nodeprep.userdata.documents import Loader
from nodeprep.userdata.parts import DOCUMENTS, NODECONFIG_TYPE, OTHER, UserData, read_user_data

CARRIERS = ("ClusterConfig", "EC2NodeClass")

_IMAGES = {"al2": AL2, "amazonlinux2": AL2, "al2023": AL2023, "amazonlinux2023": AL2023}
_FOREIGN = ("windows", "bottlerocket")
_SCRIPT = "text/x-shellscript"


class Embedded:
    """`lines` gives the manifest's line for each line of `data`."""

    def __init__(self, data: str, lines: list[int], family: str, *, partial: bool) -> None:
        self.data = to_bytes(data)
        self.lines = lines
        self.image = _IMAGES.get(family)
        self.partial = partial


def has_kind(whole: UserData, kinds: tuple[str, ...]) -> bool:
    """Whether the file is plain YAML with a document of one of these kinds."""
    if whole.is_mime or [part.kind for part in whole.parts] not in ([OTHER], [DOCUMENTS]):
        return False
    pattern = rf"""(?m)(?:^kind|"kind"): *["']?(?:{"|".join(kinds)})\b"""
    return bool(re.search(pattern, whole.parts[0].text))


def embedded_in(text: str, source: str) -> Iterator[Embedded]:
    lines = text.split("\n")
    for root in Loader().load(text, Where(source, 1)):
        if _text(root, "kind") == "EC2NodeClass":
            yield from _of_node_class(root, lines)
        elif _text(root, "kind") == "ClusterConfig":
            for group in _items(root, "nodeGroups") + _items(root, "managedNodeGroups"):
                yield from _of_node_group(group, lines)


def _text(node: Node, *keys: str) -> str:
    found = node.get(*keys)
    return found.text if found and found.value is not None else ""


def _items(node: Node, *keys: str) -> list[Node]:
    found = node.get(*keys)
    return found.value if found and isinstance(found.value, list) else []


def _of_node_class(root: Node, lines: list[str]) -> Iterator[Embedded]:
    aliases = [_text(term, "alias") for term in _items(root, "spec", "amiSelectorTerms")]
    family = (_text(root, "spec", "amiFamily") or "".join(aliases).partition("@")[0]).lower()
    node = root.get("spec", "userData")
    if node and _text(node) and not family.startswith(_FOREIGN):
        numbers = scalar_lines(node, node.text + "\n", lines, 1)
        yield Embedded(node.text, numbers, family, partial=family != "custom")


def _of_node_group(group: Node, lines: list[str]) -> Iterator[Embedded]:
    """eksctl makes each command a part of its own, and this does the same."""
    family = _text(group, "amiFamily").lower()
    override = group.get("overrideBootstrapCommand")
    nodes = [n for n in [*_items(group, "preBootstrapCommands"), override] if n and _text(n)]
    if not nodes or family.startswith(_FOREIGN):
        return
    text = 'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="eksctl-part"\n\n'
    numbers = [group.where.line] * 3
    for node in nodes:
        body = node.text.rstrip("\n") + "\n"
        kinds = [part.kind for part in read_user_data(to_bytes(body), node.where.source).parts]
        is_config = kinds == [DOCUMENTS]
        head = f"--eksctl-part\nContent-Type: {NODECONFIG_TYPE if is_config else _SCRIPT}\n\n"
        head += "" if is_config else "#!/bin/bash\n"
        numbers += [node.where.line] * head.count("\n") + scalar_lines(node, body, lines, 1)
        text += head + body
    joins_itself = override is not None and "bootstrap" in override.text
    yield Embedded(text + "--eksctl-part--\n", numbers, family, partial=not joins_itself)
