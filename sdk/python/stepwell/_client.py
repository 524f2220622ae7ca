"""The blocking and the async client."""

import os
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx

from . import _operations
from ._exchange import Exchange, run_exchange, run_exchange_async

P = ParamSpec("P")
T = TypeVar("T")


def connection(url: str | None, api_key: str | None) -> dict[str, Any]:
    """Returns the arguments for an httpx client."""
    url = url or os.environ.get("STEPWELL_URL") or "http://127.0.0.1:7400"
    if not url.startswith(("http://", "https://")):
        raise ValueError(f"the URL must be like http://127.0.0.1:7400, not {url}")
    api_key = (api_key or os.environ.get("STEPWELL_API_KEY", "")).strip()
    if not api_key:
        raise ValueError("give an api_key, or set STEPWELL_API_KEY, as `eval $(stepwell env)` does")
    headers = {"Authorization": f"Bearer {api_key}", "Content-Type": "application/json"}
    # Long polls must not keep heartbeats waiting for a connection.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
    return {"base_url": url, "headers": headers, "limits": limits}


def _blocking(operation: Callable[P, Exchange[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_exchange(self._http, operation(*args, **kwargs))

    method.__doc__ = operation.__doc__
    return method


def _awaited(operation: Callable[P, Exchange[T]]) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await run_exchange_async(self._http, operation(*args, **kwargs))

    method.__doc__ = operation.__doc__
    return method


class Client:
    """A blocking client. `url` defaults to STEPWELL_URL, and `api_key` defaults to STEPWELL_API_KEY."""

    def __init__(self, url: str | None = None, api_key: str | None = None) -> None:
        self._http = httpx.Client(**connection(url, api_key))

    start = _blocking(_operations.start)
    run = _blocking(_operations.run)
    get = _blocking(_operations.get)
    wait = _blocking(_operations.wait)
    result = _blocking(_operations.result)
    signal = _blocking(_operations.signal)
    cancel = _blocking(_operations.cancel)
    list_runs = _blocking(_operations.list_runs)
    approvals = _blocking(_operations.approvals)
    approve = _blocking(_operations.approve)
    reject = _blocking(_operations.reject)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient:
    """An asyncio client, with the same arguments and methods as `Client`."""

    def __init__(self, url: str | None = None, api_key: str | None = None) -> None:
        self._http = httpx.AsyncClient(**connection(url, api_key))

    start = _awaited(_operations.start)
    run = _awaited(_operations.run)
    get = _awaited(_operations.get)
    wait = _awaited(_operations.wait)
    result = _awaited(_operations.result)
    signal = _awaited(_operations.signal)
    cancel = _awaited(_operations.cancel)
    list_runs = _awaited(_operations.list_runs)
    approvals = _awaited(_operations.approvals)
    approve = _awaited(_operations.approve)
    reject = _awaited(_operations.reject)

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
