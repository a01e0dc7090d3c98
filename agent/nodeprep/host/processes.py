"""Runs outside programs: never through a shell, always with a time limit."""

from __future__ import annotations

import os
import time
from functools import partial
from typing import TYPE_CHECKING, Callable, Mapping, Sequence

from nodeprep.config.errors import StepError
from nodeprep.host.mutations import Mutations

if TYPE_CHECKING:
    from subprocess import Popen

DEFAULT_SECONDS = 120.0
# cloud-init, sudo and SSM each give a different PATH; the disk tools live in sbin.
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_KEPT_BYTES = 4 * 1024 * 1024
_SHOWN_LINES = 25
_GRACE_SECONDS = 3.0


class Finished:
    def __init__(self, program: str, status: int, stdout: str, stderr: str) -> None:
        self.program = program
        self.status = status
        self.stdout = stdout
        self.stderr = stderr

    @property
    def ok(self) -> bool:
        return self.status == 0

    def failure(self, what: str = "") -> StepError:
        lines = self.stdout.splitlines()[-_SHOWN_LINES:] + self.stderr.splitlines()[-_SHOWN_LINES:]
        headline = f"`{self.program}` {what or f'failed with status {self.status}'}"
        return StepError("\n".join([headline + ":", *lines]) if lines else headline)


class Processes:
    def __init__(self, environ: Mapping[str, str], mutations: Mutations) -> None:
        path = ":".join(filter(None, [environ.get("PATH"), SYSTEM_PATH]))
        self.environ = {**environ, "PATH": path}
        self._mutation = mutations

    def which(self, program: str) -> str | None:
        for directory in self.environ["PATH"].split(":"):
            path = os.path.join(directory, program)
            if os.access(path, os.X_OK) and not os.path.isdir(path):
                return path
        return None

    def query(
        self, argv: Sequence[str], *, check: bool = True, seconds: float = DEFAULT_SECONDS
    ) -> Finished:
        """Runs a program that changes nothing. Its output is in the C locale, for parsing."""
        return self._execute(argv, {"LC_ALL": "C"}, check, seconds, None)

    def run(
        self,
        argv: Sequence[str],
        *,
        check: bool = True,
        seconds: float = DEFAULT_SECONDS,
        environ: Mapping[str, str | None] | None = None,
        on_output: Callable[[bytes], None] | None = None,
        interruptible: bool = False,
    ) -> Finished:
        """Runs a program that changes the machine. None in `environ` unsets a variable.

        If it outlives a killed nodeprep, the next run waits for it, or ends it if `interruptible`.
        """
        from nodeprep.host import orphans

        lock = self._mutation.lock
        deadline = time.monotonic() + (0 if interruptible else seconds)
        name_self = None if lock is None else partial(orphans.name_self, lock, deadline)
        with self._mutation(f"run {_title(argv)}"):
            return self._execute(argv, environ or {}, check, seconds, on_output, name_self)

    def _execute(
        self,
        argv: Sequence[str],
        environ: Mapping[str, str | None],
        check: bool,
        seconds: float,
        on_output: Callable[[bytes], None] | None,
        in_child: Callable[[], None] | None = None,
    ) -> Finished:
        import subprocess

        merged = {**self.environ, **environ}
        try:
            child = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={name: value for name, value in merged.items() if value is not None},
                start_new_session=True,
                preexec_fn=in_child,
            )
        except OSError as error:
            raise StepError(f"can't run {argv[0]}: {error.strerror}") from None
        # Not `with child`, which would wait for ever for one that is stuck in the kernel.
        try:
            stdout, stderr = _collect(child, time.monotonic() + seconds, on_output)
        finally:
            overran = child.poll() is None
            if overran:
                _end_group(child)
            for pipe in filter(None, (child.stdout, child.stderr)):
                pipe.close()
        finished = Finished(_title(argv), child.returncode, stdout, stderr)
        if overran:
            raise finished.failure(f"was stopped after {seconds:g} seconds")
        if check and not finished.ok:
            raise finished.failure()
        return finished


def _title(argv: Sequence[str]) -> str:
    """The program and its verb; further arguments may hold a secret."""
    return " ".join([argv[0], *[word for word in argv[1:2] if word.replace("-", "").isalpha()]])


def _collect(
    child: Popen[bytes], deadline: float, on_output: Callable[[bytes], None] | None
) -> tuple[str, str]:
    """Reads until the child ends, not until its pipes do: a daemon may have inherited them."""
    import select

    outputs = {pipe.fileno(): bytearray() for pipe in (child.stdout, child.stderr) if pipe}
    pipes = list(outputs)
    pause = 0.0002
    while time.monotonic() < deadline:
        ended = child.poll() is not None
        ready = select.select(pipes, [], [], 0 if ended else pause)[0]
        pause = min(pause * 2, 0.05) if pipes else min(pause * 1.2, 0.05)
        for pipe in ready:
            chunk = os.read(pipe, 1024 * 1024)
            if not chunk:
                pipes.remove(pipe)
                pause = 0.0002
            elif on_output:
                on_output(chunk)
            outputs[pipe] += chunk
            del outputs[pipe][:-_KEPT_BYTES]
        if ended:
            break
    stdout, stderr = (output.decode(errors="replace") for output in outputs.values())
    return stdout, stderr


def _end_group(child: Popen[bytes]) -> None:
    import signal
    import subprocess
    from contextlib import suppress

    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(child.pid, number)
        with suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_SECONDS)
