"""A task, as its function sees it."""

import threading
from datetime import datetime
from typing import Any

from ._records import encode

_PROGRESS_BYTES_MAX = 16 * 1024


class Task:
    def __init__(self, fields: dict[str, Any]) -> None:
        self.id: str = fields["id"]
        self.name: str = fields["name"]
        self.input: Any = fields["input"]
        self.attempt: int = fields["attempt"]
        self.idempotency_key: str = fields["idempotencyKey"]
        """The same on every try."""
        self.progress: Any = fields.get("progress")
        """What an earlier try last reported."""
        self.deadline = datetime.fromisoformat(fields["deadline"])
        self.run_id: str = fields["runId"]
        self.workflow: str = fields["workflow"]
        self.workflow_id: str | None = fields.get("workflowId")
        self.environment: str = fields["environment"]
        self.traceparent: str | None = fields.get("traceparent")
        self.cancelled = threading.Event()
        """Set when the run is cancelled or the lease is lost. An async function is cancelled as well."""
        self._heartbeat_seconds: float = fields["heartbeatMs"] / 1000
        self._noted: str | None = None
        self._reported: str | None = None

    def set_progress(self, progress: Any) -> None:
        """It goes with the next heartbeat or failure, and the next try gets it."""
        text = encode(progress)
        if len(text) > _PROGRESS_BYTES_MAX:
            raise ValueError(f"progress can have {_PROGRESS_BYTES_MAX} bytes of JSON, and this has {len(text)}")
        self._noted = text
