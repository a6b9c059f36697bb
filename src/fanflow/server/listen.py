"""Listening on a port."""

import logging
import sys
from contextlib import suppress
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from fanflow.errors import FlowError
from fanflow.log import log, show_logs
from fanflow.runs.runner import STOP_WAIT
from fanflow.server.guard import check_listen_address
from fanflow.server.sockets import bind_listener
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
    check_listen_address(settings)
    show_logs()
    # Bound first, so that a server that cannot listen takes up no runs.
    with bind_listener(settings.host, settings.port) as listener:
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
        _Server(config).run([listener])


class _Server(uvicorn.Server):
    async def startup(self, sockets: Any = None) -> None:
        with suppress(SystemExit):  # With status 3, once the app has said why it cannot start.
            await super().startup(sockets)
        if not self.started:
            sys.exit(1)
        host, port = sockets[0].getsockname()[:2]
        log.info("serving A2A at http://%s:%d", f"[{host}]" if ":" in host else host, port)
