"""Versioned records that only root reads. They hold only what can't be observed."""

from __future__ import annotations

import json
import sys
import zlib
from contextlib import suppress
from typing import Any, Iterable

from nodeprep.config.errors import StepError
from nodeprep.host.files import Files

FORMAT = 1
DIRECTORY = "/var/lib/nodeprep"
# Content that may hold a secret is kept apart, so that records can go into a support bundle.
SECRETS_DIRECTORY = "/var/lib/nodeprep-secrets"
_DATA = b', "data": '
_SMALL_BYTES = 64 * 1024


class Records:
    """`instance` is empty where the identity is unknown, and then every record counts."""

    def __init__(self, files: Files, instance: str) -> None:
        self.files = files
        self.instance = instance

    def load(self, name: str, *, any_instance: bool = False) -> Any:
        """A record's data, or None when it is absent or another instance's."""
        path = f"{DIRECTORY}/{name}.json"
        content = self.files.read(path)
        if content is None:
            return None
        record = parse_versioned(content, path)
        if "data" not in record:
            raise damaged(path)
        verify(record, content.partition(_DATA)[2].rstrip()[:-1], path)
        return record["data"] if any_instance or self.is_ours(record) else None

    def save(self, name: str, data: Any) -> None:
        """Writes only if the record would differ."""
        body = json.dumps(data).encode()
        header = json.dumps(self.header(body)).encode()
        self.write(f"{DIRECTORY}/{name}.json", header[:-1] + _DATA + body + b"}\n")

    def remove(self, name: str) -> None:
        self.files.remove(f"{DIRECTORY}/{name}.json")

    def keep_content(self, shelf: str, content: bytes) -> str:
        """Stores content under its digest, which is returned."""
        name = digest(content)
        self.files.make_directory(SECRETS_DIRECTORY, 0o700)
        self.write(f"{SECRETS_DIRECTORY}/{shelf}/{name}", content)
        return name

    def content(self, shelf: str, name: str) -> bytes:
        path = f"{SECRETS_DIRECTORY}/{shelf}/{name}"
        content = self.files.read(path)
        if content is None or digest(content) != name:
            raise damaged(path)
        return content

    def has_content(self, shelf: str, name: str) -> bool:
        return self.files.exists(f"{SECRETS_DIRECTORY}/{shelf}/{name}")

    def drop_content(self, shelf: str, *, keep: set[str]) -> None:
        for name in set(self.files.names(f"{SECRETS_DIRECTORY}/{shelf}")) - keep:
            self.files.remove(f"{SECRETS_DIRECTORY}/{shelf}/{name}")

    def header(self, body: bytes) -> dict[str, Any]:
        check = _checksum(self.instance, body)
        return {"format": FORMAT, "instance": self.instance, "length": len(body), "crc": check}

    def is_ours(self, header: dict[str, Any]) -> bool:
        return not self.instance or header["instance"] == self.instance

    def write(self, path: str, content: bytes | str) -> None:
        encoded = content.encode() if isinstance(content, str) else content
        if self.files.read(path) != encoded:
            directory = path.rpartition("/")[0]
            self.files.make_directory(directory, 0o700)
            # The directory's label spares a replay the loading of SELinux's policy.
            label = self.files.label(directory) if self.files.selinux.enabled else None
            self.files.write(path, encoded, 0o600, label=label)


def digest(content: bytes | Iterable[bytes]) -> str:
    state = _new_sha256(is_small=isinstance(content, bytes) and len(content) < _SMALL_BYTES)
    for chunk in [content] if isinstance(content, bytes) else content:
        state.update(chunk)
    return str(state.hexdigest())


def _new_sha256(*, is_small: bool) -> Any:
    """Loading OpenSSL takes longer than Python's own slower code takes over a small input."""
    if is_small:
        with suppress(ImportError, AttributeError):
            return __import__("_sha2" if sys.version_info >= (3, 12) else "_sha256").sha256()
    import hashlib

    return hashlib.sha256()


def verify(header: dict[str, Any], body: bytes, path: str) -> None:
    """Damage that leaves valid JSON could otherwise pass for work done, or for an input gone."""
    if header.get("length") != len(body) or header.get("crc") != _checksum(
        header["instance"], body
    ):
        raise damaged(path)


def _checksum(instance: object, body: bytes) -> int:
    return zlib.crc32(body, zlib.crc32(ascii(instance).encode()))


def parse_versioned(content: bytes, path: str) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(content)
        newer = record["format"] > FORMAT
        record["instance"]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise damaged(path) from None
    if newer:
        raise StepError(
            f"{path} has format {record['format']}, and this nodeprep reads format {FORMAT}; "
            "install the newer nodeprep that wrote it"
        )
    return record


def damaged(path: str) -> StepError:
    return StepError(
        f"the record {path} is damaged; restore it, or remove it and give the inputs again"
    )
