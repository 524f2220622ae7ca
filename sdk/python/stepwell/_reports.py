"""Reports the outcomes of tasks to the engine. Reports that arrive while a request is in flight are batched."""

import asyncio
import math
import traceback
from collections import deque

import httpx

from ._errors import ApiError, NonRetryableError, RetryAfterError, StepwellError, api_error, is_transient
from ._exchange import call, run_exchange_async
from ._records import duration_text, encode
from ._task import Task

_BATCH_LENGTH_MAX = 250
_UNBATCHED_BYTES_MIN = 16 * 1024


def failure_fields(error: BaseException) -> str:
    texts = {"name": type(error).__name__, "message": str(error), "stack": "".join(traceback.format_exception(error))}
    # The engine stores at most this much text, and accepts only valid Unicode.
    fields: dict[str, object] = {name: text[:8192].encode(errors="replace").decode() for name, text in texts.items()}
    fields["retry"] = not isinstance(error, NonRetryableError)
    fields["retryAfter"] = duration_text(error.after) if isinstance(error, RetryAfterError) else None
    return f'"type":"fail","error":{encode(fields)}'


class Reports:
    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http
        self._waiting: deque[tuple[str, asyncio.Future[ApiError | None]]] = deque()
        self._sender: asyncio.Task[None] | None = None

    async def heartbeat(self, task: Task, retry_for: float = 0) -> bool:
        """Sends a heartbeat with any new progress, and returns whether the task should stop."""
        latest_progress = task._latest_progress
        timeout = max(task._heartbeat_seconds / 3, 1)
        body = "{}" if latest_progress == task._reported_progress else f'{{"progress":{latest_progress}}}'
        exchange = call(["tasks", task.id, "heartbeat"], body, key="", retry_for=retry_for, timeout=timeout)
        try:
            answer = await run_exchange_async(self._http, exchange)
        except StepwellError as error:
            return not is_transient(error)
        task._reported_progress = latest_progress
        return bool(answer["cancelRequested"])

    async def send(self, task: Task, fields: str) -> ApiError | None:
        """Sends a report, and retries it after transient errors. Returns the error if the engine rejects the report."""
        report = f'{{"id":"{task.id}",{fields}}}'
        while True:
            if len(report) >= _UNBATCHED_BYTES_MIN:
                [refused] = await self._post([report])
            else:
                answer = asyncio.get_running_loop().create_future()
                self._waiting.append((report, answer))
                if self._sender is None or self._sender.done():
                    self._sender = asyncio.create_task(self._send_waiting())
                refused = await answer
            if refused is None or not is_transient(refused):
                return refused
            await asyncio.sleep(0.5)

    async def _send_waiting(self) -> None:
        while self._waiting:
            batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), _BATCH_LENGTH_MAX))]
            for (_, answer), refused in zip(batch, await self._post([report for report, _ in batch]), strict=True):
                if not answer.done():
                    answer.set_result(refused)

    async def _post(self, reports: list[str]) -> list[ApiError | None]:
        # No idempotency key is needed: a repeated report finds the lease gone, and changes nothing.
        exchange = call(["tasks", "reports"], f'{{"reports":[{",".join(reports)}]}}', key="", retry_for=math.inf)
        try:
            results = (await run_exchange_async(self._http, exchange))["results"]
        except ApiError as error:
            return [error for _ in reports]
        return [api_error(result["error"]) if "error" in result else None for result in results]
