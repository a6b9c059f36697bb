"""Listening on a port."""

import logging
import socket
import sys
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from fanflow.errors import FlowError
from fanflow.server.access import warn_if_open
from fanflow.server.logs import log, show_logs
from fanflow.server.service import STOP_WAIT
from fanflow.settings import Settings, load_settings


def serve(app: ASGIApp) -> None:
    """Serve on FLOW_HOST and FLOW_PORT until stopped. If it cannot start, say why and exit."""
    try:
        listen(app, load_settings())
    except FlowError as error:
        sys.exit("\n".join(map(str, error.problems)))
    except KeyboardInterrupt:
        sys.exit(130)


def listen(app: ASGIApp, settings: Settings) -> None:
    show_logs()
    # Bound first, so that a server that cannot listen takes up no runs.
    with _bound(settings.host, settings.port) as listener:
        warn_if_open(listener.getsockname()[0], settings)
        config = uvicorn.Config(
            app,
            lifespan="on",
            ws="none",
            log_config=None,
            log_level=logging.WARNING,
            access_log=False,
            timeout_keep_alive=75,  # Longer than clients and proxies keep a connection for reuse.
            timeout_graceful_shutdown=round(settings.drain_seconds + STOP_WAIT + 1),
        )
        server = _Server(config)
        try:
            server.run([listener])
        finally:
            if server.lifespan.should_exit and not server.started:
                sys.exit(1)  # The app has said why. Uvicorn's own status would be 3.


class _Server(uvicorn.Server):
    async def startup(self, sockets: Any = None) -> None:
        await super().startup(sockets)
        if self.started:
            host, port = sockets[0].getsockname()[:2]
            log.info("serving A2A at http://%s:%d", f"[{host}]" if ":" in host else host, port)


def _bound(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        raise FlowError(
            f"cannot listen on {host}, port {port}: {str(error).partition(' (while')[0]}",
            code="CANNOT_LISTEN",
            hint="choose another with --host and --port, or FLOW_HOST and FLOW_PORT",
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each reply waits 40 ms.
    return listener
