"""Passing a request to the child that should take it, and its reply back as that comes."""

import asyncio
import re
from contextlib import aclosing, suppress

import httpx
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fanflow.dev.loading import LoadOutcome
from fanflow.dev.responses import error_reply
from fanflow.dev.supervisor import Supervisor

# The requests that only read or cancel stored runs, and so need none of the project's code.
RUN_PATHS = re.compile(r"/dev/runs(/.*)?|(/v1)?/tasks/[^/:]+(:cancel)?")
RUN_METHODS = re.compile(rb'"method"\s*:\s*"(GetTask|CancelTask|tasks/get|tasks/cancel)"')
LONGEST_RUN_REQUEST = 1000  # Bytes.
OF_ONE_HOP = {b"connection", b"date", b"expect", b"keep-alive", b"server", b"transfer-encoding"}


class Relay:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._transport = httpx.AsyncHTTPTransport(verify=False, limits=limits)  # It is plain HTTP.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A caller who hangs up is hung up for, which is how MCP cancels."""
        request = Request(scope, receive)
        with suppress(ClientDisconnect):
            body = await request.body()
            async with asyncio.TaskGroup() as tasks:
                answering = tasks.create_task(self._answer(request, body, send))
                await receive()  # Which comes once the reply is complete, too.
                answering.cancel()

    async def _answer(self, request: Request, body: bytes, send: Send) -> None:
        is_short = len(body) <= LONGEST_RUN_REQUEST
        if RUN_PATHS.fullmatch(request.url.path) or (is_short and RUN_METHODS.search(body)):
            child = await self._supervisor.child_for_runs()
        else:
            child = await self._supervisor.child_for_code()
        with child.in_use():
            reply = await self._reply(child.outcome or LoadOutcome(), request, body)
            if isinstance(reply, Response):
                await reply(request.scope, request.receive, send)
            else:
                await _pass_on(reply, send)

    async def _reply(
        self, outcome: LoadOutcome, request: Request, body: bytes
    ) -> httpx.Response | Response:
        if not outcome.port:
            return error_reply(503, "\n".join(map(str, outcome.problems)) or "flow dev is stopping")
        query = request.scope["query_string"]
        path = request.scope["raw_path"] + (b"?" + query if query else b"")
        address = httpx.URL(scheme="http", host="127.0.0.1", port=outcome.port, raw_path=path)
        headers = _end_to_end(request.headers.raw)
        try:
            return await self._transport.handle_async_request(
                httpx.Request(request.method, address, headers=headers, content=body)
            )
        except httpx.TransportError:
            return error_reply(503, "the flow's process has ended")


async def _pass_on(reply: httpx.Response, send: Send) -> None:
    headers = _end_to_end(reply.headers.raw)
    async with aclosing(reply):
        await send({"type": "http.response.start", "status": reply.status_code, "headers": headers})
        with suppress(httpx.TransportError):
            async for chunk in reply.aiter_raw():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body"})


def _end_to_end(headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value) for name, value in headers if name.lower() not in OF_ONE_HOP]
