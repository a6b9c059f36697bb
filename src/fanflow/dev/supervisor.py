"""The process that holds the port, and starts a new server on it after each edit."""

from __future__ import annotations

import multiprocessing
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

from fanflow.dev.watch import edits_in
from fanflow.errors import FlowError, Problem
from fanflow.log import log, show_logs
from fanflow.server.sockets import bound

if TYPE_CHECKING:
    from fanflow.dev.child import Report

QUIT_WAIT = 5.0  # Seconds.

if sys.platform == "win32":
    PROCESSES = multiprocessing.get_context("spawn")
else:
    PROCESSES = multiprocessing.get_context("forkserver")


def supervise(host: str, port: int, report: Report) -> None:
    """Until stopped. Between two servers, callers wait in the port's backlog."""
    show_logs()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with bound(host, port) as listener:
        _start_fork_server()
        host, port = listener.getsockname()[:2]
        log.info("open http://%s:%d/dev", f"[{host}]" if ":" in host else host, port)
        try:
            with closing(edits_in(Path.cwd())) as edits:
                _keep_serving(listener, edits, report)
        finally:
            _stop_servers()


def _start_fork_server() -> None:
    if sys.platform != "win32":
        from multiprocessing import forkserver

        forkserver.set_forkserver_preload(["fanflow.dev.preloaded"])
        # Inherited, so that Ctrl-C during the imports prints no traceback.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        forkserver.ensure_running()
        signal.signal(signal.SIGINT, handler)


def _keep_serving(listener: socket.socket, edits: Iterator[list[str]], report: Report) -> None:
    next(edits)  # Watching has begun, so no edit is missed from here on.
    server = _Child(listener, report)
    for paths in edits:
        if paths:
            log.info("reloading, as %s changed", ", ".join(paths))
            server.retire()
            server = _Child(listener, report)
        elif crash := server.crash():
            server = _Child(listener, report, crash)


class _Child:
    """A process that serves the project as it is now, or else shows `problem`."""

    def __init__(
        self, listener: socket.socket, report: Report, problem: Problem | None = None
    ) -> None:
        self._problem = problem
        tenure, self._tenure = PROCESSES.Pipe(duplex=False)
        with tenure:
            arguments = (listener, tenure, report, problem)
            self._process = PROCESSES.Process(target=_serve, args=arguments)
            self._process.start()

    def retire(self) -> None:
        """It takes no more requests, and exits once its runs have ended."""
        self._tenure.close()

    def crash(self) -> Problem | None:
        if self._process.is_alive():
            return None
        message = f"the flow's process ended, with status {self._process.exitcode}"
        if self._problem:
            raise FlowError(message, code="PROJECT_ERROR", hint="look at its output, above")
        hint = "look at the terminal, and for code that exits or runs out of memory"
        return Problem("PROJECT_ERROR", message, hint)


def _serve(
    listener: socket.socket, tenure: Connection, report: Report, problem: Problem | None
) -> None:
    from fanflow.dev.child import serve_project  # The runtime, which the supervisor does without.

    serve_project(listener, tenure, report, problem)


def _stop_servers() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C would leave them behind.
    servers, deadline = multiprocessing.active_children(), time.monotonic() + QUIT_WAIT
    for server in servers:
        server.terminate()
    for server in servers:
        server.join(deadline - time.monotonic())
        server.kill()
        server.join()
