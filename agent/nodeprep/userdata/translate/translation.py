"""Translates user-data, and gathers all that the result lacks."""

from __future__ import annotations

from typing import Mapping

from nodeprep.cluster import checks, convert
from nodeprep.cluster.calls import option_problem
from nodeprep.cluster.nodeconfig import API_VERSION
from nodeprep.cluster.request import Request
from nodeprep.config.errors import InputError, Where
from nodeprep.config.nodes import Node
from nodeprep.userdata.boot import Boot, Placed
from nodeprep.userdata.documents import Document
from nodeprep.userdata.joins import Summary
from nodeprep.userdata.parts import EC2_LIMIT, read_user_data
from nodeprep.userdata.shell.trace import Command
from nodeprep.userdata.translate.draft import Draft
from nodeprep.userdata.translate.to_bootstrap import merged_settings, to_bootstrap
from nodeprep.userdata.translate.to_nodeconfig import to_nodeconfig
from nodeprep.userdata.translate.writing import write_user_data

TARGETS = ("nodeconfig", "bootstrap.sh")
# The flag that gives each required value, by its field in a NodeConfig.
GIVEN_BY = {
    "spec.cluster.name": "--cluster-name",
    "spec.cluster.apiServerEndpoint": "--apiserver-endpoint",
    "spec.cluster.certificateAuthority": "--b64-cluster-ca",
    "spec.cluster.cidr": "--service-cidr",
}
_SETTINGS_OF = {
    "--cluster-name": ("the cluster's name", "spec.cluster.name"),
    "--apiserver-endpoint": ("--apiserver-endpoint", "spec.cluster.apiServerEndpoint"),
    "--b64-cluster-ca": ("--b64-cluster-ca", "spec.cluster.certificateAuthority"),
    "--service-cidr": ("--service-ipv4-cidr", "--service-ipv6-cidr", "spec.cluster.cidr"),
}
# Faults of the input that cost the translation nothing.
_ONLY_NOTED = ("repeated-flag", "odd-switch", "unknown-field")


class Translation:
    """With any `losses` it is incomplete. Neither they nor `notes` may show the `secrets`."""

    def __init__(self, data: bytes, draft: Draft, request: Request) -> None:
        self.data = data
        self.losses = list(dict.fromkeys(draft.losses))
        self.notes = list(dict.fromkeys(draft.notes))
        self.secrets = request.secrets()


def translate(
    data: bytes, source: str, target: str, given: Mapping[str, str] | None = None
) -> Translation:
    """`given` holds values by their flag in `GIVEN_BY`; they win over the input's."""
    given = given or {}
    boot = Boot(read_user_data(data, source))
    if boot.user_data.foreign:
        problem = f"is {boot.user_data.foreign} user-data, which can't be translated"
        raise InputError(problem, Where(source))
    if not boot.user_data.parts:
        raise InputError("is empty", Where(source))
    boot.refuse_unreadable()
    carried = _carry_kubelet_settings(boot) if target == "nodeconfig" else []
    summary = Summary(boot)
    request = summary.request
    _apply_given(request, given)
    draft = Draft(boot)
    if target == "nodeconfig":
        ignored = any(not (each.script or each.document.native) for each in boot.nodeconfigs)
        rewrite = bool(boot.calls or given or carried or ignored)
        to_nodeconfig(draft, summary, carried, rewrite=rewrite)
    else:
        rewrite = bool(boot.nodeconfigs or boot.opaque_inits or given)
        to_bootstrap(draft, request, rewrite=rewrite)
    if rewrite:
        _report_sources(draft, summary, given)
        _report_missing(draft, request, target)
    else:
        draft.notes.append(f"{source}: holds no join of the other kind, so none is rewritten")
    for _, _, where, problem in boot.syntax_faults():
        draft.lose(where, f"{problem}; what follows may be misread")
    output = write_user_data(draft.new_parts())
    if len(output) > EC2_LIMIT:
        size = f"{len(output)} bytes, {len(output) - EC2_LIMIT} over EC2's limit of {EC2_LIMIT}"
        draft.lose(Where(source), f"the result is {size}; gzip it, or move files into the image")
    return Translation(output, draft, request)


def _carry_kubelet_settings(boot: Boot) -> list[Command]:
    """Reads back the kubelet settings that a translation to bootstrap.sh merges with jq."""
    carried = []
    for command in boot.trace.commands:
        settings = merged_settings(command)
        if settings is not None:
            plain = {"apiVersion": API_VERSION, "spec": {"kubelet": {"config": settings}}}
            document = Document("NodeConfig", Node.of(plain, command.where))
            boot.documents.append(Placed(document, command.script.part, command.script))
            carried.append(command)
    return carried


def _apply_given(request: Request, given: Mapping[str, str]) -> None:
    variables = {"--apiserver-endpoint": "APISERVER_ENDPOINT", "--b64-cluster-ca": "B64_CLUSTER_CA"}
    for flag, value in given.items():
        if flag in variables:
            problem = option_problem(variables[flag], value)[1]
            request.set_options({variables[flag]: "".join(value.split())}, flag)
        elif flag == "--service-cidr":
            problem = checks.cidr_problem(value)
            request.set_service_cidr(value, flag)
        else:
            problem = checks.name_problem(value)
            request.name = value
        if problem:
            raise InputError(f"{flag} {problem}")


def _report_sources(draft: Draft, summary: Summary, given: Mapping[str, str]) -> None:
    settled = {setting for flag in given for setting in _SETTINGS_OF[flag]}
    for join in summary.joins:
        for problem in join.source.problems:
            (draft.notes if problem.rule in _ONLY_NOTED else draft.losses).append(str(problem))
        for setting in (setting for setting in join.unknown if setting not in settled):
            flag = next((flag for flag, names in _SETTINGS_OF.items() if setting in names), None)
            advice = f"give it with {flag}" if flag else "write it out, or compute it in a NodePrep"
            if join.command in draft.computed and setting.startswith("kubelet's"):
                advice = "the script writes it to /etc/eks/nodeadm.d, read from image v20251023 on"
            text = f"{setting}: known only at boot, so it is left out"
            draft.lose(join.where, f"{text}; {advice}")
    for command in draft.boot.opaque_inits:
        draft.lose(command.where, "nodeadm reads a file that this user-data does not spell out")
    draft.notes += summary.request.conflicts()


def _report_missing(draft: Draft, request: Request, target: str) -> None:
    where = Where(draft.boot.user_data.source)
    for field in request.missing():
        if target == "nodeconfig" or field == "spec.cluster.name":
            advice = f"give it with {GIVEN_BY[field]}" if field in GIVEN_BY else "add it"
            hint = convert.cidr_from_dns(request) if field == "spec.cluster.cidr" else None
            if hint:
                advice += f" (the DNS address suggests a range that includes {hint[0]})"
            draft.lose(where, f"{field} is required and missing; {advice}")
