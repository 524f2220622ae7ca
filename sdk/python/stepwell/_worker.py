"""The worker, which polls a queue for tasks and runs their functions."""

import asyncio
import contextlib
import inspect
import logging
import math
import os
import signal
import socket
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeVar

import httpx

from ._client import connection
from ._errors import NonRetryableError, StepwellError, is_transient
from ._exchange import call, run_exchange_async
from ._records import encode
from ._reports import Reports, failure_fields
from ._task import Task

Function = TypeVar("Function", bound=Callable[[Task], Any])
log = logging.getLogger("stepwell")
_POLL_LENGTH_MAX = 1000


class Worker:
    """Polls a queue for tasks and runs their functions.

    Plain functions run in threads. Async functions run in the event loop and must not block it, because the loop also
    sends the heartbeats.

    With `environment="test"`, the worker receives only the tasks of test runs. By default it receives only the tasks of
    production runs.
    """

    def __init__(
        self,
        queue: str,
        *,
        concurrency: int = 16,
        name: str | None = None,
        environment: Literal["production", "test"] = "production",
        url: str | None = None,
        api_key: str | None = None,
    ) -> None:
        if concurrency < 1:
            raise ValueError("concurrency must be at least 1")
        self._queue = queue
        self._concurrency = concurrency
        self._name = name or f"{socket.gethostname()}:{os.getpid()}"
        self._environment = environment
        self._connection = connection(url, api_key)
        self._functions: dict[str, Callable[[Task], Any]] = {}

    def task(self, name: str) -> Callable[[Function], Function]:
        """Returns a decorator that registers the function for `step.task(name)`."""

        def register(function: Function) -> Function:
            self._functions[name] = function
            return function

        return register

    def run(self) -> None:
        """Runs tasks until SIGINT or SIGTERM, and then finishes the tasks in progress.

        A second signal ends the process at once.
        """

        async def serve_until_signal() -> None:
            stop = asyncio.Event()
            loop = asyncio.get_running_loop()
            signals = (signal.SIGINT, signal.SIGTERM)

            def on_signal(*_: object) -> None:
                loop.call_soon_threadsafe(stop.set)
                for number in signals:
                    signal.signal(number, signal.SIG_DFL)

            for number in signals:
                signal.signal(number, on_signal)
            await self.serve(stop)

        asyncio.run(serve_until_signal())

    async def serve(self, stop: asyncio.Event) -> None:
        """Runs tasks until `stop` is set, and then finishes the tasks in progress."""
        threads = ThreadPoolExecutor(self._concurrency)
        async with httpx.AsyncClient(**self._connection) as http:
            try:
                await _Session(self, http, threads).work(stop)
            finally:
                threads.shutdown(wait=False)


class _Session:
    """The state of one call of `Worker.serve`."""

    def __init__(self, worker: Worker, http: httpx.AsyncClient, threads: ThreadPoolExecutor) -> None:
        self.worker = worker
        self.http = http
        self.threads = threads
        self.reports = Reports(http)
        self.running: set[asyncio.Task[None]] = set()
        self.has_room = asyncio.Event()
        self.poll_key = str(uuid.uuid4())

    async def work(self, stop: asyncio.Event) -> None:
        waits = [asyncio.create_task(self.take_tasks()), asyncio.create_task(stop.wait())]
        try:
            for ended in (await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED))[0]:
                ended.result()
        finally:
            for wait in waits:
                wait.cancel()
            # The interrupted poll may have leased tasks. Repeating it with the same key returns them, so that they can
            # be released.
            with contextlib.suppress(StepwellError):
                for task in await self.poll(0, retry_for=0):
                    await self.reports.send(task, '"type":"release"')
            await asyncio.gather(*self.running)

    async def poll(self, count: int, retry_for: float) -> list[Task]:
        fields = {"queue": self.worker._queue, "worker": self.worker._name, "max": count}
        # An older engine rejects this field, so the default value is not sent.
        if self.worker._environment != "production":
            fields["environment"] = self.worker._environment
        body = encode(fields)
        exchange = call(["tasks", "poll"], body, query={"wait": "30s"}, key=self.poll_key, retry_for=retry_for)
        return [Task(task) for task in (await run_exchange_async(self.http, exchange))["tasks"]]

    async def take_tasks(self) -> None:
        while True:
            while len(self.running) >= self.worker._concurrency:
                self.has_room.clear()
                await self.has_room.wait()
            try:
                tasks = await self.poll(min(self.worker._concurrency - len(self.running), _POLL_LENGTH_MAX), 5)
            except StepwellError as error:
                if not is_transient(error):
                    raise
                log.warning("still trying to poll the queue %s: %s", self.worker._queue, error)
                continue
            self.poll_key = str(uuid.uuid4())
            for task in tasks:
                started = asyncio.create_task(self.run_task(task))
                self.running.add(started)
                started.add_done_callback(self.on_task_done)

    def on_task_done(self, ended: asyncio.Task[None]) -> None:
        self.running.discard(ended)
        self.has_room.set()

    async def run_task(self, task: Task) -> None:
        function = self.worker._functions.get(task.name, _missing)
        attempt = asyncio.create_task(self.attempt(task, function))
        heartbeats = asyncio.create_task(
            self.keep_alive(task, attempt if inspect.iscoroutinefunction(function) else None)
        )
        try:
            refused = await self.reports.send(task, await attempt)
            if refused is not None and refused.code != "LEASE_EXPIRED":
                refused = await self.reports.send(task, failure_fields(NonRetryableError(refused.message)))
            if refused is not None:
                log.warning("the report on the task %s of run %s was refused: %s", task.name, task.run_id, refused)
        finally:
            heartbeats.cancel()

    async def attempt(self, task: Task, function: Callable[[Task], Any]) -> str:
        """Runs the task's function, and returns the JSON fields of the report on its outcome."""
        try:
            if inspect.iscoroutinefunction(function):
                output = await function(task)
            else:
                output = await asyncio.get_running_loop().run_in_executor(self.threads, function, task)
            try:
                return f'"type":"complete","output":{encode(output)}'
            except (TypeError, ValueError, RecursionError) as error:
                raise NonRetryableError(f"the output of the task is not JSON: {error}") from None
        # A `sys.exit` in a task's library must not end the other tasks.
        except (Exception, asyncio.CancelledError, SystemExit) as error:  # noqa: BLE001
            task.cancelled.set()
            if task._latest_progress != task._reported_progress:
                await self.reports.heartbeat(task, math.inf)
            return failure_fields(error)

    async def keep_alive(self, task: Task, attempt: asyncio.Task[str] | None) -> None:
        while True:
            await asyncio.sleep(min(task._heartbeat_seconds / 3, 10))
            if await self.reports.heartbeat(task) and not task.cancelled.is_set():
                task.cancelled.set()
                if attempt is not None:
                    attempt.cancel("the task was cancelled")


def _missing(task: Task) -> None:
    raise LookupError(f"this worker has no function for the task {task.name!r}")
