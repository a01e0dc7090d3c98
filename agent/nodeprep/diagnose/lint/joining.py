"""Rules on the join: the flavour, the calls and the documents, by the boot path's own checks."""

from __future__ import annotations

from nodeprep.cluster.calls import Call
from nodeprep.cluster.kubelet import split_flag
from nodeprep.cluster.labels import Taint
from nodeprep.cluster.nodeconfig import NodeConfig
from nodeprep.cluster.quoting import read_extra_args, split_words
from nodeprep.cluster.request import merge
from nodeprep.cluster.tables import lookup
from nodeprep.config.errors import InputError, Where
from nodeprep.diagnose.lint.findings import AL2, AL2023, ERROR, WARNING, Subject
from nodeprep.userdata.image_files import ONLY_AL2, ONLY_AL2023, used_by
from nodeprep.userdata.joins import Join
from nodeprep.userdata.shell.values import UNKNOWN
from nodeprep.userdata.shell.world import BOOTSTRAP_SH

_TAINTS = "register-with-taints"
_REQUIRED = {
    "spec.cluster.name": "name",
    "spec.cluster.apiServerEndpoint": "endpoint",
    "spec.cluster.certificateAuthority": "certificate_authority",
    "spec.cluster.cidr": "service_cidr",
}


def check(subject: Subject) -> None:
    hooked = any(c.name == "nodeprep" and "--hook-bootstrap" in c.argv for c in subject.commands)
    # Calls that go through nodeprep are merged, and work on either image.
    stock = [j for j in subject.joins if j.command and j.command.name != "nodeprep" and not hooked]
    _check_flavour(subject, stock, hooked)
    _check_calls(subject, stock)
    for join in subject.joins:
        for problem in join.source.problems:
            severity = ERROR if problem.fatal else WARNING
            if join.command:
                subject.report_command(problem.rule, severity, join.command, problem.message)
            else:
                subject.report(problem.rule, severity, join.part, problem.where, problem.message)
    _check_together(subject)
    _check_taints(subject, stock)
    _check_nodepreps(subject)


def _report(subject: Subject, rule: str, severity: str, join: Join, message: str) -> None:
    if join.command:
        subject.report_command(rule, severity, join.command, message)
    else:
        subject.report(rule, severity, join.part, join.where, message)


def _check_flavour(subject: Subject, stock: list[Join], hooked: bool) -> None:
    whole = subject.boot.user_data
    if whole.foreign and subject.stated_image:
        message = f"this is {whole.foreign} user-data, so the node never joins; use its own image"
        subject.report("wrong-image", ERROR, whole.parts[0], whole.parts[0].where, message)
    if subject.image == AL2023:
        for join in stock:
            message = (
                "on AL2023 bootstrap.sh is a stub that exits 1, so nothing of this call applies; "
                "run `nodeprep translate --to nodeconfig`, or hook the script in the image"
            )
            _report(subject, "wrong-image", ERROR, join, message)
    for join in subject.joins if subject.image == AL2 and not hooked else ():
        if join.placed:
            message = (
                "AL2 has no nodeadm, so this NodeConfig is ignored; "
                "run `nodeprep translate --to bootstrap.sh`, or install nodeprep in the image"
            )
            _report(subject, "wrong-image", ERROR, join, message)
    table = {AL2023: ONLY_AL2, AL2: ONLY_AL2023}.get(subject.image or "", {})
    for command in subject.commands:
        used = used_by(command, table)
        if used and used[0] != BOOTSTRAP_SH:
            message = f"{subject.image} has no {used[0]}, so this fails or does nothing; {used[1]}"
            subject.report_command("wrong-image-file", WARNING, command, message)
        if command.runs_nodeadm_init:
            message = (
                "nodeadm's own units run `init` too, and a second one can start the CNI too early; "
                "put the NodeConfig in a part of type application/node.eks.aws, or what is "
                "computed in /etc/eks/nodeadm.d/"
            )
            subject.report_command("nodeadm-init", WARNING, command, message)


def _check_calls(subject: Subject, stock: list[Join]) -> None:
    if subject.image == AL2023:
        return
    ordered = sorted(stock, key=lambda join: join.command.index if join.command else 0)
    for join in ordered if subject.partial else ordered[1:]:
        other = "the one that is appended" if subject.partial else f"line {ordered[0].where.line}"
        message = (
            f"bootstrap.sh is called twice, here and at {other}: kubelet keeps the first call's "
            "labels and taints, and older scripts fail; keep one call, or merge them with "
            "`nodeprep install --hook-bootstrap`"
        )
        _report(subject, "two-calls", WARNING, join, message)


def _check_together(subject: Subject) -> None:
    named = [join for join in subject.joins if join.source.name]
    for join in named[1:]:
        try:
            merge([named[0].source, join.source])
        except InputError as error:
            _report(subject, "two-clusters", ERROR, join, error.problem)
            return
    configs = [join for join in subject.joins if join.placed]
    if not configs or subject.partial or subject.image == AL2 or subject.boot.opaque_inits:
        return
    unknown = {key for join in configs for key in join.unresolved | join.possible}
    through_nodeprep = [j for j in subject.joins if j.command and j.command.name == "nodeprep"]
    missing = merge([join.source for join in configs]).missing()
    missing = [field for field in missing if _REQUIRED.get(field) not in unknown]
    if missing and not through_nodeprep:
        message = (
            f"no NodeConfig gives {', '.join(missing)}, so nodeadm refuses to start the node; add "
            "what is missing, or pass --partial if EKS or Karpenter adds it"
        )
        _report(subject, "missing-field", ERROR, configs[0], message)


def _check_taints(subject: Subject, stock: list[Join]) -> None:
    for join in stock:
        if isinstance(join.source, Call):
            lists = _taint_flags(read_extra_args(join.source.extra_args))
            _report_wiped(subject, [(join, join.where, taints) for taints in lists])
    in_config, in_flags = [], []
    for join in subject.joins:
        if isinstance(join.source, NodeConfig):
            kubelet = join.source.root.get("spec", "kubelet") or join.source.root
            listed = lookup(join.source.spec, "kubelet", "config", "registerWithTaints")
            node = kubelet.get("config", "registerWithTaints")
            if listed and node:
                taints = [Taint(each.get("key", ""), "", each.get("effect", "")) for each in listed]
                in_config.append((join, node.where, taints))
            flags = kubelet.get("flags")
            entries = flags.value if flags and isinstance(flags.value, list) else []
            words = [(word, entry.where) for entry in entries for word in split_words(entry.text)]
            places = [where for word, where in words if split_flag(word)[0] == _TAINTS]
            lists = _taint_flags([word for word, _ in words])
            in_flags += [(join, where, taints) for where, taints in zip(places, lists)]
    _report_wiped(subject, in_config + in_flags)


def _taint_flags(words: list[str]) -> list[list[Taint]]:
    lists = []
    for word, following in zip(words, [*words[1:], ""]):
        name, value = split_flag(word)
        if name == _TAINTS:
            items = (following if value is None else value).split(",")
            lists.append([Taint.parse(item.strip()) for item in items if item.strip()])
    return lists


def _report_wiped(subject: Subject, lists: list[tuple[Join, Where, list[Taint]]]) -> None:
    """kubelet keeps only the last list, and any flag outranks the config file."""
    if not lists or "taints" in lists[-1][0].unresolved:
        return
    join, where, last = lists[-1]
    wiped = {taint.identity for _, _, taints in lists for taint in taints}
    wiped -= {taint.identity for taint in last}
    if wiped:
        message = (
            f"kubelet keeps only this list of taints, so the node registers without "
            f"{', '.join(sorted(wiped)[:10])}; restate them all here"
        )
        if join.command:
            subject.report_command("wiped-taints", ERROR, join.command, message)
        else:
            subject.report("wiped-taints", ERROR, join.part, where, message)


def _check_nodepreps(subject: Subject) -> None:
    nodepreps = [
        placed
        for placed in subject.boot.documents
        if placed.document.kind == "NodePrep"
        and not (placed.script and UNKNOWN in placed.script.text)
    ]
    if not nodepreps:
        return
    from nodeprep.steps.assembly import assemble, document_steps

    good = []
    for placed in nodepreps:
        try:
            document_steps(placed.document.root)
            good.append(placed)
        except InputError as error:
            where = error.where or placed.document.root.where
            subject.report("bad-nodeprep", ERROR, placed.part, where, _refused(error))
    try:
        assemble([placed.document.root for placed in good])
    except InputError as error:
        where = error.where or good[0].document.root.where
        earlier = [placed for placed in good if placed.part.where.line <= where.line] or good
        subject.report("bad-nodeprep", ERROR, earlier[-1].part, where, _refused(error))


def _refused(error: InputError) -> str:
    return f"{error.problem} (nodeprep refuses the input, and the node does not join)"
