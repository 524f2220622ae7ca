"""A client and a task worker for Stepwell, a durable workflow engine."""

from ._client import AsyncClient, Client
from ._errors import AlreadyStarted, ApiError, NonRetryableError, RetryAfterError, RunFailed, StepwellError, Unreachable
from ._records import Approval, Failure, Run, WorkflowId
from ._task import Task
from ._worker import Worker

__all__ = [
    "AlreadyStarted",
    "ApiError",
    "Approval",
    "AsyncClient",
    "Client",
    "Failure",
    "NonRetryableError",
    "RetryAfterError",
    "Run",
    "RunFailed",
    "StepwellError",
    "Task",
    "Unreachable",
    "Worker",
    "WorkflowId",
]
