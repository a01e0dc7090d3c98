"""Rules on the form of user-data: what stops cloud-init, nodeadm or bash from reading it."""

from __future__ import annotations

from nodeprep.config.errors import InputError, Where
from nodeprep.diagnose.lint.findings import AL2, AL2023, ERROR, INFO, WARNING, Subject
from nodeprep.userdata import parts
from nodeprep.userdata.documents import MALFORMED, why_nodeadm_skips
from nodeprep.userdata.parts import EC2_LIMIT, Part

_MIME_FAULTS = {
    "indented": (
        "mime-indented",
        "the MIME headers or boundaries don't start at the margin of the first line, so cloud-init"
        " and nodeadm find no parts; remove the space before them (in Terraform, write <<-EOT)",
    ),
    "no-version": (
        "mime-no-version",
        "without a MIME-Version header cloud-init does not take this for MIME, and runs nothing;"
        " add MIME-Version: 1.0 to the first headers",
    ),
    "no-closing-boundary": (
        "mime-unclosed",
        "the closing boundary is missing, so nodeadm and EKS can reject the document; end it with"
        " a line of --, the boundary and --",
    ),
    "after-closing-boundary": (
        "mime-stray-text",
        "this part follows the closing boundary and is never run; move that boundary to the end",
    ),
    "outside-parts": (
        "mime-stray-text",
        "this text is in no part and is never run; put a boundary and a Content-Type above it",
    ),
}
_SYNTAX_FIXES = {
    "syntax": ("shell-syntax", "bash stops there; check the script with bash -n"),
    "unclosed": ("shell-syntax", "bash stops there; close it"),
    "unclosed-heredoc": ("open-heredoc", "the rest of the script becomes its text; close it"),
    "indented-heredoc": ("open-heredoc", "the rest of the script becomes its text; unindent it"),
    "space-after-backslash": ("shell-syntax", "the next line runs by itself; remove the space"),
}
_UNKNOWN_TYPES = ("", "text/plain", "text/yaml", "application/yaml", "application/x-yaml")
_TYPED_BY_FIRST_LINE = ("", "text/plain", "text/x-not-multipart", "text/jinja2")
_TYPE_FOR = {
    parts.SCRIPT: "text/x-shellscript",
    parts.BOOTHOOK: "text/cloud-boothook",
    parts.CLOUD_CONFIG: "text/cloud-config",
}


def check(subject: Subject) -> None:
    _check_whole(subject)
    for part in subject.boot.user_data.parts:
        _check_part(subject, part)
    for part, error in subject.boot.errors:
        _report_unreadable(subject, part, error)
    for script, name, where, problem in subject.boot.syntax_faults():
        if name in _SYNTAX_FIXES:
            rule, fix = _SYNTAX_FIXES[name]
            subject.report(rule, ERROR, script.part, where, f"{problem}: {fix}")
    for part in subject.boot.overwritten:
        message = f"a later script is also named {part.filename}, and cloud-init keeps only that"
        subject.report("ignored-part", WARNING, part, part.header_where, f"{message}; rename one")
    _check_cloud_configs(subject)
    _check_nodeconfig_parts(subject)


def _report_unreadable(subject: Subject, part: Part, error: InputError) -> None:
    message = f"{error.problem}; as it is, none of it takes effect"
    subject.report("unreadable", ERROR, part, error.where or part.where, message)


def _check_whole(subject: Subject) -> None:
    whole = subject.boot.user_data
    start = Where(whole.source, 1)
    if whole.size > EC2_LIMIT:
        size = f"{whole.size} bytes before base64, {whole.size - EC2_LIMIT} over EC2's {EC2_LIMIT}"
        message = f"the user-data is {size}, so no instance launches; gzip it, or move files out"
        subject.report("too-large", ERROR, None, start, message)
    if whole.foreign:
        return
    is_yaml = [part.kind for part in whole.parts] == [parts.DOCUMENTS] and not whole.is_mime
    if "utf-16" in whole.layers or ("bom" in whole.layers and not is_yaml):
        found = "is UTF-16" if "utf-16" in whole.layers else "starts with a byte order mark"
        message = f"the text {found}, so it is not recognised; save it as plain UTF-8"
        subject.report("encoding", ERROR, None, start, message)
    elif whole.layers.count("base64") > 1:
        message = "it is base64 twice over, so cloud-init runs nothing; encode it once"
        subject.report("encoding", ERROR, None, start, message)
    for name, line in dict(reversed(whole.faults)).items():
        rule, message = _MIME_FAULTS[name]
        tolerated = name == "no-closing-boundary" and subject.image != AL2023
        subject.report(
            rule, WARNING if tolerated else ERROR, None, Where(whole.source, line), message
        )


def _check_part(subject: Subject, part: Part) -> None:
    faults = dict(part.faults)
    if subject.boot.user_data.foreign or part.problem:
        return
    if "no-blank-line" in faults and _may_meet_nodeadm(subject, part):
        where = Where(part.header_where.source, faults["no-blank-line"])
        message = "no blank line ends this part's headers, so nodeadm can reject the whole document"
        subject.report("mime-no-blank-line", WARNING, part, where, f"{message}; add one")
    if part.kind == parts.OTHER and part.content_type in _UNKNOWN_TYPES and part.text.strip():
        if not part.text.lstrip().startswith(("#include", "#cloud-", "#part-handler")):
            message = "cloud-init skips this text; start it with #!/bin/bash or #cloud-config"
            subject.report("ignored-part", WARNING, part, part.where, message)
    elif part.kind in (parts.WINDOWS, parts.BOTTLEROCKET):
        message = f"this part is for {part.kind}, and no Linux EKS image reads it; remove it"
        subject.report("ignored-part", WARNING, part, part.where, message)
    elif part.kind in _TYPE_FOR and not _is_typed_for_cloud_init(part, subject.image):
        message = f"cloud-init does not take a part of type {part.content_type} for a {part.kind}"
        fix = f"make it {_TYPE_FOR[part.kind]}"
        subject.report("ignored-part", WARNING, part, part.header_where, f"{message}; {fix}")
    elif part.kind == parts.SCRIPT:
        _check_script(subject, part, faults)


def _is_typed_for_cloud_init(part: Part, image: str | None) -> bool:
    if part.content_type in (*_TYPED_BY_FIRST_LINE, _TYPE_FOR[part.kind]) or "gzip" in part.layers:
        return True
    # Amazon Linux 2's lacks the per-boot types, and never retypes a script by its first line.
    return image != AL2 and part.content_type.startswith("text/x-shellscript")


def _may_meet_nodeadm(subject: Subject, part: Part) -> bool:
    # EKS itself writes the part with its call that way, and only for bootstrap.sh's images.
    generated = any(j.part is part and getattr(j.source, "generated", False) for j in subject.joins)
    return subject.image != AL2 or not (subject.stated_image or generated)


def _check_script(subject: Subject, part: Part, faults: dict[str, int]) -> None:
    text = part.text.lstrip()
    fails = "cloud-init fails with 'Exec format error'"
    if "bom" in part.layers or part.layers[:1] == ["base64"]:
        found = "starts with a byte order mark" if "bom" in part.layers else "is in base64"
        fix = "remove it" if "bom" in part.layers else "add Content-Transfer-Encoding: base64"
        subject.report("encoding", ERROR, part, part.where, f"the script {found}: {fails}; {fix}")
    elif text and not text.startswith(("#!", "## template:")):
        message = "the script has no #! line, so cloud-init does not run it; start with #!/bin/bash"
        subject.report("no-shebang", ERROR, part, part.where, message)
    elif text and "leading-space" in faults:
        message = f"space or a blank line comes before the #!, so {fails}; remove it"
        where = Where(part.where.source, faults["leading-space"])
        subject.report("indented-script", ERROR, part, where, message)
    if "crlf" in faults:
        where = Where(part.where.source, faults["crlf"])
        if part.data.partition(b"\n")[0].endswith(b"\r"):
            message = "the lines end in CRLF, which cloud-init converts and bash alone would not"
            subject.report("crlf", INFO, part, where, f"{message}; save it with LF")
        else:
            message = "this line ends in CR and the first does not, so cloud-init converts nothing"
            fix = "and the CR breaks the command; save it with LF"
            subject.report("crlf", ERROR, part, where, f"{message}, {fix}")


def _check_cloud_configs(subject: Subject) -> None:
    configs = subject.boot.cloud_configs
    ran = set(subject.boot.trace.scripts)
    for index, config in enumerate(configs):
        for error in config.problems:
            _report_unreadable(subject, config.part, error)
        for file in config.files:
            if file.has_crlf and file.content in ran:
                message = f"{file.path} has CRLF line ends, and bash keeps the CR; save it with LF"
                subject.report("crlf", ERROR, config.part, file.content.where, message)
        merges = any(config.root.get(key) for key in ("merge_how", "merge_type"))
        merges = merges or any("merge-type" in name.lower() for name, _ in config.part.headers)
        for key in () if merges else ("bootcmd", "runcmd", "write_files"):
            node = config.root.get(key)
            if node and any(
                earlier.root.get(key) for earlier in configs[max(index - 9, 0) : index]
            ):
                message = f"this {key} replaces that of an earlier part, which is lost; join them"
                subject.report("replaced-key", WARNING, config.part, node.where, message)


def _check_nodeconfig_parts(subject: Subject) -> None:
    for placed in subject.boot.nodeconfigs:
        reason = why_nodeadm_skips(placed.part, subject.boot.user_data)
        if subject.image == AL2 or placed.script or placed.document.native or reason == MALFORMED:
            continue
        if subject.boot.undecodable and not reason:
            message = f"nodeadm can't decode the user-data: {subject.boot.undecodable}"
            where = placed.document.root.where
            subject.report("ignored-nodeconfig", ERROR, placed.part, where, message)
            return
        reason = reason or "it reads only the first document of a part"
        fix = f"give it a top-level part of its own, of type {parts.NODECONFIG_TYPE}"
        message = f"nodeadm skips this NodeConfig, because {reason}; {fix}"
        subject.report(
            "ignored-nodeconfig", ERROR, placed.part, placed.document.root.where, message
        )
