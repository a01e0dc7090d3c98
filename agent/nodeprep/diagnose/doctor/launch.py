"""Checks of the launch: metadata, the user-data, its flavour, and whether its parts ran."""

from __future__ import annotations

import json
import re
from typing import Iterator

from nodeprep.config.errors import InputError, StepError
from nodeprep.diagnose.doctor.facts import Facts
from nodeprep.diagnose.doctor.findings import Finding, Skip
from nodeprep.handoff import hook, image
from nodeprep.handoff.slots import LATE_UNIT
from nodeprep.host.metadata import Metadata
from nodeprep.userdata import parts

_RESULT = "/run/cloud-init/result.json"
_LOG = "/var/log/cloud-init.log"
_OUTPUT = "/var/log/cloud-init-output.log"
_LINT = "`nodeprep lint` on the user-data says more"


def _metadata(facts: Facts) -> Metadata:
    return Metadata(facts.host.environ, facts.stage_seconds)


def check_metadata(facts: Facts) -> Iterator[Finding]:
    metadata = _metadata(facts)
    if not metadata.enabled:
        raise Skip("AWS_EC2_METADATA_DISABLED is true")
    try:
        metadata.get("meta-data/instance-id")
    except StepError as error:
        problem, _, fix = str(error).partition("; ")
        yield Finding("metadata-unreachable", problem, fix or "check the metadata options")


def _user_data(facts: Facts) -> parts.UserData:
    try:
        found = facts.user_data()
    except InputError:
        raise Skip("the user-data can't be read") from None
    if not found.parts:
        raise Skip("there is no user-data")
    return found


def _mentions(user_data: parts.UserData, *words: str) -> bool:
    lines = (line for part in user_data.parts for line in part.text.splitlines())
    return any(word in line for line in lines if line.lstrip()[:1] != "#" for word in words)


def check_user_data(facts: Facts) -> Iterator[Finding]:
    try:
        user_data = facts.user_data()
    except InputError as error:
        yield Finding("user-data-unreadable", str(error), _LINT, aside=facts.kubelet_runs)
        return
    if user_data.foreign:
        yield Finding(
            "user-data-foreign",
            f"this is {user_data.foreign} user-data, which a Linux EKS image doesn't read",
            "make the node group's image type agree with the image",
        )
    elif facts.kubelet_runs or facts.request():
        return
    elif not user_data.parts:
        yield from _why_none(facts)
    elif not _mentions(user_data, "bootstrap", "nodeadm", "NodeConfig", "nodeprep"):
        yield Finding(
            "no-join",
            "nothing in the user-data calls bootstrap.sh or holds a NodeConfig",
            "add one; with a custom image, a managed node group adds none of its own",
        )


def _why_none(facts: Facts) -> Iterator[Finding]:
    try:
        given = _metadata(facts).user_data()
    except StepError:
        given = None
    if given:
        yield Finding(
            "user-data-not-read",
            "the instance has user-data, but cloud-init has no copy of it",
            f"check that cloud-init is enabled and found the EC2 data source: {_LOG}",
        )
    elif not _has_kubeconfig(facts):
        yield Finding(
            "no-user-data",
            "the instance has no user-data, and no other input names a cluster",
            "put a bootstrap.sh call or a NodeConfig in the launch template",
        )


def _has_kubeconfig(facts: Facts) -> bool:
    try:
        return facts.kubelet().kubeconfig() is not None
    except StepError:
        return True


def check_flavour(facts: Facts) -> Iterator[Finding]:
    if facts.joiner is None:
        problem = f"this image has neither {image.NODEADM} nor {image.SCRIPT}"
        yield Finding("no-joiner", problem, "launch an EKS image, or one that is built from one")
        return
    user_data = _user_data(facts)
    calls, has_config = _mentions(user_data, image.SCRIPT), _mentions(user_data, "node.eks.aws/")
    if facts.kubelet_runs:
        return
    if facts.joiner == image.NODEADM:
        if calls and not has_config and not hook.is_hooked(facts.host.files, [image.SCRIPT]):
            yield Finding(
                "wrong-flavour",
                "the user-data calls bootstrap.sh, but this image joins with nodeadm",
                "convert it with `nodeprep translate --to nodeconfig`, "
                "or build the image with `nodeprep install --hook-bootstrap`",
            )
    elif has_config and not (calls or facts.units()[LATE_UNIT].enabled or facts.latest_run()):
        yield Finding(
            "wrong-flavour",
            "the user-data holds a NodeConfig, but this image joins with bootstrap.sh",
            "run `nodeprep apply` now; for new nodes, build the image with `nodeprep install`",
        )


def check_parts(facts: Facts) -> Iterator[Finding]:
    user_data, aside = _user_data(facts), facts.kubelet_runs
    result = facts.host.files.read(_RESULT)
    if result is None:
        yield Finding(
            "cloud-init-unfinished",
            "cloud-init has not finished",
            "wait, or see what it is waiting for: `systemctl status cloud-final` and "
            "`systemctl list-jobs`",
            aside=aside,
        )
        return
    for problem in _parts_not_run(user_data):
        yield Finding("part-not-run", problem, _LINT, aside=aside)
    # The scripts' own output is not quoted: under `set -x` it holds anything.
    for problem in _failures(facts, json.loads(result)["v1"]["errors"]):
        yield Finding("part-failed", problem, f"its output is in {_OUTPUT}", aside=aside)


def _parts_not_run(user_data: parts.UserData) -> Iterator[str]:
    if any(fault == "indented" for fault, _ in user_data.faults):
        yield "the user-data's MIME headers are indented, so cloud-init ran none of its parts"
    for part in user_data.parts:
        name = f"part {part.number} ({part.where})"
        if part.problem:
            yield f"{name} can't be decoded: {part.problem.problem}"
        elif part.kind == parts.SCRIPT and part.text.strip() and not part.data.startswith(b"#!"):
            yield f"{name} doesn't begin with #!, so cloud-init could not run it"
        elif part.kind == parts.OTHER and _is_untyped_text(part):
            yield f"{name} begins with neither #! nor #cloud-config, so cloud-init passed it over"


def _is_untyped_text(part: parts.Part) -> bool:
    text = part.text.lstrip()
    return part.content_type in ("", "text/plain") and bool(text) and not text.startswith("#")


def _failures(facts: Facts, errors: list[str]) -> Iterator[str]:
    """Scripts run on the first boot only, so after a reboot only the log remembers them."""
    log = facts.host.files.read_text(_LOG) or ""
    _, *attempts = re.split(r"Running config-scripts[-_]user using lock", log)
    last_time = attempts[-1] if attempts else ""
    pattern = r"Runparts: \d+ failures \(([^)]*)\)|Failed running /var/lib/cloud/\S+/(\S+) \["
    matches = re.findall(pattern, " ".join(map(str, errors))) or re.findall(pattern, last_time)
    for name in sorted({name for match in matches for name in "".join(match).split(",")}):
        yield f"the user-data's script {name} failed"
    for error in map(str, errors):
        module = re.match(r"\('([\w-]+)'", error)
        if not (matches and "Runparts" in error):
            yield (
                f"cloud-init failed in its module {module.group(1)}"
                if module
                else "cloud-init failed"
            )
