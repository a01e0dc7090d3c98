"""Users and groups: those of the running system, or those in a tree's own /etc."""

from __future__ import annotations

from nodeprep.host.files import Files


def user_id(files: Files, name: str) -> int | None:
    return _look_up(files, "passwd", name)


def group_id(files: Files, name: str) -> int | None:
    return _look_up(files, "group", name)


def _look_up(files: Files, database: str, name: str) -> int | None:
    if name == "root" or name.isdigit():
        return 0 if name == "root" else int(name)
    if files.tree.root == "/":
        import grp
        import pwd

        try:
            return pwd.getpwnam(name).pw_uid if database == "passwd" else grp.getgrnam(name).gr_gid
        except KeyError:
            return None
    for line in (files.read_text(f"/etc/{database}") or "").splitlines():
        fields = line.split(":")
        if fields[0] == name and len(fields) > 2 and fields[2].isdecimal():
            return int(fields[2])
    return None
