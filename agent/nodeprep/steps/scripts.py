"""Starts a user's command through an interpreter, so that noexec mounts don't stop it."""

from __future__ import annotations

import stat
from contextlib import contextmanager
from functools import partial
from typing import Iterator, Mapping

from nodeprep.config.errors import StepError
from nodeprep.config.fields import Entry
from nodeprep.engine.context import Context
from nodeprep.host.locks import RUN_DIRECTORY
from nodeprep.host.processes import Processes

_SCRIPT = f"{RUN_DIRECTORY}/script"
_LONGEST_LINE = 16 * 1024
_PLAIN = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._+-"


def passes(
    context: Context, guard: str | list[str], variables: Mapping[str, str], seconds: int
) -> bool:
    host = context.host
    processes = Processes(
        {**host.processes.environ, **_environ(context, variables)}, host.mutations
    )
    with _argv(context, guard, strict=False) as argv, _called("its `unless`"):
        return processes.query(_launcher(argv), check=False, seconds=seconds).ok


def run(context: Context, entry: Entry, variables: Mapping[str, str]) -> None:
    """Runs a command's `run`, with its time limit and retries, and logs its output."""
    with _argv(context, entry["run"], strict=True) as argv:
        attempt = partial(_try, context, argv, variables, entry["timeoutSeconds"])
        if not entry["retries"]:
            return attempt()
        import tenacity

        def announce(state: tenacity.RetryCallState) -> None:
            context.note(f"try {state.attempt_number} failed")
            context.progress(f"{entry['name']} failed; trying again")

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(StepError),
            stop=tenacity.stop_after_attempt(entry["retries"] + 1),
            wait=tenacity.wait_fixed(entry["retryDelaySeconds"]),
            before_sleep=announce,
            reraise=True,
        )(attempt)


def _try(context: Context, argv: list[str], variables: Mapping[str, str], seconds: int) -> None:
    pending = bytearray()

    def log(chunk: bytes) -> None:
        *lines, rest = (pending + chunk).split(b"\n")
        if len(rest) > _LONGEST_LINE:
            lines, rest = [*lines, rest], bytearray()
        pending[:] = rest
        for line in filter(None, lines):
            context.log(line.decode(errors="replace"))

    try:
        with _called("the command"):
            context.host.processes.run(
                _launcher(argv),
                seconds=seconds,
                environ=_environ(context, variables),
                on_output=log,
                interruptible=True,
            )
    finally:
        log(b"\n")


@contextmanager
def _called(name: str) -> Iterator[None]:
    """A failure names the user's command, not the launcher."""
    try:
        yield
    except StepError as error:
        raise StepError(str(error).replace("`bash -c`", name, 1)) from None


def _environ(context: Context, variables: Mapping[str, str]) -> dict[str, str]:
    # A unit has no HOME, and many installers fail without one.
    home = context.host.environ.get("HOME") or "/root"
    return {"HOME": home, **context.needs.environment, **variables}


def _launcher(argv: list[str]) -> list[str]:
    """The same directory and umask whoever started nodeprep, and one stream of output in order."""
    return ["bash", "-c", 'cd / && umask 022 && exec -- "$@" 2>&1', "nodeprep", *argv]


@contextmanager
def _argv(context: Context, program: str | list[str], *, strict: bool) -> Iterator[list[str]]:
    if not isinstance(program, str):
        yield [*_interpreter_for(context, program[0]), *program]
        return
    # bash would take the CR of a line end for part of the line's last word.
    text = program.replace("\r\n", "\n").lstrip()
    if text.startswith("#!"):
        context.host.files.write(_SCRIPT, text, 0o600)
        try:
            yield [*_named_interpreter(text), _SCRIPT]
        finally:
            context.host.files.remove(_SCRIPT)
        return
    first = text.split()[0]
    interpreter = [] if first.strip(_PLAIN) else _interpreter_for(context, first)
    quoted = "".join("'" + word.replace("'", "'\\''") + "' " for word in interpreter)
    yield ["bash", *(["-e", "-o", "pipefail"] if strict else []), "-c", "--", quoted + text]


def _interpreter_for(context: Context, path: str) -> list[str]:
    """What to put before a script that the kernel won't execute; nothing for any other."""
    if not path.startswith("/") or context.host.processes.which(path):
        return []
    status = context.host.files.stat(path)
    if status is None or not stat.S_ISREG(status.st_mode):
        return []
    head = context.host.files.read(path, 256) or b""
    if head.startswith(b"#!"):
        return _named_interpreter(head.decode(errors="replace"))
    return [] if b"\0" in head else ["bash"]


def _named_interpreter(script: str) -> list[str]:
    """As the kernel reads a `#!` line: a program, and at most one argument."""
    return script[2:].partition("\n")[0].strip().split(None, 1) or ["bash"]
