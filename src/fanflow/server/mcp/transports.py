"""Serves the flow's MCP tool over HTTP, or over standard input and output."""

import os
import sys
from typing import Any, TextIO

import anyio
from mcp.os.win32.utilities import rebind_std_handle_to_fd
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from fanflow.runs.identity import identity_of
from fanflow.runs.invoke import BuildGraph
from fanflow.runs.run import LOCAL
from fanflow.runs.service import open_flow
from fanflow.server.a2a.agent_card import agent_card
from fanflow.server.card import Card
from fanflow.server.mcp.tool import mcp_server
from fanflow.settings import Settings


class McpResponse(Response):
    """Answers one HTTP request to `/mcp`. It keeps no session, so that any replica can answer."""

    def __init__(self, server: Server[Any], body: bytes) -> None:
        self._manager = StreamableHTTPSessionManager(
            server, stateless=True, max_request_body_size=len(body) + 1
        )
        self._unread: list[Message] = [{"type": "http.request", "body": body}]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_body_first() -> Message:
            return self._unread.pop() if self._unread else await receive()

        async with self._manager.run():
            await self._manager.handle_request(scope, receive_body_first, send)


def reserve_stdout() -> TextIO:
    """Return standard output for the protocol alone, and send later prints to standard error."""
    stdout = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
    os.dup2(2, 1)
    rebind_std_handle_to_fd(1)  # On Windows, a subprocess inherits the handle, which dup2 leaves.
    sys.stdout = sys.stderr
    return stdout


async def serve_stdio(
    build_graph: BuildGraph, card: Card, settings: Settings, stdout: TextIO
) -> None:
    """Serve the local caller until standard input ends. Runs stay in this process."""
    described = agent_card(card, settings)
    identity = identity_of(described.name, card.id, settings)
    async with (
        open_flow(build_graph, settings, identity, served=True, use_temporal=False) as service,
        service.serving(),
        stdio_server(stdout=anyio.wrap_file(stdout)) as (incoming, outgoing),
    ):
        server = mcp_server(service, described, LOCAL)
        await server.run(incoming, outgoing, server.create_initialization_options())
