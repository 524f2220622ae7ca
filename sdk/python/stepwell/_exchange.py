"""Requests and their retries, free of I/O, so that the blocking and the async client share them."""

import asyncio
import random
import time
import uuid
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from ._errors import ApiError, Unreachable, may_pass, refusal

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
"""It yields a request to send, or seconds to pause."""


def call(
    path: list[str],
    body: str | None = None,
    *,
    query: dict[str, Any] | None = None,
    key: str | None = None,
    patience: float = 60,
    timeout: float = 60,
) -> Exchange[Any]:
    """With a body it is a POST, which acts once however often it is sent. An empty `key` sends none."""
    # URLs resolve dots, even escaped ones, so these would lead to another route.
    if any(part in ("", ".", "..") for part in path):
        raise ValueError('a name or an id cannot be empty, "." or ".."')
    url = "v1/" + "/".join(quote(part, safe="") for part in path)
    headers = {} if body is None or key == "" else {"Idempotency-Key": key or str(uuid.uuid4())}
    request = Request("GET" if body is None else "POST", url, query, headers, body, timeout)
    pause, give_up_at = 0.05, None
    while True:
        try:
            return _read((yield request))
        except (ApiError, Unreachable) as error:
            give_up_at = give_up_at or time.monotonic() + patience
            if not may_pass(error) or time.monotonic() >= give_up_at:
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
        raise refusal(answer["error"])
    except (ValueError, KeyError, TypeError):
        status = outcome.status_code
        code = "UNAVAILABLE" if status in (429, 502, 503, 504) else f"HTTP_{status}"
        raise ApiError(code, f"the answer, with the status {status}, is not Stepwell's: {outcome.text:.200}") from None


def carry_out(http: httpx.Client, exchange: Exchange[T]) -> T:
    outcome: Outcome = None
    while True:
        try:
            wanted = exchange.send(outcome)
        except StopIteration as end:
            result: T = end.value
            return result
        if not isinstance(wanted, Request):
            time.sleep(wanted)
            continue
        try:
            outcome = http.request(**vars(wanted))
        except httpx.RequestError as error:
            outcome = error


async def carry_out_async(http: httpx.AsyncClient, exchange: Exchange[T]) -> T:
    outcome: Outcome = None
    while True:
        try:
            wanted = exchange.send(outcome)
        except StopIteration as end:
            result: T = end.value
            return result
        if not isinstance(wanted, Request):
            await asyncio.sleep(wanted)
            continue
        try:
            outcome = await http.request(**vars(wanted))
        except httpx.RequestError as error:
            outcome = error
