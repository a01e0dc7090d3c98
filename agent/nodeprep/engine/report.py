"""What a run did, or what a plan would do."""

from __future__ import annotations

from typing import Any

UNCHANGED = "unchanged"
CHANGED = "changed"
FAILED = "failed"
SKIPPED = "skipped"
UNKNOWN = "unknown"


class StepResult:
    def __init__(
        self, step_id: str, status: str, detail: str = "", seconds: float = 0.0, diff: str = ""
    ) -> None:
        self.id = step_id
        self.status = status
        self.detail = detail
        self.seconds = seconds
        self.diff = diff

    def as_json(self) -> dict[str, Any]:
        result = {
            "id": self.id,
            "status": self.status,
            "detail": self.detail,
            "seconds": round(self.seconds, 4),
        }
        return {**result, "diff": self.diff} if self.diff else result


class Report:
    def __init__(self, *, planned: bool) -> None:
        self.planned = planned
        self.steps: list[StepResult] = []
        # What concerns the input as a whole, such as an entry that a later source overrides.
        self.notices: list[str] = []

    def with_status(self, status: str) -> list[StepResult]:
        return [step for step in self.steps if step.status == status]

    @property
    def ok(self) -> bool:
        return not self.with_status(FAILED)

    @property
    def changed(self) -> int:
        return len(self.with_status(CHANGED))

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "changed": self.changed,
            "steps": [step.as_json() for step in self.steps],
            "notices": self.notices,
        }
