"""Moves the commands that followed bootstrap.sh to after nodeadm's join, and back.

nodeadm starts kubelet only when every script has ended, so they go into a transient unit that is
ordered after it. Starting that unit does not wait, which would deadlock cloud-init.
"""

from __future__ import annotations

import re
from typing import Iterator

_HEADING = "# These lines followed the join. They run once nodeadm has started kubelet.\n"
# As after bootstrap.sh, `$?` and `set -e` see whether the join worked.
HAS_JOINED = "systemctl is-active --quiet kubelet"
_JOIN_STATUS = HAS_JOINED + "\n"
_OPENING = re.compile(
    re.escape(_HEADING) + r"(?:.*\n){1,2}cat >> /run/after-join-(\d{1,6})\.sh <<'(AFTER_JOIN_*)'\n"
)


def deferred(text: str, number: int, variables: list[str] | None) -> str:
    """Shell that runs `text` after the join, and after the lower numbers.

    With `variables`, the text is the rest of this script, and gets its state. Without, it is a
    whole script of its own.
    """
    path = f"/run/after-join-{number}.sh"
    end = "AFTER_JOIN"
    while end in text:
        end += "_" * len(end)
    lines = [f"install -m 0600 /dev/null {path}"]
    interpreter = text.lstrip()[2:].partition("\n")[0].strip()
    if variables is not None:
        state = [f"declare -p {' '.join(variables)} || true"] if variables else []
        state += ["declare -f", "set +o", "printf 'cd %q\\n' \"$PWD\""]
        lines.append(f"{{ {'; '.join(state)}; }} >> {path} 2>/dev/null")
        text, interpreter = _JOIN_STATUS + text.strip("\n"), "/bin/bash"
    earlier = "".join(f" after-join-{n}.service" for n in range(max(number - 8, 1), number))
    lines += [
        f"cat >> {path} <<'{end}'\n{text.strip()}\n{end}",
        f"systemd-run --no-block --unit=after-join-{number} -p Type=oneshot -p RemainAfterExit=yes"
        f" -p 'After=nodeadm-run.service{earlier}' {interpreter} {path}",
    ]
    return _HEADING + "\n".join(lines) + "\n"


def find_deferred(script: str) -> Iterator[tuple[int, int, int, str]]:
    """What `deferred` wrote into a script: its number, start, end and original text."""
    position = 0
    while True:
        match = _OPENING.search(script, position)
        closing = script.find(f"\n{match.group(2)}\nsystemd-run ", match.end()) if match else -1
        if not match or closing < 0:
            return
        position = script.find("\n", closing + len(match.group(2)) + 2) + 1 or len(script)
        text = script[match.end() : closing + 1]
        original = text[len(_JOIN_STATUS) :] if text.startswith(_JOIN_STATUS) else text
        yield int(match.group(1)), match.start(), position, original
