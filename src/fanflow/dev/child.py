"""The child process of `flow dev`. It serves one version of the project, or only stored runs."""

import asyncio
import logging
import multiprocessing
import os
import pickle
import signal
import threading
import time
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait

import uvicorn
from starlette.types import ASGIApp

from fanflow.dev.app import flow_app, stored_runs_app
from fanflow.dev.guard import LocalOnly
from fanflow.dev.heartbeat import Heartbeat
from fanflow.dev.responses import LoadOutcome
from fanflow.errors import FlowError
from fanflow.log import show_logs
from fanflow.project import enter_project, project_value
from fanflow.server.a2a.agent_card import project_card
from fanflow.server.listen import bind_listener, tune_garbage_collector
from fanflow.settings import load_settings

ORPHAN_WAIT_SECONDS = 5.0  # How long a child gets to shut down once its supervisor is killed.

Loading = AbstractAsyncContextManager[tuple[ASGIApp, LoadOutcome]]


def serve(pipe: Connection, heartbeat: Heartbeat, storage: bytes | None) -> None:
    """Send the outcome of loading through `pipe`, and serve until the supervisor closes it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C then ends the process with no traceback.
    server = _ChildServer(pipe)
    threading.Thread(target=server.exit_when_pipe_closes, daemon=True).start()
    try:
        loading = _load_stored_runs(storage) if storage else _load_project()
        show_logs()
        with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
            runner.run(server.serve_once_loaded(loading, heartbeat))
    except FlowError as error:
        server.report(LoadOutcome(error.problems))


def _load_project() -> Loading:
    settings = enter_project()
    return flow_app(project_value("graph", "build_graph"), project_card(settings), settings)


def _load_stored_runs(storage: bytes) -> Loading:
    with suppress(FlowError):
        load_settings()  # `.env` may hold the database's password.
    return stored_runs_app(*pickle.loads(storage))


class _ChildServer(uvicorn.Server):
    def __init__(self, pipe: Connection) -> None:
        super().__init__(
            uvicorn.Config("", lifespan="on", ws="none", log_config=None, log_level=logging.WARNING)
        )
        self._pipe = pipe
        self._has_loaded = self._is_retired = False

    async def serve_once_loaded(self, loading: Loading, heartbeat: Heartbeat) -> None:
        async with loading as (app, outcome):
            tune_garbage_collector()
            self.config.app = LocalOnly(app)
            with bind_listener("127.0.0.1", 0) as listener, heartbeat.beating():
                self._has_loaded = True
                self.report(replace(outcome, port=listener.getsockname()[1]))
                await self.serve([listener])

    async def on_tick(self, counter: int) -> bool:
        # If retiring set `should_exit`, uvicorn would take a later Ctrl-C as a forced exit.
        return await super().on_tick(counter) or self._is_retired

    def report(self, outcome: LoadOutcome) -> None:
        with suppress(OSError):
            self._pipe.send(outcome)

    def exit_when_pipe_closes(self) -> None:
        """Wait for the pipe to close, then shut down. Run it in a thread, as the flow may hang."""
        wait([self._pipe])
        if self._has_loaded and (supervisor := multiprocessing.parent_process()):
            self._is_retired = True
            supervisor.join()  # This returns only if the supervisor was killed.
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(ORPHAN_WAIT_SECONDS)
        os._exit(0)
