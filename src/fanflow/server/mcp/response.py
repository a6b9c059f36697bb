"""Answering one HTTP request to `/mcp`."""

from typing import Any

from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send


class McpResponse(Response):
    """It has no session, so that any replica can answer any request."""

    def __init__(self, server: Server[Any], body: bytes) -> None:
        self._manager = StreamableHTTPSessionManager(
            server, stateless=True, max_request_body_size=len(body) + 1
        )
        self._unread: list[Message] = [{"type": "http.request", "body": body}]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def body_and_then_the_rest() -> Message:
            return self._unread.pop() if self._unread else await receive()

        async with self._manager.run():
            await self._manager.handle_request(scope, body_and_then_the_rest, send)
