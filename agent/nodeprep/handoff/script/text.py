"""What can be known about the image's bootstrap.sh by reading it. It is never run as a probe."""

from __future__ import annotations

import re
import stat

from nodeprep.engine.records import digest
from nodeprep.handoff.hook import MARK
from nodeprep.handoff.image import SCRIPT
from nodeprep.host.files import Files, as_bytes

_START = "systemctl start kubelet"
# Every generation of Amazon's script has these.
_SIGNS = ("MASTER_ENDPOINT", "/var/lib/kubelet/kubeconfig", _START)
_SOURCED = r"""(?:^|[\s;&|({])(?:source|\.)\s+["']?(/[^\s"';&|)]+)"""


class Script:
    def __init__(self, files: Files) -> None:
        self.text = files.read_text(SCRIPT) or ""
        self.recognised = all(sign in self.text for sign in _SIGNS)
        self.digests = _digests(files, self.text)

    def __contains__(self, flag: object) -> bool:
        """Whether the script has a case label for the flag."""
        return f"{flag})" in self.text or f"{flag} |" in self.text or f"{flag}|" in self.text

    @property
    def splits_dns_list(self) -> bool:
        """Before v20240307 it makes one invalid entry of several addresses."""
        return any("clusterDNS" in line and "split(" in line for line in self.text.splitlines())

    @property
    def start_can_wait(self) -> bool:
        """Whether nothing after the script's start of kubelet can depend on that start."""
        after = self.text.partition(_START)[2].splitlines()[1:]
        needs = (line for line in after if "kubelet" in line or "kubectl" in line)
        return self.recognised and all(line.lstrip().startswith("#") for line in needs)


def _digests(files: Files, text: str) -> dict[str, str]:
    """Of the script and all that it sources, without the repeats that a replayed patch adds."""
    digests = {}
    pending = {SCRIPT: text}
    while pending:
        path, content = pending.popitem()
        lines = [line for line in dict.fromkeys(content.splitlines()) if line and MARK not in line]
        digests[path] = digest(as_bytes("\n".join(lines)))
        for line in lines:
            if "source " in line or ". /" in line or '. "/' in line:
                for sourced in re.findall(_SOURCED, line.partition(" #")[0]):
                    if sourced not in digests and not line.lstrip().startswith("#"):
                        pending[sourced] = regular_text(files, sourced)
    return digests


def regular_text(files: Files, path: str) -> str:
    status = files.stat(path)
    return (files.read_text(path) or "") if status and stat.S_ISREG(status.st_mode) else ""
