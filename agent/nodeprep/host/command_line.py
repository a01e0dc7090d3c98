"""Takes this process's arguments out of /proc, from where journald copies them into each entry."""

from __future__ import annotations

from contextlib import suppress

# Where the arguments begin and end in memory: fields 48 and 49 of proc(5), after the first two.
_SPAN = slice(45, 47)


def hide_after(word: str) -> None:
    """Blanks all that follows the argument `word`. Python's own copy, sys.argv, is not touched."""
    with suppress(OSError, ValueError):
        with open("/proc/self/stat", "rb") as stat:
            start, end = map(int, stat.read().rpartition(b")")[2].split()[_SPAN])
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            memory.seek(start)
            hidden = memory.read(end - start).partition(b"\0" + word.encode() + b"\0")[2]
            memory.seek(end - len(hidden))
            memory.write(bytes(len(hidden)))
