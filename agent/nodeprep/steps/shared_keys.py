"""Keys that several kinds of step share, and what they mean on the node."""

from __future__ import annotations

from nodeprep.config.fields import Boolean, Entry, Key, ListOf, Text, UnitName
from nodeprep.engine.context import Context
from nodeprep.host.files import KEEP

_ACCOUNT = Text(r"[A-Za-z_][A-Za-z0-9_.@-]*\$?|[0-9]{1,9}", "a name or a number")
OWNER = Key(_ACCOUNT, "Its user, by name or number.")
GROUP = Key(_ACCOUNT, "Its group, by name or number.")
LABEL = Key(
    Text(r"\w+:\w+:\w+(:[\w:.,-]+)?", "a whole label such as system_u:object_r:etc_t:s0"),
    "Its SELinux label. Without one it gets the label that the policy has for its path.",
)
RESTART = Key(
    ListOf(UnitName()), "Units to restart, if they are running, when this changes.", default=()
)
SECRET = Key(Boolean(), "Keep the text out of diffs, reports and logs.", default=False)
# Hiding shorter text would garble every message, and give the text away by its gaps.
_SHORTEST_SECRET = 6


def owner_ids(context: Context, entry: Entry) -> tuple[int, int]:
    """The entry's user and group as numbers; KEEP for one that it doesn't give."""
    if entry["owner"] is None and entry["group"] is None:
        return KEEP, KEEP
    if not context.host.privileged:
        context.note("the owner is not set, because that needs root")
        return KEEP, KEEP
    from nodeprep.host import accounts

    ids = []
    for key, look_up in (("owner", accounts.user_id), ("group", accounts.group_id)):
        found = KEEP if entry[key] is None else look_up(context.host.files, entry[key])
        if found is None:
            raise context.missing(
                f"the {key} {entry[key]} does not exist; "
                "make it with a package or a beforeStorage command, or give a number"
            )
        ids.append(found)
    return ids[0], ids[1]


def secrets_in(text: str) -> list[str]:
    """Each line of a secret text, since a program's output may repeat any one of them."""
    return [line.strip() for line in text.splitlines() if len(line.strip()) >= _SHORTEST_SECRET]
