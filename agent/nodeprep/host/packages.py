"""Which packages are installed, and installing more through dnf, yum or apt.

A package is `name`, `name:architecture` (apt), `name.architecture` (rpm) or `name=version`.
"""

from __future__ import annotations

from typing import Callable, Iterator, Mapping, Sequence

from nodeprep.config.errors import StepError
from nodeprep.host.machine import Host
from nodeprep.host.processes import Finished

# Long enough for the update that unattended-upgrades or SSM's patching starts at boot.
LOCK_SECONDS = 300.0
INSTALL_SECONDS = 1200.0
_LOCK_PAUSE_SECONDS = 2.0
_LOCK_MESSAGES = (
    "Could not get lock",  # apt
    "locked by another process",  # dpkg
    "already locked by",  # dnf
    "holding the yum lock",
    "can't create transaction lock",  # rpm, when two managers get that far together
)
_DPKG_STATUS = "/var/lib/dpkg/status"
_DPKG_JOURNAL = "/var/lib/dpkg/updates"
_DPKG_UNFINISHED = ("half-configured", "unpacked", "triggers-awaited", "triggers-pending")


class Manager:
    """`environment` holds the proxy; `progress` hears of a wait for another manager."""

    def __init__(
        self, host: Host, environment: Mapping[str, str], progress: Callable[[str], None]
    ) -> None:
        self._host = host
        self._environment = environment
        self._progress = progress

    def missing(self, packages: Sequence[str]) -> list[str]:
        """Those that aren't installed. The package manager is not started for this."""
        raise NotImplementedError

    def install(self, packages: Sequence[str]) -> None:
        raise NotImplementedError

    def _run(self, *argv: str, check: bool = True) -> Finished:
        import tenacity

        def announce(state: tenacity.RetryCallState) -> None:
            if state.attempt_number == 1:
                self._progress(f"{argv[0]}: waiting for another package manager to end")

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(_met_lock),
            stop=tenacity.stop_after_delay(LOCK_SECONDS),
            wait=tenacity.wait_fixed(_LOCK_PAUSE_SECONDS),
            before_sleep=announce,
        )
        environ = {**self._environment, "LC_ALL": "C", "DEBIAN_FRONTEND": "noninteractive"}
        # needrestart would restart containerd and kubelet as it saw fit.
        environ["NEEDRESTART_SUSPEND"] = "1"
        run = self._host.processes.run
        try:
            finished = retrying(run, argv, check=False, seconds=INSTALL_SECONDS, environ=environ)
        except tenacity.RetryError as error:
            last: Finished = error.last_attempt.result()
            raise last.failure(f"still found its lock held after {LOCK_SECONDS:g} s") from None
        if check and not finished.ok:
            raise finished.failure()
        return finished


def _met_lock(finished: Finished) -> bool:
    said = finished.stdout + finished.stderr
    return not finished.ok and any(message in said for message in _LOCK_MESSAGES)


class Apt(Manager):
    def missing(self, packages: Sequence[str]) -> list[str]:
        status = self._status()
        if self._host.files.names(_DPKG_JOURNAL):
            # dpkg is at work or was cut off, so its status file is behind.
            status = "\n" + self._host.processes.query(["dpkg-query", "--status"]).stdout
        return [package for package in packages if not _dpkg_has(status, package)]

    def install(self, packages: Sequence[str]) -> None:
        keep_edits = ["--force-confdef", "--force-confold"]
        status = self._status()
        unfinished = any(f" ok {state}\n" in status for state in _DPKG_UNFINISHED)
        if unfinished or self._host.files.names(_DPKG_JOURNAL):
            # apt refuses to work after an interrupted dpkg until this has been run.
            self._run("dpkg", "--configure", "--pending", *keep_edits, check=False)
        # One broken repository fails this, and need not be the one that has the packages.
        update = self._run("apt-get", "update", "--quiet", check=False)
        options = [f"Dpkg::Options::={option}" for option in keep_edits]
        # Otherwise a name with a dot or a plus that no package has is taken as a pattern.
        options += ["APT::Cmd::Pattern-Only=true", "Acquire::Retries=3"]
        argv = ["apt-get", "install", "--yes", "--quiet", "--no-remove", "--no-install-recommends"]
        argv += [word for option in options for word in ("-o", option)]
        finished = self._run(*argv, "--allow-downgrades", "--", *packages, check=False)
        if not finished.ok:
            finished.stderr = update.stderr + finished.stderr
            raise finished.failure()

    def _status(self) -> str:
        return "\n" + (self._host.files.read(_DPKG_STATUS) or b"").decode("latin-1")


def _dpkg_has(status: str, package: str) -> bool:
    qualified, _, version = package.partition("=")
    name, _, architecture = qualified.partition(":")
    if any(
        architecture in ("", fields.get("Architecture")) and version in ("", fields.get("Version"))
        for fields in _installed_stanzas(status, f"\nPackage: {name}\n")
    ):
        return True
    return package == name and any(
        name in fields.get("Provides", "").replace(",", " ").split()
        for fields in _installed_stanzas(status, f" {name}")
    )


def _installed_stanzas(status: str, text: str) -> Iterator[dict[str, str]]:
    """The entries of installed packages that hold `text`. Parsing all would outlast a replay."""
    position = status.find(text)
    while position >= 0:
        start = status.rfind("\n\n", 0, position + 1) + 1
        end = status.find("\n\n", position + 1)
        end = len(status) if end < 0 else end
        fields = dict(line.partition(": ")[::2] for line in status[start:end].split("\n"))
        if fields.get("Status", "").endswith(" ok installed"):
            yield fields
        position = status.find(text, end)


class Rpm(Manager):
    def missing(self, packages: Sequence[str]) -> list[str]:
        absent = self._absent(packages, [], "package {} is not installed")
        # dnf also installs by what a package provides, as `vim` for vim-enhanced.
        return absent and self._absent(absent, ["--whatprovides"], "no package provides {}")

    def install(self, packages: Sequence[str]) -> None:
        program = "dnf" if self._host.processes.which("dnf") else "yum"
        options = ["--assumeyes", "--setopt=exit_on_lock=1"]
        self._run(program, "install", *options, *map(_rpm_spelling, packages))

    def _absent(self, packages: Sequence[str], options: list[str], sentence: str) -> list[str]:
        argv = ["rpm", "--query", *options, "--", *map(_rpm_spelling, packages)]
        finished = self._host.processes.query(argv, check=False)
        lines = set(finished.stdout.splitlines())
        absent = [each for each in packages if sentence.format(_rpm_spelling(each)) in lines]
        # A database that can't be opened makes every package look absent.
        if not finished.ok and (not absent or "error:" in finished.stderr):
            raise finished.failure()
        return absent


def _rpm_spelling(package: str) -> str:
    return package.replace("=", "-")


def system_manager(
    host: Host, environment: Mapping[str, str], progress: Callable[[str], None]
) -> Manager:
    which = host.processes.which
    if host.files.exists(_DPKG_STATUS) and which("apt-get"):
        return Apt(host, environment, progress)
    if which("dnf") or which("yum"):
        return Rpm(host, environment, progress)
    raise StepError("this system has none of dnf, yum and apt-get; remove `packages`")
