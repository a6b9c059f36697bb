"""MCP servers that run as subprocesses. Each starts on first use, and ends with its event loop."""

import asyncio
import contextvars
import os
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mcp import Client, StdioServerParameters, stdio_client
from mcp.shared.exceptions import ConnectionClosedError

from fanflow.calls.mcp import watchdog
from fanflow.calls.mcp.server import Mcp
from fanflow.errors import AgentError
from fanflow.threads import in_thread

# The variables that `npx` and `uvx` need to download a server. The mcp package adds PATH, HOME and
# the like.
_INHERITED_ENV = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")

_Key = tuple[asyncio.AbstractEventLoop, Mcp]

_running: dict[_Key, "_Process"] = {}


@asynccontextmanager
async def client_of_process(server: Mcp) -> AsyncIterator[Client]:
    """Yield the client of a server's process, starting the process if it is not running."""
    key = (asyncio.get_running_loop(), server)
    if key not in _running:
        _running[key] = _Process(key)
    process = _running[key]
    client = await process.client()
    try:
        yield client
    except ConnectionClosedError:
        process.stop()
        raise


class _Process:
    """A running server process and its client.

    A client must be opened and closed by the same asyncio task, so each has a task of its own.
    """

    def __init__(self, key: _Key) -> None:
        self._key, server = key, key[1]
        self._client: Client | None = None
        self._failure: Exception = AgentError(f"the MCP server {server} was stopped")
        self._started_or_failed = asyncio.Event()
        self._task = asyncio.create_task(self._run(server), context=contextvars.Context())

    async def client(self) -> Client:
        await self._started_or_failed.wait()
        if self._client is None:
            raise self._failure
        return self._client

    def stop(self) -> None:
        if _running.get(self._key) is self:
            del _running[self._key]
            self._task.cancel()

    async def _run(self, server: Mcp) -> None:
        try:
            parameters = await in_thread(_parameters, server)
            errors = sys.__stderr__ or sys.stderr
            async with Client(stdio_client(parameters, errors), cache=None) as client:
                self._client = client
                self._started_or_failed.set()
                await asyncio.Future()
        except Exception as error:
            self._failure = error
        finally:
            self._started_or_failed.set()
            if _running.get(self._key) is self:
                del _running[self._key]


def _parameters(server: Mcp) -> StdioServerParameters:
    command = list(server.server)
    if not shutil.which(command[0]):
        problem = f"the MCP server {server} cannot be started, as there is no such program"
        raise AgentError(problem, hint="install it, or give its path")
    # Windows needs no watchdog: the mcp package ties the server to this process with a job object.
    if sys.platform != "win32":
        command = [sys.executable, "-I", "-S", watchdog.__file__, str(os.getpid()), *command]
    wanted = {*_INHERITED_ENV, *map(str.lower, _INHERITED_ENV), server.key_env}
    env = {name: value for name, value in os.environ.items() if name in wanted}
    return StdioServerParameters(command=command[0], args=command[1:], env=env)
