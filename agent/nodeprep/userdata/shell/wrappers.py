"""Finds the command behind sudo, env, timeout and other programs that only run another."""

from __future__ import annotations

import re

ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(?:\[[^]]*\])?\+?=", re.A)

# For each: its options that take a value, and how many words stand before the command.
_WRAPPERS = {
    "sudo": (("-u", "-g", "-C", "-D", "-p", "--user", "--group"), 0),
    "env": (("-u", "-C"), 0),
    "exec": (("-a",), 0),
    "command": ((), 0),
    "builtin": ((), 0),
    "nohup": ((), 0),
    "setsid": ((), 0),
    "time": (("-f", "-o"), 0),
    "nice": (("-n",), 0),
    "ionice": (("-c", "-n"), 0),
    "stdbuf": (("-i", "-o", "-e"), 0),
    "timeout": (("-s", "-k", "--signal", "--kill-after"), 1),
    "flock": (("-w", "-E", "--timeout", "--wait"), 1),
    "systemd-cat": (("-t", "-p"), 0),
    "cloud-init-per": ((), 2),
}
_MOST_WRAPPERS = 8


class Invocation:
    def __init__(self, argv: list[str]) -> None:
        self.argv = argv
        self.assignments: dict[str, str] = {}
        self.wrapped = False
        self.keeps_environment = True
        self.replaces_shell = argv[:1] == ["exec"]
        self.detached = False
        self.once = False
        for _ in range(_MOST_WRAPPERS):
            if not self.argv or not self._unwrap(self.argv[0].rpartition("/")[2]):
                break

    def _unwrap(self, name: str) -> bool:
        argv = self.argv
        if name in ("su", "runuser") and "-c" in argv[:-1]:
            self.argv, self.wrapped = ["sh", "-c", argv[argv.index("-c") + 1]], True
            return False
        if name not in _WRAPPERS or (name == "command" and argv[1:2] in (["-v"], ["-V"])):
            return False
        with_value, skipped = _WRAPPERS[name]
        position = 1
        while position < len(argv) and argv[position].startswith("-"):
            position += 2 if argv[position] in with_value else 1
        options = argv[1:position]
        position += skipped
        while position < len(argv) and ASSIGNMENT.match(argv[position]):
            variable, _, value = argv[position].partition("=")
            self.assignments[variable] = value
            position += 1
        if name == "sudo" and not any("E" in o or "preserve-env" in o for o in options):
            self.keeps_environment = False
        self.detached |= name == "timeout"
        self.once |= name == "cloud-init-per" and argv[1:2] != ["always"]
        self.wrapped |= name != "time"
        self.argv = argv[position:]
        return True
