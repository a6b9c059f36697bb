"""HTTP connections that are kept between calls, by event loop, as each works in only one.

On every request, httpx's own pool does work for each pair of its connections. At 64 concurrent
calls, that costs several times as much as the calls. So each call to an agent borrows a small
client instead, and each call to a model a transport.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import httpx
import httpx2

from fanflow.calls.proxy_and_tls import environment_error, ssl_context

MAX_IDLE_CLIENTS = 128
# Shorter than the 5 s after which common servers close an idle connection. A request that is sent
# on a closing connection may have been received, and so cannot be retried.
KEEP_ALIVE = 3.0
CONNECT_TIMEOUT = 5.0

_pools: dict[asyncio.AbstractEventLoop, "_ClientPool"] = {}


@asynccontextmanager
async def borrowed_client(origin: Hashable, name: str) -> AsyncIterator[httpx.AsyncClient]:
    """Yield an idle client for `origin`, or a new one. `name` is the callee, for error messages."""
    pool = await _pool_of_this_loop()
    client = pool.take(origin) or _new_client(name)
    try:
        yield client
    except BaseException:
        await client.aclose()  # Its connection may hold a half-read reply.
        raise
    await pool.put(origin, client)


class BorrowingTransport:
    """A transport of httpx or httpx2 that lends each request an idle transport, or a new one.

    It works in any event loop, as it must: each `invoke` of a graph starts another.
    """

    def __init__(self, new_transport: Callable[[], Any]) -> None:
        self._new_transport = new_transport

    async def handle_async_request(self, request: object) -> Any:
        pool = await _pool_of_this_loop()
        transport = pool.take(self) or self._new_transport()
        response = await transport.handle_async_request(request)  # A failure closes the connection.
        response.stream = _ReleasingStream(response.stream, partial(pool.put, self, transport))
        return response

    async def aclose(self) -> None:
        """Do nothing, as each loop closes its own."""


class _ReleasingStream(httpx.AsyncByteStream, httpx2.AsyncByteStream):
    """A response body that calls `release` once it is closed."""

    def __init__(self, body: httpx.AsyncByteStream, release: Callable[[], Awaitable[None]]) -> None:
        self._body, self._release = body, release

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._body)

    async def aclose(self) -> None:
        await self._body.aclose()
        await self._release()


class _ClientPool:
    """One event loop's idle clients and transports, each with the key that it is borrowed by."""

    def __init__(self) -> None:
        self.clients: list[tuple[Hashable, Any]] = []
        self.closer = self._close_with_loop()

    def take(self, key: Hashable) -> Any:
        for index in reversed(range(len(self.clients))):
            if self.clients[index][0] == key:
                return self.clients.pop(index)[1]
        return None

    async def put(self, key: Hashable, client: Any) -> None:
        self.clients.append((key, client))
        if len(self.clients) > MAX_IDLE_CLIENTS:
            await self.clients.pop(0)[1].aclose()

    async def _close_with_loop(self) -> AsyncGenerator[None]:
        # An event loop has no shutdown hook, but it does close its async generators as it ends.
        try:
            yield
        finally:
            while self.clients:
                await self.clients.pop()[1].aclose()


def _new_client(name: str) -> httpx.AsyncClient:
    try:
        return httpx.AsyncClient(
            verify=ssl_context(),
            timeout=httpx.Timeout(None, connect=CONNECT_TIMEOUT),  # Each call has its own deadline.
            limits=httpx.Limits(keepalive_expiry=KEEP_ALIVE),
            follow_redirects=True,
        )
    except Exception as error:
        raise environment_error(name, error) or error from None


async def _pool_of_this_loop() -> _ClientPool:
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        for ended in [each for each in list(_pools) if each.is_closed()]:
            _pools.pop(ended, None)
        _pools[loop] = _ClientPool()
        await anext(_pools[loop].closer)
    return _pools[loop]
