"""How kubelet's arguments pass through systemd, in both directions.

Both joiners put the arguments in one variable, which systemd splits into words. bootstrap.sh
pastes them, unescaped, into a single-quoted `Environment=` line, and nodeadm into an
`EnvironmentFile`. Either is one more layer for a backslash to get through.
"""

from __future__ import annotations

import re
from typing import Iterable

_WHITESPACE = " \t\r\n"


def split_words(text: str) -> list[str]:
    """Split as systemd splits `$VARIABLE`: quotes group and vanish, and may be left open."""
    if not any(character in text for character in "\"'\\") and text.isprintable():
        return text.split()
    words: list[str] = []
    word: list[str] | None = None
    quote = ""
    characters = iter(text)
    for character in characters:
        if not quote and character in _WHITESPACE:
            if word is not None:
                words.append("".join(word))
            word = None
            continue
        if word is None:
            word = []
        if character == "\\":
            word.append(next(characters, ""))
        elif character == quote:
            quote = ""
        elif not quote and character in "\"'":
            quote = character
        else:
            word.append(character)
    return words if word is None else [*words, "".join(word)]


def _quoted(word: str, quote: str) -> str:
    """The text that `split_words` reads as this one word."""
    if word and not any(character in word for character in _WHITESPACE + "\"'\\"):
        return word
    return quote + word.replace("\\", "\\\\").replace(quote, "\\" + quote) + quote


def read_flags_entry(text: str) -> list[str]:
    """The words that an entry of a NodeConfig's `kubelet.flags` stands for."""
    return split_words(re.sub(r"\\(.)", r"\1", text) if "\\" in text else text)


def quote_word(word: str) -> str:
    """The entry of a NodeConfig's `kubelet.flags` with which kubelet gets this one word."""
    # Before v20240729 nodeadm puts double quotes around the variable's value.
    return _quoted(word, "'").replace("\\", "\\\\").replace('"', '\\"')


def read_extra_args(text: str) -> list[str]:
    """The words that a value of `--kubelet-extra-args` stands for."""
    if "\\" in text:
        text = re.sub(r"\\(?:([\\'\"])|\r?\n)", lambda match: match.group(1) or " ", text)
    return split_words(text.replace("%%", "%"))


def write_extra_args(words: Iterable[str]) -> str:
    """The value of `--kubelet-extra-args` with which kubelet gets exactly these words."""
    text = " ".join(_quoted(word, '"') for word in words)
    text = text.replace("\\", "\\\\").replace("'", "\\'")
    if "%" in text:
        # systemd leaves `5%,` alone, and so do we: it is common in eviction thresholds.
        text = re.sub(r"%(?![, ]|$)", "%%", text)
    return text


def is_plain_extra_args(text: str) -> bool:
    """Whether bootstrap.sh can be given the text as it is, with the meaning read here."""
    return (
        text.isprintable()
        and "'" not in text
        and "\\" not in text
        and not ("%" in text and re.search(r"%(?![, \"]|$)", text))
    )
