"""Runs an app under uvicorn, in a process of its own.

This imports none of the runtime, as the proxy process of `flow dev` uses it too.
"""

import gc
import logging
import socket
import sys
from contextlib import suppress
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from fanflow.errors import FlowError
from fanflow.log import log, show_logs
from fanflow.runs.background import CANCEL_WAIT_SECONDS
from fanflow.server.guard import check_listen_address
from fanflow.settings import Settings, load_settings

OBJECTS_BETWEEN_COLLECTIONS = 50_000


def serve(app: ASGIApp) -> None:
    """Serve on FLOW_HOST and FLOW_PORT until stopped. If it cannot start, say why and exit."""
    try:
        listen(app, load_settings())
    except FlowError as error:
        sys.exit("\n".join(map(str, error.problems)))
    except KeyboardInterrupt:
        sys.exit(130)


def listen(app: ASGIApp, settings: Settings) -> None:
    """Serve on the address in `settings` until stopped. Raise if it cannot be listened on."""
    check_listen_address(settings)
    show_logs()
    # The port is bound first, so that a server that cannot listen recovers no runs.
    with bind_listener(settings.host, settings.port) as listener:
        config = uvicorn.Config(
            app,
            lifespan="on",
            ws="none",
            log_config=None,
            log_level=logging.WARNING,
            access_log=False,
            timeout_keep_alive=75,  # Longer than clients and proxies keep a connection for reuse.
            timeout_graceful_shutdown=round(settings.drain_seconds + CANCEL_WAIT_SECONDS + 1),
        )
        _Server(config).run([listener])


def bind_listener(host: str, port: int) -> socket.socket:
    """Return a listening socket, or raise an error that says why there can be none."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        raise FlowError(
            f"cannot listen on {host}, port {port}: {str(error).partition(' (while')[0]}",
            code="CANNOT_LISTEN",
            hint="choose another with --host and --port, or FLOW_HOST and FLOW_PORT",
        ) from None
    # With Nagle's algorithm on, each reply would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def tune_garbage_collector() -> None:
    """Exclude what is loaded by now from garbage collection, and collect less often.

    This affects the whole process, so only code that owns its process may call it.
    """
    gc.collect()
    gc.freeze()
    if 0 < gc.get_threshold()[0] < OBJECTS_BETWEEN_COLLECTIONS:
        # The older generations' thresholds are lowered to match, or old garbage would pile up.
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS, 1, 1)


class _Server(uvicorn.Server):
    async def startup(self, sockets: Any = None) -> None:
        with suppress(SystemExit):  # If the app cannot start, uvicorn exits with 3 instead of 1.
            await super().startup(sockets)
        if not self.started:
            sys.exit(1)
        tune_garbage_collector()
        host, port = sockets[0].getsockname()[:2]
        log.info("serving A2A at http://%s:%d", f"[{host}]" if ":" in host else host, port)
