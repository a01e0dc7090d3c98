"""The scripts and files in a cloud-config part: `bootcmd`, `write_files` and `runcmd`."""

from __future__ import annotations

import re
import shlex

from nodeprep.config.errors import InputError
from nodeprep.config.nodes import Node
from nodeprep.userdata.decoding import Decoder, LimitError, from_base64, to_bytes, to_text
from nodeprep.userdata.documents import Loader
from nodeprep.userdata.parts import Part
from nodeprep.userdata.shell.trace import Script
from nodeprep.userdata.shell.values import UNKNOWN

# cloud-init writes the content as it stands under any other name.
_ENCODINGS = ("b64", "base64", "gz", "gzip", "gz+b64", "gz+base64", "gzip+b64", "gzip+base64")
_TRUE = ("true", "1", "on", "yes")


class WrittenFile:
    def __init__(self, path: str, content: Script, *, appends: bool, has_crlf: bool) -> None:
        self.path = path
        self.content = content
        self.appends = appends
        self.has_crlf = has_crlf


class CloudConfig:
    """`problems` are the entries that cloud-init would refuse."""

    def __init__(self, part: Part, loader: Loader, decoder: Decoder) -> None:
        self.part = part
        self.problems: list[InputError] = []
        self._decoder = decoder
        self._lines = part.text.split("\n")
        text = part.text
        if text.lstrip().startswith("## template:"):
            text = re.sub(r"\{\{[^{}\n]*\}\}", UNKNOWN, re.sub(r"\{%[^{}\n]*%\}", "", text))
        roots = loader.load(text, part.where)
        self.root = roots[0] if roots else Node({}, part.where)
        if not isinstance(self.root.value, dict):
            raise InputError("a cloud-config must be a mapping of keys", self.root.where)
        self.bootcmd = self._commands("bootcmd")
        self.runcmd = self._commands("runcmd")
        entries = enumerate(self._entries("write_files"))
        self.files = [self._file(i, entry) for i, entry in entries if entry.get("path")]

    def _entries(self, key: str) -> list[Node]:
        node = self.root.get(key)
        if node is None or node.value is None:
            return []
        if isinstance(node.value, list):
            return node.value
        self.problems.append(InputError(f"{key} must be a list", node.where))
        return []

    def _commands(self, key: str) -> Script | None:
        """cloud-init joins the entries into one script, so they share their variables."""
        texts, lines = [], []
        for entry in self._entries(key):
            if isinstance(entry.value, dict):
                problem = f"this {key} entry has ': ' in it, so YAML reads a mapping; quote it"
                self.problems.append(InputError(problem, entry.where))
                continue
            if isinstance(entry.value, (bool, int, float)):
                problem = f"YAML reads this {key} entry as a number or a boolean; quote it"
                self.problems.append(InputError(problem, entry.where))
                continue
            is_list = isinstance(entry.value, list)
            text = " ".join(shlex.quote(w.text) for w in entry.value) if is_list else entry.text
            texts.append(text if text.endswith("\n") else text + "\n")
            lines += scalar_lines(entry, texts[-1], self._lines, self.part.where.line)
        if not texts:
            return None
        script = Script("".join(texts), self.part, self.root.value[key].where, lines)
        script.key = (key, 0)
        return script

    def _file(self, index: int, entry: Node) -> WrittenFile:
        node = entry.get("content") or Node("", entry.where)
        encoding = entry.value["encoding"].text if entry.get("encoding") else ""
        data = to_bytes(node.text)
        encoded = encoding.strip().lower() in _ENCODINGS
        if encoded:
            data = self._decode(data, node)
        text = to_text(data)
        lines = scalar_lines(node, text + "\n", self._lines, self.part.where.line)
        lines = [node.where.line] if encoded else lines
        script = Script(text, self.part, node.where, lines)
        script.key = ("write_files", index)
        appends = entry.get("append")
        return WrittenFile(
            entry.value["path"].text,
            script,
            appends=bool(appends and appends.text.strip().lower() in _TRUE),
            has_crlf=b"\r\n" in data,
        )

    def _decode(self, data: bytes, node: Node) -> bytes:
        try:
            decoded = from_base64(data)
            if decoded is None:
                raise InputError("the content is not the base64 that encoding says", node.where)
            return self._decoder.unwrap(decoded, node.where)[0]
        except LimitError:
            raise
        except InputError as error:
            self.problems.append(error)
            return to_bytes(UNKNOWN)


def scalar_lines(node: Node, text: str, file_lines: list[str], first_line: int) -> list[int]:
    """The file's line for each line of a scalar. Only a `|` block has lines of its own."""
    line, count = node.where.line, max(text.count("\n"), 1)
    opening = file_lines[min(line - first_line, len(file_lines) - 1)]
    if re.search(r"[-:] +\|[-+0-9]* *(#.*)?$", opening[-200:]):
        return list(range(line + 1, line + 1 + count))
    return [line] * count
