"""Requests and their retries. The logic does no I/O itself, so that the blocking and the async client can share it."""

import asyncio
import random
import time
import uuid
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from ._errors import ApiError, Unreachable, api_error, is_transient

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    method: str
    url: str
    params: dict[str, Any] | None
    headers: dict[str, str]
    content: str | None
    timeout: float


Outcome = httpx.Response | httpx.RequestError | None
Exchange = Generator[Request | float, Outcome, T]
"""A generator that yields either a request to send or a number of seconds to sleep."""


def call(
    path: list[str],
    body: str | None = None,
    *,
    query: dict[str, Any] | None = None,
    key: str | None = None,
    retry_for: float = 60,
    timeout: float = 60,
) -> Exchange[Any]:
    """Sends a request, and retries it after transient errors for `retry_for` seconds.

    A request with a body is a POST, whose idempotency key makes it take effect only once. The key is random by default.
    If `key` is empty, no key is sent.
    """
    # URL parsers resolve dot segments, even escaped ones, so these parts would lead to another route.
    if any(part in ("", ".", "..") for part in path):
        raise ValueError('a name or an id cannot be empty, "." or ".."')
    url = "v1/" + "/".join(quote(part, safe="") for part in path)
    headers = {} if body is None or key == "" else {"Idempotency-Key": key or str(uuid.uuid4())}
    request = Request("GET" if body is None else "POST", url, query, headers, body, timeout)
    pause = 0.05
    give_up_at = None
    while True:
        try:
            return _read((yield request))
        except (ApiError, Unreachable) as error:
            give_up_at = give_up_at or time.monotonic() + retry_for
            if not is_transient(error) or time.monotonic() >= give_up_at:
                raise
        yield pause * random.uniform(0.5, 1)
        pause = min(2 * pause, 2)


def _read(outcome: Outcome) -> Any:
    if not isinstance(outcome, httpx.Response):
        raise Unreachable(f"the engine did not answer: {outcome!r}") from outcome
    try:
        answer = outcome.json()
        if outcome.is_success:
            return answer
        raise api_error(answer["error"])
    except (ValueError, KeyError, TypeError):
        status = outcome.status_code
        code = "UNAVAILABLE" if status in (429, 502, 503, 504) else f"HTTP_{status}"
        raise ApiError(code, f"the answer, with the status {status}, is not Stepwell's: {outcome.text:.200}") from None


def run_exchange(http: httpx.Client, exchange: Exchange[T]) -> T:
    """Performs the requests and sleeps that an exchange yields, and returns its result."""
    outcome: Outcome = None
    while True:
        try:
            action = exchange.send(outcome)
        except StopIteration as end:
            result: T = end.value
            return result
        if not isinstance(action, Request):
            time.sleep(action)
            continue
        try:
            outcome = http.request(**vars(action))
        except httpx.RequestError as error:
            outcome = error


async def run_exchange_async(http: httpx.AsyncClient, exchange: Exchange[T]) -> T:
    outcome: Outcome = None
    while True:
        try:
            action = exchange.send(outcome)
        except StopIteration as end:
            result: T = end.value
            return result
        if not isinstance(action, Request):
            await asyncio.sleep(action)
            continue
        try:
            outcome = await http.request(**vars(action))
        except httpx.RequestError as error:
            outcome = error
