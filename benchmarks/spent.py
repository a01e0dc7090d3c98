"""Runs nodeprep with these arguments in a rig node, and writes where the time went to /run/spent.

A moment counts once, for the first of `KINDS` that is under way, however many threads run.
"""

import builtins
import json
import os
import sys
import time

KINDS = ("tools", "questions to systemd", "imports", "writing the copy out", "flushes")
QUESTIONS = (["systemctl", "show"], ["systemctl", "list-jobs"])
events = []


def clock(owner, name, kind_of):
    real = getattr(owner, name)

    def clocked(*arguments, **options):
        kind = kind_of(*arguments)
        events.append((time.monotonic(), kind, 1))
        try:
            return real(*arguments, **options)
        finally:
            events.append((time.monotonic(), kind, -1))

    setattr(owner, name, clocked)


def seconds_by_kind():
    running, seconds = dict.fromkeys(KINDS, 0), dict.fromkeys(KINDS, 0)
    events.sort()
    for (at, kind, change), (then, *_) in zip(events, events[1:]):
        running[kind] += change
        for busy in [each for each in KINDS if running[each]][:1]:
            seconds[busy] += then - at
    return seconds


def main():
    clock(builtins, "__import__", lambda *_: "imports")
    clock(os, "fsync", lambda _: "flushes")
    # Otherwise its import would count as part of the first program.
    import subprocess  # noqa: F401

    from nodeprep.cli.main import run
    from nodeprep.host.processes import Processes

    if sys.argv[1] == "apply":  # a hand-off would never import it
        from nodeprep.host.disks import copying

        clock(copying, "_sync_filesystem", lambda _: "writing the copy out")
    clock(Processes, "_execute", lambda _, argv, *__: KINDS[list(argv[:2]) in QUESTIONS])
    try:
        run()
    finally:
        with open("/run/spent", "w") as result:
            json.dump(seconds_by_kind(), result)


if __name__ == "__main__":
    main()
