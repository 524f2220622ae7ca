"""The errors that the client raises, and the errors that a task may raise."""

from typing import Any

from ._records import Duration, Run


class StepwellError(Exception):
    """The base class of the errors that the client raises."""


class Unreachable(StepwellError):
    """The engine did not respond, so the request may or may not have taken effect."""


class ApiError(StepwellError):
    """The engine rejected the request, with a code such as "RUN_NOT_FOUND"."""

    def __init__(self, code: str, message: str, run_id: str | None = None) -> None:
        super().__init__(code, message, run_id)
        self.code = code
        self.message = message
        self.run_id = run_id

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class AlreadyStarted(ApiError):
    """No run was started, because the run `run_id` already has the workflow id."""


class RunFailed(StepwellError):
    """The run ended without completing, so it has no output."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.run = run

    def __str__(self) -> str:
        return f"run {self.run.id} ended as {self.run.status}: {self.run.error and self.run.error.message}"


class NonRetryableError(Exception):
    """Raise this in a task to fail the step without further attempts."""


class RetryAfterError(Exception):
    """Raise this in a task to fail the attempt and set the delay before the next attempt."""

    def __init__(self, message: str, after: Duration) -> None:
        super().__init__(message)
        self.after = after


def api_error(error: dict[str, Any]) -> ApiError:
    kind = AlreadyStarted if error["code"] in ("WORKFLOW_ID_IN_USE", "WORKFLOW_ID_REUSED") else ApiError
    return kind(error["code"], error["message"], error.get("runId"))


def is_transient(error: StepwellError) -> bool:
    return not isinstance(error, ApiError) or error.code in ("UNAVAILABLE", "OVERLOADED")
