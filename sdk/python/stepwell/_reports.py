"""Telling the engine about tasks. Reports that come while others are under way go together."""

import asyncio
import math
import traceback
from collections import deque

import httpx

from ._errors import ApiError, NonRetryableError, RetryAfterError, StepwellError, may_pass, refusal
from ._exchange import call, carry_out_async
from ._records import duration_text, encode
from ._task import Task

_BATCH_LENGTH_MAX = 250
_ALONE_FROM_BYTES = 16 * 1024


def failure(error: BaseException) -> str:
    texts = {"name": type(error).__name__, "message": str(error), "stack": "".join(traceback.format_exception(error))}
    # The engine keeps no more than this, and takes only valid Unicode.
    fields: dict[str, object] = {name: text[:8192].encode(errors="replace").decode() for name, text in texts.items()}
    fields["retry"] = not isinstance(error, NonRetryableError)
    fields["retryAfter"] = duration_text(error.after) if isinstance(error, RetryAfterError) else None
    return f'"type":"fail","error":{encode(fields)}'


class Reports:
    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http
        self._waiting: deque[tuple[str, asyncio.Future[ApiError | None]]] = deque()
        self._sender: asyncio.Task[None] | None = None

    async def heartbeat(self, task: Task, patience: float = 0) -> bool:
        """Gives whether the task should stop."""
        noted, timeout = task._noted, max(task._heartbeat_seconds / 3, 1)
        body = "{}" if noted == task._reported else f'{{"progress":{noted}}}'
        exchange = call(["tasks", task.id, "heartbeat"], body, key="", patience=patience, timeout=timeout)
        try:
            answer = await carry_out_async(self._http, exchange)
        except StepwellError as error:
            return not may_pass(error)
        task._reported = noted
        return bool(answer["cancelRequested"])

    async def send(self, task: Task, fields: str) -> ApiError | None:
        """Gives the refusal, if it is refused for good."""
        report = f'{{"id":"{task.id}",{fields}}}'
        while True:
            if len(report) >= _ALONE_FROM_BYTES:
                [refused] = await self._post([report])
            else:
                answer = asyncio.get_running_loop().create_future()
                self._waiting.append((report, answer))
                if self._sender is None or self._sender.done():
                    self._sender = asyncio.create_task(self._send_waiting())
                refused = await answer
            if refused is None or not may_pass(refused):
                return refused
            await asyncio.sleep(0.5)

    async def _send_waiting(self) -> None:
        while self._waiting:
            batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), _BATCH_LENGTH_MAX))]
            for (_, answer), refused in zip(batch, await self._post([report for report, _ in batch]), strict=True):
                if not answer.done():
                    answer.set_result(refused)

    async def _post(self, reports: list[str]) -> list[ApiError | None]:
        # A repeat needs no key: it finds the lease gone, and changes nothing.
        exchange = call(["tasks", "reports"], f'{{"reports":[{",".join(reports)}]}}', key="", patience=math.inf)
        try:
            results = (await carry_out_async(self._http, exchange))["results"]
        except ApiError as error:
            return [error for _ in reports]
        return [refusal(result["error"]) if "error" in result else None for result in results]
