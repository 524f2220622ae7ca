"""What the client raises, and what a task may raise."""

from typing import Any

from ._records import Duration, Run


class StepwellError(Exception):
    pass


class Unreachable(StepwellError):
    """No answer came, so a change may or may not have been made."""


class ApiError(StepwellError):
    """The engine refused, with a code such as "RUN_NOT_FOUND"."""

    def __init__(self, code: str, message: str, run_id: str | None = None) -> None:
        super().__init__(code, message, run_id)
        self.code, self.message, self.run_id = code, message, run_id

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class AlreadyStarted(ApiError):
    """The run `run_id` has the workflow id."""


class RunFailed(StepwellError):
    """The run ended without an output."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.run = run

    def __str__(self) -> str:
        return f"run {self.run.id} ended as {self.run.status}: {self.run.error and self.run.error.message}"


class NonRetryableError(Exception):
    """Raised in a task, it fails the step with no more tries."""


class RetryAfterError(Exception):
    """Raised in a task, it sets the time of the next try."""

    def __init__(self, message: str, after: Duration) -> None:
        super().__init__(message)
        self.after = after


def refusal(error: dict[str, Any]) -> ApiError:
    kind = AlreadyStarted if error["code"] in ("WORKFLOW_ID_IN_USE", "WORKFLOW_ID_REUSED") else ApiError
    return kind(error["code"], error["message"], error.get("runId"))


def may_pass(error: StepwellError) -> bool:
    return not isinstance(error, ApiError) or error.code in ("UNAVAILABLE", "OVERLOADED")
