"""The process that serves one version of the project."""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait

import uvicorn

from fanflow.dev.app import DevApp
from fanflow.dev.guard import LocalOnly
from fanflow.errors import FlowError, Problem
from fanflow.log import show_logs
from fanflow.project import enter_project, project_value

# Both in seconds.
LAST_CALL = 0.2
ORPHAN_WAIT = 5.0

Report = Callable[[Problem], None]


def serve_project(
    listener: socket.socket, tenure: Connection, report: Report, problem: Problem | None
) -> None:
    """Take requests until `tenure` is closed at its other end."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback.
    app = DevApp(report)
    server = _RetiringServer(app)
    threading.Thread(target=server.retire_after, args=(tenure,), daemon=True).start()
    if problem:
        app.break_with([problem])
    else:
        _load(app)
    show_logs()
    server.run([listener])


def _load(app: DevApp) -> None:
    try:
        settings = enter_project()
        build_graph = project_value("graph", "build_graph")
        app.load(build_graph, project_value("agent_card", "CARD"), settings)
    except FlowError as error:
        app.break_with(error.problems)


class _RetiringServer(uvicorn.Server):
    def __init__(self, app: DevApp) -> None:
        super().__init__(
            uvicorn.Config(
                LocalOnly(app), lifespan="on", ws="none", log_config=None, log_level=logging.WARNING
            )
        )
        self._retired = False

    async def on_tick(self, counter: int) -> bool:
        """Whether to stop listening. Setting `should_exit` would also cut the open streams."""
        return self._retired or await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Uvicorn would drop a caller that has connected, and is about to send its request."""
        for server in self.servers:
            server.close()
        await asyncio.sleep(LAST_CALL)
        await super().shutdown(sockets)

    def retire_after(self, tenure: Connection) -> None:
        """In a thread, since the project's code may be stuck."""
        wait([tenure])
        self._retired = True
        if self.started and (supervisor := multiprocessing.parent_process()):
            for server in self.servers:  # By the next tick, the new code may be answering too.
                server.get_loop().call_soon_threadsafe(server.close)
            supervisor.join()  # This returns only if it was killed, and so could not stop us.
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(ORPHAN_WAIT)
        os._exit(0)
