"""Keeps secrets out of everything that a run shows or logs."""

from __future__ import annotations

import re
from typing import Iterable

HIDDEN = "[hidden]"
_URL_PASSWORD = r"(://[^\s/:@]*:)[^\s/]*@"


class Redactor:
    def __init__(self) -> None:
        self._secrets: list[str] = []
        self._sorted = True

    def add(self, secrets: Iterable[str]) -> None:
        for secret in filter(None, secrets):
            self._secrets.append(secret)
            self._sorted = False

    def __call__(self, text: str) -> str:
        if not self._sorted:
            self._secrets = sorted(set(self._secrets), key=len, reverse=True)
            self._sorted = True
        for secret in self._secrets if text else ():
            text = text.replace(secret, HIDDEN)
        return re.sub(_URL_PASSWORD, rf"\1{HIDDEN}@", text) if "@" in text else text
