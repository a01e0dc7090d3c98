"""Takes secrets out of what other programs wrote, which may hold some that no input names."""

from __future__ import annotations

import re
from typing import Any

from nodeprep.engine.redaction import HIDDEN, Redactor

_NAME = r"(?:passw(?:or)?d|secret|token|credential|signature|(?:api|access|private)[_-]?key|header)"
_VALUE = r"""(?:"[^"\n]*"|'[^'\n]*'|\[[^\]\n]*\]+|[^\s,&"']+)"""
_PATTERNS = (
    r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----).*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)",
    r"(?i)\b((?:bearer|basic) +)(?=[\w.+/=-]*[\d=._-])[\w.+/=-]{8,}",
    r"\b(k8s-aws-v1\.|AKIA|ASIA)[\w-]{12,}",
    rf"""(?i)((?:{_NAME}[\w-]{{0,30}}|\bauth)(?:\\?["']\s?:\s?|\s?=\s?|:(?=\S))){_VALUE}""",
    # Not "...getting credentials: exec failed", which is a cause and no secret.
    rf"(?i)((?:passw(?:or)?d|secret): ){_VALUE}",
)


def scrub(text: str, redact: Redactor) -> str:
    text = redact(text)
    for pattern in _PATTERNS:
        text = re.sub(pattern, rf"\g<1>{HIDDEN}", text)
    return text


def scrub_values(value: Any, redact: Redactor) -> Any:
    """JSON data, with each text scrubbed before quoting can disguise it."""
    if isinstance(value, dict):
        return {
            key: HIDDEN if re.search(f"(?i){_NAME}$", key) else scrub_values(item, redact)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [scrub_values(item, redact) for item in value]
    return scrub(value, redact) if isinstance(value, str) else value
