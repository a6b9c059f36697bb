"""An MCP client that stays open between requests. It can be imported without the `mcp` extra."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from contextvars import Context
from typing import Any

from fanflow.errors import AgentError

CLOSE_WAIT = 1.0  # Seconds for a server to confirm that a session has ended.

Connect = Callable[[], AbstractAsyncContextManager[Any]]


class Session:
    """Holds one client, which it opens on first use, and again after it has closed.

    A client must be opened and closed by the same asyncio task, so each has a task of its own.
    """

    def __init__(self) -> None:
        self._task: asyncio.Task[None] | None = None
        self._should_close = asyncio.Event()

    async def client(self, connect: Connect, context: Context | None = None) -> Any:
        """Return the open client, or else the one that `connect` opens in `context`."""
        if self._task is None or self._task.done():
            self._opened: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
            self._should_close = asyncio.Event()
            holding = _hold(connect, self._opened, self._should_close)
            self._task = asyncio.create_task(holding, context=context)
        if isinstance(client := await asyncio.shield(self._opened), Exception):
            raise client
        return client

    def drop(self, client: object) -> None:
        """Give up a client whose connection is lost, unless another has already replaced it."""
        if self._task and self._opened.done() and self._opened.result() is client:
            self._task.cancel()
            self._task = None

    async def close(self) -> None:
        """Close the client, so that its server can free what it kept for the session."""
        if not (task := self._task):
            return
        self._should_close.set()
        try:
            await asyncio.wait([task], timeout=CLOSE_WAIT if self._opened.done() else 0)
        finally:
            task.cancel()


async def _hold(connect: Connect, opened: asyncio.Future[Any], should_close: asyncio.Event) -> None:
    """Keep a client open. `opened` gets the client, or the exception that kept it from opening."""
    failure: Exception = AgentError("the MCP server was stopped")
    try:
        async with connect() as client:
            opened.set_result(client)
            await should_close.wait()
    except Exception as error:  # Once the client is open, its requests get their own errors.
        failure = error
    finally:
        if not opened.done():
            opened.set_result(failure)
