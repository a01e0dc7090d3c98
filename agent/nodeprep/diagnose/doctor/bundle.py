"""The archive for support. It holds only what is listed here, and each member is scrubbed.

Left out, because no pattern could be trusted to find their secrets: user-data, inputs, the output
of cloud-init and nodeadm, kubeconfigs, units' environments, and containerd's and Docker's config.
"""

from __future__ import annotations

import io
import json
import tarfile
import time
from functools import partial
from typing import Any, Callable, Iterable, Mapping

from nodeprep.config.errors import InputError, describe
from nodeprep.diagnose.doctor.examination import run_chains
from nodeprep.diagnose.doctor.facts import CONTAINERD, Facts
from nodeprep.diagnose.doctor.findings import Finding
from nodeprep.diagnose.doctor.scrubbing import scrub, scrub_values
from nodeprep.diagnose.status import status
from nodeprep.host import vitals
from nodeprep.host.machine import Host
from nodeprep.node.saved import open_records

SECONDS = 10.0
_LOG_LINES = 1000
_FILES = (
    "/etc/os-release",
    "/etc/eks/release",
    "/etc/resolv.conf",
    "/proc/version",
    "/proc/mdstat",
)
_PROGRAMS = {
    "units.txt": ["systemctl", "list-units", "--all", "--no-pager", "--type=service,mount"],
    "jobs.txt": ["systemctl", "list-jobs", "--no-pager"],
    "disks.txt": ["lsblk", "--output=NAME,TYPE,SIZE,FSTYPE,MODEL,MOUNTPOINT"],
    "space.txt": ["df", "--local", "--human-readable"],
    "addresses.txt": ["ip", "address"],
    "routes.txt": ["ip", "route"],
}


def check_destination(path: str) -> None:
    files = Host(read_only=True).files
    if files.stat(path, follow=False):
        raise InputError(f"{path} exists; name a new file for the bundle")
    if files.missing_parents(path):
        raise InputError(f"the folder of {path} doesn't exist; make it first")


def write(facts: Facts, diagnosis: Mapping[str, Any], path: str) -> None:
    members = {"doctor.json": json.dumps(diagnosis, indent=2), **_collect(facts)}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in sorted(members.items()):
            content = text.encode(errors="replace")
            member = tarfile.TarInfo(f"nodeprep-bundle/{name}")
            member.size, member.mtime, member.mode = len(content), int(time.time()), 0o600
            archive.addfile(member, io.BytesIO(content))
    Host().files.write(path, buffer.getvalue(), 0o600)


def _collect(facts: Facts) -> dict[str, str]:
    sources = _sources(facts)
    members = dict.fromkeys(sources, "not collected: it took too long\n")

    def collect(name: str, _: Facts) -> Iterable[Finding]:
        try:
            value = sources[name]()
        except Exception as error:
            value = f"not collected: {describe(error)}\n"
        if isinstance(value, str):
            members[name] = scrub(value, facts.redact)
        else:
            members[name] = json.dumps(scrub_values(value, facts.redact), indent=2, default=str)
        return ()

    facts.deadline = time.monotonic() + max(SECONDS, facts.stage_seconds)
    run_chains(facts, [{name: partial(collect, name)} for name in sources])
    return dict(members)


def _sources(facts: Facts) -> dict[str, Callable[[], Any]]:
    host = facts.host

    def output(argv: list[str]) -> str:
        return host.processes.query(argv, seconds=facts.stage_seconds).stdout

    def log(match: str) -> str:
        return "\n".join(vitals.journal(host, match, _LOG_LINES, facts.stage_seconds, "short-iso"))

    def system_files() -> str:
        return "".join(f"# {path}\n{host.files.read_text(path) or ''}\n" for path in _FILES)

    return {
        "status.json": lambda: status(open_records(host)),
        "system.txt": system_files,
        "kubelet-flags.json": lambda: facts.kubelet().arguments.flags,
        "kubelet-config.json": lambda: facts.kubelet().config(),
        "nodeprep.log": partial(log, "--identifier=nodeprep"),
        "kubelet.log": partial(log, f"--unit={facts.kubelet_unit}"),
        "containerd.log": partial(log, f"--unit={CONTAINERD}"),
        **{name: partial(output, argv) for name, argv in _PROGRAMS.items()},
    }
