"""The client's operations, which the blocking and the async client share."""

import math
import time
import uuid
from typing import Any, Unpack

from ._errors import RunFailed
from ._exchange import Exchange, call
from ._records import Approval, Filter, Run, StartOptions, Target, WorkflowId, api_fields, encode

_WAIT_SECONDS_MAX = 30
_PAGE_LENGTH_MAX = 1000


def _path(run: Target, *rest: str) -> list[str]:
    if isinstance(run, WorkflowId):
        return ["workflow-ids", run.value, *rest]
    return ["runs", run.id if isinstance(run, Run) else run, *rest]


def _start(workflow: str, input: Any, options: StartOptions, query: dict[str, str]) -> Exchange[Run]:
    body = {"input": input, **api_fields(options)}
    body["idempotencyKey"] = body.get("idempotencyKey") or str(uuid.uuid4())
    return Run.parse((yield from call(["workflows", workflow, "runs"], encode(body), query=query, key="")))


def _pages(name: str, query: dict[str, Any], limit: float) -> Exchange[list[Any]]:
    items: list[Any] = []
    while len(items) < limit:
        page = yield from call([name], query={**query, "limit": min(limit - len(items), _PAGE_LENGTH_MAX)})
        items += page[name]
        query = {**query, "cursor": page["nextCursor"]}
        if page["nextCursor"] is None:
            break
    return items


def start(workflow: str, input: Any = None, **options: Unpack[StartOptions]) -> Exchange[Run]:
    """Starts a run and returns it once the engine has accepted it, or raises `AlreadyStarted`."""
    return _start(workflow, input, options, {})


def run(workflow: str, input: Any = None, **options: Unpack[StartOptions]) -> Exchange[Any]:
    """Starts a run, waits for it and returns its output. Raises `RunFailed` if the run does not complete."""
    started = yield from _start(workflow, input, options, {"wait": f"{_WAIT_SECONDS_MAX}s"})
    if started.status == "completed":
        return started.output
    return (yield from result(started))


def get(run: Target) -> Exchange[Run]:
    """Returns the run's current state."""
    return Run.parse((yield from call(_path(run))))


def wait(run: Target, timeout: float = math.inf) -> Exchange[Run]:
    """Waits for the run to end, and returns it.

    The wait follows retries and continuations to the last run. Raises `TimeoutError` after `timeout` seconds.
    """
    until = time.monotonic() + timeout
    while True:
        seconds = max(0, min(until - time.monotonic(), _WAIT_SECONDS_MAX))
        seen = Run.parse((yield from call(_path(run), query={"wait": f"{math.ceil(seconds * 1000)}ms"})))
        if seen.status == "completed" or (seen.has_ended and seen.next_run_id is None):
            return seen
        run = seen.next_run_id or seen
        if not seen.has_ended:
            if time.monotonic() >= until:
                raise TimeoutError(f"run {seen.id} is still {seen.status}")
            # A busy engine responds without waiting, so the client pauses before it asks again.
            yield 0.1


def result(run: Target, timeout: float = math.inf) -> Exchange[Any]:
    """Waits like `wait`, and returns the run's output. Raises `RunFailed` if the run does not complete."""
    ended = yield from wait(run, timeout)
    if ended.status != "completed":
        raise RunFailed(ended)
    return ended.output


def signal(run: Target, name: str, body: Any = None) -> Exchange[None]:
    """Sends a signal to the run, and returns once the signal is in the run's inbox."""
    yield from call(_path(run, "signals", name), encode(body))


def cancel(run: Target, reason: str | None = None) -> Exchange[Run]:
    """Requests cancellation of the run. The run's code can catch the cancellation and clean up."""
    return Run.parse((yield from call(_path(run, "cancel"), encode({"reason": reason}))))


def list_runs(limit: int = 100, **filter: Unpack[Filter]) -> Exchange[list[Run]]:
    """Returns up to `limit` runs that match the filter, newest first and without their outputs."""
    return [Run.parse(item) for item in (yield from _pages("runs", api_fields(filter), limit))]


def approvals(run_id: str | None = None) -> Exchange[list[Approval]]:
    """Returns the open approvals of one run, or of all runs if `run_id` is None."""
    return [Approval.parse(item) for item in (yield from _pages("approvals", {"runId": run_id}, math.inf))]


def _decide(approval: Approval | str, decision: str, comment: str | None) -> Exchange[Approval]:
    path = ["approvals", approval.id if isinstance(approval, Approval) else approval]
    return Approval.parse((yield from call(path, encode({"decision": decision, "comment": comment}))))


def approve(approval: Approval | str, comment: str | None = None) -> Exchange[Approval]:
    """Approves an open approval, and returns it."""
    return _decide(approval, "approved", comment)


def reject(approval: Approval | str, comment: str | None = None) -> Exchange[Approval]:
    """Rejects an open approval, and returns it."""
    return _decide(approval, "rejected", comment)
