"""The types that the API accepts and returns."""

import json
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal, Self, TypedDict

Duration = str | timedelta
"""A timedelta, or text such as "500ms", "10m" or "3d"."""


@dataclass(frozen=True)
class WorkflowId:
    """Refers to the latest run with this workflow id."""

    value: str


@dataclass(frozen=True)
class Failure:
    """The error that a run ended with."""

    code: str
    name: str
    message: str
    stack: str | None


@dataclass(frozen=True)
class Run:
    """A run of a workflow, as it was when the API returned it."""

    id: str
    workflow: str
    status: str
    state: str
    workflow_id: str | None
    output: Any
    error: Failure | None
    has_ended: bool
    next_run_id: str | None
    fields: dict[str, Any] = field(repr=False)
    """All the fields that the API returned."""

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        error = fields.get("error")
        return cls(
            id=fields["id"],
            workflow=fields["workflow"],
            status=fields["status"],
            state=fields["state"],
            workflow_id=fields.get("workflowId"),
            output=fields.get("output"),
            error=error and Failure(error["code"], error["name"], error["message"], error.get("stack")),
            has_ended="finishedAt" in fields,
            next_run_id=fields.get("nextRunId"),
            fields=fields,
        )


@dataclass(frozen=True)
class Approval:
    """A run's request for a person's decision, made with `step.approval`."""

    id: str
    run_id: str
    name: str
    status: str
    message: str | None
    data: Any

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        message = fields.get("message")
        data = fields.get("data")
        return cls(fields["id"], fields["runId"], fields["name"], fields["status"], message, data)


Target = str | Run | WorkflowId
"""A run, a run's id as a string, or a workflow id."""


class RetryPolicy(TypedDict, total=False):
    initial_interval: Duration
    backoff_coefficient: float
    maximum_interval: Duration
    maximum_attempts: int


class StartOptions(TypedDict, total=False):
    workflow_id: str
    idempotency_key: str
    conflict_policy: Literal["fail", "use_existing", "terminate_existing"]
    reuse_policy: Literal["allow_duplicate", "allow_duplicate_failed_only", "reject_duplicate"]
    memo: dict[str, Any]
    signal: dict[str, Any]
    delay: Duration
    cron: str
    timezone: str
    retry: RetryPolicy
    execution_timeout: Duration
    run_timeout: Duration
    active_timeout: Duration
    task_timeout: Duration
    priority: int
    test: bool


class Filter(TypedDict, total=False):
    workflow: str
    workflow_id: str
    status: str
    state: str
    query: str
    include_test: bool


def duration_text(duration: Duration) -> str:
    return f"{max(0, round(duration.total_seconds() * 1000))}ms" if isinstance(duration, timedelta) else duration


def api_fields(options: Any) -> dict[str, Any]:
    """Converts options to the API's names and formats. The user's own values, such as a memo, are not changed."""
    fields = {}
    for name, value in options.items():
        first, *rest = name.split("_")
        converted = duration_text(value) if isinstance(value, timedelta) else value
        fields[first + "".join(map(str.title, rest))] = api_fields(converted) if name == "retry" else converted
    return fields


def encode(value: Any) -> str:
    return json.dumps(value, allow_nan=False, separators=(",", ":"))
