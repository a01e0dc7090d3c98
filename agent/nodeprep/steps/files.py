"""Files with a given content, inline or from a URL.

files:
  - {path: /etc/example.conf, content: "key=value\\n", mode: "0644", restart: [example.service]}
  - {path: /etc/example.token, content: "0123456789", secret: true}
"""

from __future__ import annotations

from functools import partial
from typing import Iterable

from nodeprep.config.errors import InputError
from nodeprep.config.fields import AbsolutePath, Entry, Key, ListOf, Mode, Record, Text
from nodeprep.engine.context import Context
from nodeprep.engine.step import Change, Phase, Step, Use
from nodeprep.steps import shared_keys
from nodeprep.steps.managed import Download, managed_file

_SOURCES = ("content", "base64", "url")
_ENTRY = {
    "path": Key(AbsolutePath(), "Where the file goes. Missing parents are made.", required=True),
    "content": Key(Text(multiline=True), "Its text. Give one of `content`, `base64` and `url`."),
    "base64": Key(Text(multiline=True, secret=True), "Its bytes, in base64."),
    "url": Key(
        Text(r"https?://[^\s/]\S*", "an http or https URL", secret=True),
        "Where to download it from, when the file doesn't have the checksum already.",
    ),
    "sha256": Key(
        Text("[0-9A-Fa-f]{64}", "64 hexadecimal digits"), "The checksum of what `url` gives."
    ),
    "mode": Key(Mode(), "Its permission bits: 0644, or 0600 if it is secret."),
    "owner": Key(shared_keys.OWNER.field, "Its user, by name or number; root if left out."),
    "group": Key(shared_keys.GROUP.field, "Its group, by name or number; root if left out."),
    "selinuxLabel": shared_keys.LABEL,
    "restart": shared_keys.RESTART,
    "secret": shared_keys.SECRET,
}
KEY = Key(ListOf(Record(_ENTRY)), "Files to keep at a given content.")


class FileStep(Step):
    phase = Phase.PATHS
    placed_by_path = True

    def __init__(self, entry: Entry) -> None:
        super().__init__(f"file:{entry['path']}", entry.where)
        self.paths = {entry["path"]: Use.FILE}
        self._entry = entry
        self._content = _inline_content(entry)
        if entry["secret"]:
            self.secrets = shared_keys.secrets_in(self._content.decode(errors="replace"))

    def observe(self, context: Context) -> Iterable[Change]:
        entry = self._entry
        content: bytes | Download = self._content
        if entry["url"]:
            sha256 = entry["sha256"].lower()
            content = Download(sha256, partial(_download, context, entry["url"], sha256))
        uid, gid = shared_keys.owner_ids(context, entry)
        usual_mode = 0o600 if entry["secret"] else 0o644
        return managed_file(
            context,
            entry["path"],
            content,
            mode=usual_mode if entry["mode"] is None else entry["mode"],
            uid=uid,
            gid=gid,
            restarts=entry["restart"],
            secret=entry["secret"],
            label=entry["selinuxLabel"],
        )


def steps(entries: list[Entry]) -> list[Step]:
    return [FileStep(entry) for entry in entries]


def _inline_content(entry: Entry) -> bytes:
    given = [key for key in _SOURCES if entry[key] is not None]
    if len(given) != 1:
        found = " and ".join(given) or "none"
        problem = f"{entry['path']} needs one of content, base64 and url, found {found}"
        raise InputError(problem, entry.where)
    if (entry["url"] is None) != (entry["sha256"] is None):
        problem = "url and sha256 go together; `curl -L URL | sha256sum` gives the checksum"
        raise InputError(problem, entry.where)
    if entry["base64"] is None:
        text: str = entry["content"] or ""
        return text.encode()
    import base64

    try:
        return base64.b64decode("".join(entry["base64"].split()), validate=True)
    except ValueError:
        raise InputError(f"the base64 of {entry['path']} is not valid", entry.where) from None


def _download(context: Context, url: str, sha256: str) -> bytes:
    from nodeprep.host.downloads import download, shown

    context.progress(f"downloading {shown(url)}")
    environment = context.needs.environment
    return download(context.host, url, sha256, environment=environment, progress=context.progress)
