"""What answers on the port of `flow dev`: the page, and a relay to the flow for all else.

The port is never shared with a child, as Windows ties a socket to the first loop that uses it.
"""

import asyncio
import logging
import signal
import socket
import sys
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from fanflow.dev.guard import LocalOnly
from fanflow.dev.markdown import views_of
from fanflow.dev.processes import start_fork_server, stop_children
from fanflow.dev.relay import Relay
from fanflow.dev.responses import Json
from fanflow.dev.supervisor import Report, Supervisor
from fanflow.log import log, show_logs
from fanflow.server.sockets import bound

FILES = {file.name: file for file in Path(__file__).with_name("page").iterdir()}
# Not guessed: some Windows machines call a script text/plain, and the browser then refuses it.
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def serve_front(host: str, port: int, report: Report) -> None:
    """Until stopped."""
    show_logs()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with bound(host, port) as listener:
        start_fork_server()
        host, port = listener.getsockname()[:2]
        log.info("open http://%s:%d/dev", f"[{host}]" if ":" in host else host, port)
        try:
            _FrontServer(Supervisor(Path.cwd(), report)).run([listener])
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C would leave them behind.
            stop_children()


def front_of(supervisor: Supervisor) -> ASGIApp:
    async def flow(request: Request) -> Response:
        return Json(supervisor.describe())

    routes = [
        Route("/", RedirectResponse("/dev"), methods=["GET"]),
        Route("/dev", _file),
        Route("/dev/page/{name}", _file),
        Route("/dev/flow", flow),
        Route("/dev/markdown", _markdown, methods=["POST"]),
        Route("/{path:path}", Relay(supervisor)),
    ]
    return LocalOnly(Starlette(routes=routes))


async def _file(request: Request) -> Response:
    if file := FILES.get(request.path_params.get("name", "index.html")):
        return FileResponse(file, media_type=MEDIA_TYPES.get(file.suffix))
    raise HTTPException(404)


async def _markdown(request: Request) -> Response:
    texts = await request.json()
    return Json(await asyncio.to_thread(lambda: [views_of(text) for text in texts]))


class _FrontServer(uvicorn.Server):
    def __init__(self, supervisor: Supervisor) -> None:
        app, level = front_of(supervisor), logging.WARNING
        super().__init__(
            uvicorn.Config(app, lifespan="off", ws="none", log_config=None, log_level=level)
        )
        self._supervisor = supervisor

    async def main_loop(self) -> None:
        await asyncio.gather(
            super().main_loop(), self._supervisor.keep_up(lambda: self.should_exit)
        )

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """The children go first, which ends the streams that are open."""
        await asyncio.to_thread(stop_children)
        await super().shutdown(sockets)
