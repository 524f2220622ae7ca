"""The task object that a task's function receives."""

import threading
from datetime import datetime
from typing import Any

from ._records import encode

_PROGRESS_BYTES_MAX = 16 * 1024


class Task:
    """One attempt of a `step.task`, as a worker's function receives it."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.id: str = fields["id"]
        self.name: str = fields["name"]
        self.input: Any = fields["input"]
        self.attempt: int = fields["attempt"]
        self.idempotency_key: str = fields["idempotencyKey"]
        """A key that is the same for every attempt of the step."""
        self.progress: Any = fields.get("progress")
        """The progress that an earlier attempt last reported, or None."""
        self.deadline = datetime.fromisoformat(fields["deadline"])
        self.run_id: str = fields["runId"]
        self.workflow: str = fields["workflow"]
        self.workflow_id: str | None = fields.get("workflowId")
        self.environment: str = fields["environment"]
        self.traceparent: str | None = fields.get("traceparent")
        self.cancelled = threading.Event()
        """This event is set when the run is cancelled or the lease is lost. An async function is also cancelled."""
        self._heartbeat_seconds: float = fields["heartbeatMs"] / 1000
        self._latest_progress: str | None = None
        self._reported_progress: str | None = None

    def set_progress(self, progress: Any) -> None:
        """Records progress, which is sent with the next heartbeat or failure. The next attempt receives it."""
        text = encode(progress)
        if len(text) > _PROGRESS_BYTES_MAX:
            raise ValueError(f"progress can have {_PROGRESS_BYTES_MAX} bytes of JSON, and this has {len(text)}")
        self._latest_progress = text
