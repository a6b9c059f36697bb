"""HTTP clients that are kept between calls, so that their connections are reused.

An httpx pool does work for each pair of its connections on every request, which at 64 calls costs
several times the calls themselves. So each call borrows a small client of its own.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Hashable
from contextlib import asynccontextmanager

import httpx

from fanflow.calls.environment import environment_fault, ssl_context

MAX_IDLE = 128
# Under the 5 s of common servers: a send on a connection that is closing cannot be tried again.
KEEP_ALIVE = 3.0
CONNECT_TIMEOUT = 5.0


class _Idle:
    """One event loop's idle clients, each with the origin that it last spoke to."""

    def __init__(self) -> None:
        self.clients: list[tuple[Hashable, httpx.AsyncClient]] = []
        self.lifetime = self._lifetime()

    def take(self, origin: Hashable) -> httpx.AsyncClient | None:
        for index in reversed(range(len(self.clients))):
            if self.clients[index][0] == origin:
                return self.clients.pop(index)[1]
        return None

    async def keep(self, origin: Hashable, client: httpx.AsyncClient) -> None:
        self.clients.append((origin, client))
        if len(self.clients) > MAX_IDLE:
            await self.clients.pop(0)[1].aclose()

    async def _lifetime(self) -> AsyncGenerator[None]:
        # A loop closes its generators as it ends, which is the only notice that it gives.
        try:
            yield
        finally:
            while self.clients:
                await self.clients.pop()[1].aclose()


_idle: dict[asyncio.AbstractEventLoop, _Idle] = {}


@asynccontextmanager
async def borrowed_client(origin: Hashable, name: str) -> AsyncIterator[httpx.AsyncClient]:
    idle = await _idle_on_this_loop()
    client = idle.take(origin) or _new_client(name)
    try:
        yield client
    except BaseException:
        await client.aclose()  # It may hold a half-read reply.
        raise
    await idle.keep(origin, client)


def _new_client(name: str) -> httpx.AsyncClient:
    try:
        return httpx.AsyncClient(
            verify=ssl_context(),
            timeout=httpx.Timeout(None, connect=CONNECT_TIMEOUT),  # Each call has its own deadline.
            limits=httpx.Limits(keepalive_expiry=KEEP_ALIVE),
            follow_redirects=True,
        )
    except Exception as error:
        raise environment_fault(name, error) or error from None


async def _idle_on_this_loop() -> _Idle:
    loop = asyncio.get_running_loop()
    if loop not in _idle:
        for ended in [each for each in list(_idle) if each.is_closed()]:
            _idle.pop(ended, None)
        _idle[loop] = _Idle()
        await anext(_idle[loop].lifetime)
    return _idle[loop]
