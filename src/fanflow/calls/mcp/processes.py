"""MCP servers that run as subprocesses. Each starts on first use, and ends with its event loop."""

import asyncio
import contextvars
import os
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from mcp import Client, StdioServerParameters, stdio_client
from mcp.client import NotificationFilter
from mcp.shared.exceptions import ConnectionClosedError

from fanflow.calls.mcp import watchdog
from fanflow.calls.mcp.listing import new_client
from fanflow.calls.mcp.server import Mcp
from fanflow.calls.mcp.session import Session
from fanflow.calls.size_limit import MAX_REPLY_BYTES, ReplyTooLarge
from fanflow.errors import AgentError
from fanflow.threads import in_thread

# The variables that `npx` and `uvx` need to download a server. The mcp package adds PATH, HOME and
# the like.
_INHERITED_ENV = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")

_processes: dict[tuple[asyncio.AbstractEventLoop, Mcp], "_Process"] = {}


@asynccontextmanager
async def client_of_process(server: Mcp) -> AsyncIterator[Client]:
    """Yield the client of a server's process, starting the process if it is not running."""
    key = (asyncio.get_running_loop(), server)
    if key not in _processes:
        for ended in [each for each in list(_processes) if each[0].is_closed()]:
            _processes.pop(ended, None)
        _processes[key] = _Process(server)
    process = _processes[key]
    # All runs share the process, so it must not inherit the context of the one that starts it.
    client = await process.session.client(process.start, contextvars.Context())
    try:
        yield client
    except ConnectionClosedError:
        process.session.drop(client)
        if process.has_sent_too_much:
            raise ReplyTooLarge(f"the MCP server {server}") from None
        raise


class _Process:
    """A server's process, and the session that holds its client."""

    def __init__(self, server: Mcp) -> None:
        self.session, self.has_sent_too_much = Session(), False
        self._server = server

    @asynccontextmanager
    async def start(self) -> AsyncIterator[Client]:
        parameters = await in_thread(_parameters, self._server)
        streams = stdio_client(parameters, sys.__stderr__ or sys.stderr)
        self.has_sent_too_much = False
        async with new_client(streams, NotificationFilter(self._hear_watchdog)) as client:
            yield client

    def _hear_watchdog(self, notification: Any) -> Any:
        self.has_sent_too_much |= notification.method == watchdog.TOO_LARGE
        return notification


def _parameters(server: Mcp) -> StdioServerParameters:
    command = list(server.server)
    if not shutil.which(command[0]):
        problem = f"the MCP server {server} cannot be started, as there is no such program"
        raise AgentError(problem, hint="install it, or give its path")
    # On Windows, the mcp package ties the server to this process with a job object.
    # It has no watchdog there, so nothing limits the size of its replies.
    if sys.platform != "win32":
        arguments = [watchdog.__file__, str(os.getpid()), str(MAX_REPLY_BYTES), *command]
        command = [sys.executable, "-I", "-S", *arguments]
    wanted = {*_INHERITED_ENV, *map(str.lower, _INHERITED_ENV), server.key_env}
    env = {name: value for name, value in os.environ.items() if name in wanted}
    return StdioServerParameters(command=command[0], args=command[1:], env=env)
