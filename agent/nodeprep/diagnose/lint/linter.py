"""Runs every rule over one file."""

from __future__ import annotations

from nodeprep.cluster.secrets import secrets_of
from nodeprep.config.errors import InputError, Where
from nodeprep.diagnose.lint import form, joining, manifests, replay, timing
from nodeprep.diagnose.lint.findings import ERROR, Finding, Subject, is_silenced
from nodeprep.engine.redaction import Redactor
from nodeprep.userdata.boot import Boot
from nodeprep.userdata.decoding import is_over_limit
from nodeprep.userdata.documents import API_VERSIONS
from nodeprep.userdata.parts import read_user_data
from nodeprep.userdata.shell.budget import Budget
from nodeprep.userdata.shell.syntax import ParserMissingError
from nodeprep.userdata.shell.values import shown


def lint(
    data: bytes,
    source: str,
    *,
    image: str | None = None,
    partial: bool = False,
    manifests_only: bool = False,
) -> list[Finding]:
    """The findings in the order of their lines. Input past a limit raises InputError."""
    budget = Budget(Where(source))
    try:
        whole = read_user_data(data, source)
        if manifests.has_kind(whole, manifests.CARRIERS):
            findings = _lint_manifest(whole.parts[0].text, source, image, budget)
        elif manifests_only and not manifests.has_kind(whole, tuple(API_VERSIONS)):
            findings = []
        else:
            findings = _findings(data, source, image, partial, budget)
    except InputError as error:
        findings = [_unreadable(error, source)]
    # A part with its own encoding has its own line numbers, and comes last.
    distinct = {(f.where.source, f.where.line, f.part, f.rule, f.message): f for f in findings}
    return [distinct[key] for key in sorted(distinct)]


def _unreadable(error: InputError, source: str) -> Finding:
    if is_over_limit(error) or isinstance(error, ParserMissingError):
        raise error
    message = f"{error.problem}; as it is, none of it takes effect"
    return Finding("unreadable", ERROR, 0, error.where or Where(source), message)


def _findings(
    data: bytes, source: str, image: str | None, partial: bool, budget: Budget
) -> list[Finding]:
    try:
        subject = Subject(Boot(read_user_data(data, source), budget), image, partial=partial)
    except InputError as error:
        return [_unreadable(error, source)]
    for rules in (form, joining, replay, timing):
        rules.check(subject)
    redact = Redactor()
    for join in subject.joins:
        redact.add(secrets_of(join.source))
    for finding in subject.findings:
        finding.message = redact(shown(finding.message))
    return subject.findings


def _lint_manifest(text: str, source: str, image: str | None, budget: Budget) -> list[Finding]:
    lines = text.split("\n")
    findings = []
    for each in manifests.embedded_in(text, source):
        budget.characters(4 * len(each.data) + 4000)
        for finding in _findings(each.data, source, each.image or image, each.partial, budget):
            index = finding.where.line - 1 if finding.where.source == source else 0
            finding.where = Where(source, each.lines[min(max(index, 0), len(each.lines) - 1)])
            if not is_silenced(finding.rule, lines, finding.where.line - 1):
                findings.append(finding)
    return findings
