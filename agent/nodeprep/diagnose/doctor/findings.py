"""What a check can say."""

from __future__ import annotations

from typing import Any, Callable, Iterable

OK = "ok"
PROBLEM = "problem"
SKIPPED = "skipped"
UNKNOWN = "unknown"


class Finding:
    """`cause` is a stable name. One that is `aside` is real, but is not what holds a node back."""

    def __init__(self, cause: str, message: str, fix: str, *, aside: bool = False) -> None:
        self.cause = cause
        self.message = message
        self.fix = fix
        self.aside = aside


class Skip(Exception):
    """The check doesn't apply here, or needs something that an earlier one found missing."""


class Outcome:
    def __init__(
        self, check: str, status: str, detail: str = "", findings: Iterable[Finding] = ()
    ) -> None:
        self.check = check
        self.status = status
        self.detail = detail
        self.findings = list(findings)


class Diagnosis:
    def __init__(self, outcomes: list[Outcome]) -> None:
        self.outcomes = outcomes

    def as_json(self, scrub: Callable[[str], str]) -> dict[str, Any]:
        found = [(outcome.check, each) for outcome in self.outcomes for each in outcome.findings]
        found.sort(key=lambda pair: pair[1].aside)
        return {
            "ok": not found,
            "findings": [
                {
                    "check": check,
                    "cause": each.cause,
                    "message": scrub(each.message),
                    "fix": scrub(each.fix),
                }
                for check, each in found
            ],
            "checks": [
                {"check": each.check, "status": each.status, "detail": scrub(each.detail)}
                for each in self.outcomes
            ],
        }
