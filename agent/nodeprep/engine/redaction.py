"""Keeps secrets out of everything that a run shows or logs."""

from __future__ import annotations

import re
from typing import Iterable

HIDDEN = "[hidden]"
_URL_PASSWORD = r"(://[^\s/:@]*:)[^\s/]*@"


class Redactor:
    def __init__(self) -> None:
        self._secrets: set[str] = set()

    def add(self, secrets: Iterable[str]) -> None:
        self._secrets.update(secret for secret in secrets if secret)

    def __call__(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, HIDDEN)
        return re.sub(_URL_PASSWORD, rf"\1{HIDDEN}@", text) if "@" in text else text
