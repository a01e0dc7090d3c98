"""Which cloud-init script, if any, this run was called from, and which are still to come."""

from __future__ import annotations

import re
import stat

from nodeprep.host import ancestry
from nodeprep.host.machine import Host

SCRIPTS = "/var/lib/cloud/instance/scripts"
_SCRIPT_PATH = r"/var/lib/cloud/(?:instance|instances/[^/']+)/scripts/([^/']+)"
_LOG = "/var/log/cloud-init.log"
_LOGGED_COMMAND = "Running command ['"
# An interpreter and one option may stand before a script's path.
_LEADING_WORDS = 3


class Origin:
    """`cloud_init` is that program's process id. A script may also have been run by hand."""

    def __init__(self, script: str = "", cloud_init: int = 0) -> None:
        self.script = script
        self.cloud_init = cloud_init


def find(host: Host) -> Origin:
    script = ""
    for pid in ancestry.ancestors() if host.live else ():
        words = ancestry.command_line(pid)[:_LEADING_WORDS]
        if any(word.rpartition("/")[2] == "cloud-init" for word in words):
            return Origin(script or _last_logged(host), pid)
        script = next(filter(None, map(_script_name, words)), script)
    return Origin(script)


def has_cloud_init(host: Host) -> bool:
    files = host.files
    return files.exists("/etc/cloud/cloud.cfg") and not files.exists(
        "/etc/cloud/cloud-init.disabled"
    )


def script_text(host: Host, name: str) -> str | None:
    status = host.files.stat(f"{SCRIPTS}/{name}")
    regular = status and stat.S_ISREG(status.st_mode)
    return host.files.read_text(f"{SCRIPTS}/{name}") if regular else None


def mentions_hand_off(text: str) -> bool:
    return "bootstrap.sh" in text or "nodeprep" in text


def later_script(host: Host, origin: Origin) -> str:
    """The last script that cloud-init has yet to run and that may add to the request."""
    if not origin.cloud_init:
        return ""
    names = host.files.names(SCRIPTS)
    for name in reversed(names):
        if name > origin.script and mentions_hand_off(script_text(host, name) or ""):
            return name
    return "runcmd" if not origin.script and _runcmd_will_mention(host) else ""


def _script_name(word: str) -> str:
    match = word.startswith("/var/lib/cloud/") and re.fullmatch(_SCRIPT_PATH, word)
    return match.group(1) if match else ""


def _last_logged(host: Host) -> str:
    """A script that ends in `exec bootstrap.sh` has left no process, but cloud-init logged it."""
    command = (host.files.read_text(_LOG) or "").rpartition(_LOGGED_COMMAND)[2]
    return _script_name(command.partition("'")[0])


def _runcmd_will_mention(host: Host) -> bool:
    """A boothook runs before cloud-init has written `runcmd` out as a script."""
    text = host.files.read_text("/var/lib/cloud/instance/cloud-config.txt") or ""
    return mentions_hand_off(text.partition("runcmd")[2])
