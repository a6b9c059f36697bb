"""A process that serves one version of the project, or only its stored runs, to the supervisor."""

import asyncio
import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from fanflow.dev.app import flow_app, stored_runs_app
from fanflow.dev.guard import LocalOnly
from fanflow.dev.responses import LoadOutcome
from fanflow.errors import FlowError
from fanflow.log import show_logs
from fanflow.project import enter_project, project_value
from fanflow.server.a2a.agent_card import project_card
from fanflow.server.sockets import bind_listener
from fanflow.settings import load_settings

ORPHAN_WAIT = 5.0  # Seconds.

Loading = AbstractAsyncContextManager[tuple[ASGIApp, LoadOutcome]]


def serve(line: Connection, storage: bytes | None) -> None:
    """Say on `line` how loading went, and take requests until it is closed at its other end."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback.
    server = _ChildServer(line)
    threading.Thread(target=server.retire_at_hang_up, daemon=True).start()
    sys.addaudithook(server.tell_of_writes)
    try:
        loading = _stored_runs(storage) if storage else _project()
        show_logs()
        with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
            runner.run(server.serve_once_loaded(loading))
    except FlowError as error:
        server.tell(LoadOutcome(error.problems))


def _project() -> Loading:
    settings = enter_project()
    return flow_app(project_value("graph", "build_graph"), project_card(settings), settings)


def _stored_runs(storage: bytes) -> Loading:
    with suppress(FlowError):
        load_settings()  # `.env` may hold the database's password.
    return stored_runs_app(*pickle.loads(storage))


class _ChildServer(uvicorn.Server):
    def __init__(self, line: Connection) -> None:
        super().__init__(
            uvicorn.Config("", lifespan="on", ws="none", log_config=None, log_level=logging.WARNING)
        )
        self._line, self._lock = line, threading.Lock()
        self._root = Path.cwd()
        self._has_loaded = self._is_retired = False

    async def serve_once_loaded(self, loading: Loading) -> None:
        async with loading as (app, outcome):
            self.config.app = LocalOnly(app)
            with bind_listener("127.0.0.1", 0) as listener:
                self._has_loaded = True
                self.tell(replace(outcome, port=listener.getsockname()[1]))
                await self.serve([listener])

    async def on_tick(self, counter: int) -> bool:
        """With `should_exit` set instead, uvicorn would take Ctrl-C as an order to quit at once."""
        return await super().on_tick(counter) or self._is_retired

    def tell(self, news: LoadOutcome | Path) -> None:
        with self._lock, suppress(OSError):
            self._line.send(news)

    def tell_of_writes(self, event: str, arguments: tuple[Any, ...]) -> None:
        """An audit hook. A file that the project writes as it loads would reload it for ever."""
        for name in () if self._has_loaded else _written_by(event, arguments):
            with suppress(TypeError, ValueError):  # A descriptor, or a file somewhere else.
                self.tell(Path(os.fsdecode(name)).resolve().relative_to(self._root))

    def retire_at_hang_up(self) -> None:
        """In a thread, since the project's code may be stuck."""
        wait([self._line])
        if self._has_loaded and (supervisor := multiprocessing.parent_process()):
            self._is_retired = True
            supervisor.join()  # This returns only if it was killed, and so could not stop us.
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(ORPHAN_WAIT)
        os._exit(0)


def _written_by(event: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    if event == "os.remove" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        return arguments[:1]
    return arguments[:2] if event == "os.rename" else ()
