"""The server on the port of `flow dev`. It serves the page, and relays all else to a child.

The port is never shared with a child, as Windows ties a socket to the first loop that uses it.
"""

import asyncio
import logging
import re
import signal
import socket
import sys
from contextlib import aclosing, suppress
from pathlib import Path

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from fanflow.dev.guard import LocalOnly
from fanflow.dev.heartbeat import BEAT_SECONDS
from fanflow.dev.markdown import views_of
from fanflow.dev.responses import Json, LoadOutcome, error_reply
from fanflow.dev.supervisor import Report, Supervisor, start_fork_server, stop_children
from fanflow.log import log, show_logs
from fanflow.server.listen import bind_listener

# The requests that only read or cancel stored runs, and so need none of the project's code.
RUN_PATHS = re.compile(r"/dev/runs(/.*)?|(/v1)?/tasks/[^/:]+(:cancel)?")
RUN_METHODS = re.compile(rb'"method"\s*:\s*"(GetTask|CancelTask|tasks/get|tasks/cancel)"')
MAX_RUN_REQUEST_BYTES = 1000
HOP_BY_HOP_HEADERS = {
    b"connection",
    b"date",
    b"expect",
    b"keep-alive",
    b"server",
    b"transfer-encoding",
}
PAGE_FILES = {file.name: file for file in Path(__file__).with_name("page").iterdir()}
# On some Windows machines `mimetypes` calls a script text/plain, which the browser refuses.
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def serve_proxy(host: str, port: int, report: Report) -> None:
    """Serve `flow dev` until stopped. `report` gets each problem with loading the flow."""
    show_logs()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with bind_listener(host, port) as listener:
        start_fork_server()
        host, port = listener.getsockname()[:2]
        log.info("open http://%s:%d/dev", f"[{host}]" if ":" in host else host, port)
        try:
            _ProxyServer(Supervisor(Path.cwd(), report)).run([listener])
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C would orphan children.
            stop_children()


def proxy_app(supervisor: Supervisor) -> ASGIApp:
    """Return the app that serves the page, and relays other requests to the children."""

    async def flow(request: Request) -> Response:
        return Json(supervisor.describe())

    async def stop_blocked(request: Request) -> Response:
        for child in supervisor.blocked:
            supervisor.kill(child)
        return Json(None)

    routes = [
        Route("/", RedirectResponse("/dev"), methods=["GET"]),
        Route("/dev", _file),
        Route("/dev/page/{name}", _file),
        Route("/dev/flow", flow),
        Route("/dev/stop-blocked", stop_blocked, methods=["POST"]),
        Route("/dev/markdown", _markdown, methods=["POST"]),
        Route("/{path:path}", _Relay(supervisor)),
    ]
    return LocalOnly(Starlette(routes=routes))


class _Relay:
    """Passes a request to the right child, and streams its response back."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        # The children do not use TLS, so there are no certificates to verify.
        self._transport = httpx.AsyncHTTPTransport(verify=False, limits=limits)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Relay one request. If the client disconnects, close the upstream request."""
        request = Request(scope, receive)
        with suppress(ClientDisconnect):
            body = await request.body()
            async with asyncio.TaskGroup() as tasks:
                answering = tasks.create_task(self._answer(request, body, send))
                await receive()  # This returns at a disconnect, or once the response is complete.
                answering.cancel()  # An MCP client cancels its call by disconnecting.

    async def _answer(self, request: Request, body: bytes, send: Send) -> None:
        is_short = len(body) <= MAX_RUN_REQUEST_BYTES
        if RUN_PATHS.fullmatch(request.url.path) or (is_short and RUN_METHODS.search(body)):
            await self._answer_about_runs(request, body, send)
        else:
            child = await self._supervisor.child_for_code()
            with child.in_use():
                reply = await self._reply(child.outcome or LoadOutcome(), request, body)
                await _send_reply(reply, request, send)

    async def _answer_about_runs(self, request: Request, body: bytes, send: Send) -> None:
        """Relay a request that is safe to repeat, and try another child if this one blocks."""
        while True:
            child = await self._supervisor.child_for_runs()
            with child.in_use():
                outcome = child.outcome or LoadOutcome()
                replying = asyncio.create_task(self._reply(outcome, request, body))
                try:
                    await asyncio.wait([replying], timeout=BEAT_SECONDS)
                    while not (replying.done() or child.is_blocked):
                        await asyncio.wait([replying], timeout=BEAT_SECONDS)
                    if replying.done():
                        return await _send_reply(replying.result(), request, send)
                finally:
                    replying.cancel()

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


async def _send_reply(reply: httpx.Response | Response, request: Request, send: Send) -> None:
    if isinstance(reply, Response):
        await reply(request.scope, request.receive, send)
        return
    headers = _end_to_end(reply.headers.raw)
    async with aclosing(reply):
        await send({"type": "http.response.start", "status": reply.status_code, "headers": headers})
        with suppress(httpx.TransportError):
            async for chunk in reply.aiter_raw():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body"})


def _end_to_end(headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [
        (name.lower(), value) for name, value in headers if name.lower() not in HOP_BY_HOP_HEADERS
    ]


async def _file(request: Request) -> Response:
    if file := PAGE_FILES.get(request.path_params.get("name", "index.html")):
        return FileResponse(file, media_type=MEDIA_TYPES.get(file.suffix))
    raise HTTPException(404)


async def _markdown(request: Request) -> Response:
    texts = await request.json()
    return Json(await asyncio.to_thread(lambda: [views_of(text) for text in texts]))


class _ProxyServer(uvicorn.Server):
    def __init__(self, supervisor: Supervisor) -> None:
        app, level = proxy_app(supervisor), logging.WARNING
        super().__init__(
            uvicorn.Config(app, lifespan="off", ws="none", log_config=None, log_level=level)
        )
        self._supervisor = supervisor

    async def main_loop(self) -> None:
        await asyncio.gather(super().main_loop(), self._supervisor.run(lambda: self.should_exit))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Stop the children first, which ends the open streams."""
        for child in self._supervisor.blocked:
            child.kill()
        await asyncio.to_thread(stop_children)
        await super().shutdown(sockets)
