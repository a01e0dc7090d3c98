"""The examples of docs/recipes.md, with what they only hint at filled in."""

import hashlib
import re
import textwrap

from rigs import authority, cache
from rigs.tree import HEADER

_PAGE = (cache.REPOSITORY / "docs/recipes.md").read_text()
_BLOCK = r"```yaml\n(.*?)```"
EXAMPLES = {
    section.partition("\n")[0]: "---\n".join(re.findall(_BLOCK, section, re.S))
    for section in _PAGE.split("\n## ")
    if "```yaml" in section
}


def downloads():
    return {"/issuing.pem": authority.pem("partner").encode(), "/tool": b"#!/bin/sh\necho tool\n"}


def runnable(title, server):
    """The example as a whole document, with a real certificate, and `server` for its URLs."""

    def certificate(match):
        return textwrap.indent(authority.pem(), match.group(1))

    def download(match):
        path, between = match.groups()
        return f"url: {server}{path}{between}{hashlib.sha256(downloads()[path]).hexdigest()}"

    text = re.sub(r"( +)-----BEGIN.*\n +MIIB\.\.\.\n.*\n", certificate, EXAMPLES[title])
    text = re.sub(r"url: https://[^/]+(\S+)(\s+sha256: )\w+", download, text)
    return text if text.startswith("apiVersion") else HEADER + text
