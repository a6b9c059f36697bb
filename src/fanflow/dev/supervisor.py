"""Keeps a child process running the project's latest code, and picks the child for each request."""

import asyncio
import multiprocessing
import signal
import sys
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from fanflow.dev.responses import LoadOutcome, describe_problem
from fanflow.dev.watch import Snapshot, file_events
from fanflow.errors import Problem
from fanflow.log import log

POLL_SECONDS = 0.03
QUIT_WAIT_SECONDS = 5.0
MAX_INTERRUPTED_LOADS = 5  # This many interrupted loads in a row count as a reload loop.
MAX_NAMED_FILES = 5

# Windows cannot fork. On macOS, a forked child crashes in system libraries, as in a proxy look-up.
if sys.platform == "linux":
    PROCESSES = multiprocessing.get_context("forkserver")
else:
    PROCESSES = multiprocessing.get_context("spawn")

Report = Callable[[Problem], None]


class Supervisor:
    """Starts a new child after each edit. `report` gets each problem with loading the flow."""

    def __init__(self, root: Path, report: Report) -> None:
        self._root, self._report = root, report
        self._snapshot = Snapshot(root)
        self._child = Child()
        self._storage_child: Child | None = None  # Serves stored runs while the flow is not ready.
        self._outcome: LoadOutcome | None = None  # None while the latest code is loading.
        self._last_good = LoadOutcome()
        self._version = ""
        self._is_stopping = self._has_served = False
        self._interrupted_loads = 0

    @property
    def _is_ready(self) -> bool:
        return bool(self._outcome and self._outcome.port)

    def describe(self) -> Mapping[str, Any]:
        """Return the flow and its state for the page. `version` changes with each reload."""
        outcome = self._outcome
        return {
            **self._last_good.description,
            "state": "loading" if outcome is None else "ready" if outcome.port else "broken",
            "version": self._version,
            "problems": [*map(describe_problem, outcome.problems if outcome else ())],
        }

    async def child_for_code(self) -> "Child":
        """Return the child that has every edit made so far, once it has loaded or failed to."""
        self._reload_if_edited()
        while not (self._outcome or self._is_stopping):  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
        self._has_served = self._is_ready
        return self._child

    async def child_for_runs(self) -> "Child":
        """Return a child that can read and cancel runs, even while the project cannot be loaded."""
        while self._last_good.storage and not (self._is_ready or self._is_stopping):
            self._storage_child = self._storage_child or Child(self._last_good.storage)
            self._storage_child.poll()
            if self._storage_child.outcome:
                return self._storage_child
            await asyncio.sleep(POLL_SECONDS)
        return self._child if self._outcome else await self.child_for_code()

    async def run(self, should_stop: Callable[[], bool]) -> None:
        """Watch the files and the child until `should_stop()` is true."""
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(self._watch())
            # This is checked first, as Ctrl-C ends the children too, which must not be reported.
            while not should_stop():
                self._child.poll()
                if self._child.outcome is not self._outcome:
                    self._accept_outcome()
                await asyncio.sleep(POLL_SECONDS)
            watching.cancel()
        self._is_stopping = True

    async def _watch(self) -> None:
        async for _ in file_events(self._root):
            self._reload_if_edited()

    def _reload_if_edited(self) -> None:
        if not (changed := self._snapshot.update()) or self._is_stopping:
            return
        self._interrupted_loads += self._outcome is None
        if self._interrupted_loads < MAX_INTERRUPTED_LOADS:
            log.info("reloading, as %s changed", _file_names(changed))
            self._reload()
        else:
            self._child.abort(_reload_loop(changed))
            self._snapshot.update()  # The child's last writes must not start the loop again.

    def _reload(self) -> None:
        self._child.retire()
        self._child, self._outcome, self._has_served = Child(), None, False

    def _accept_outcome(self) -> None:
        """Publish how the child's load went, unless a file has changed meanwhile."""
        self._reload_if_edited()
        if not (outcome := self._child.outcome):
            return
        self._outcome, self._version, self._interrupted_loads = outcome, uuid.uuid4().hex, 0
        if outcome.port:
            if self._storage_child:
                self._storage_child.retire()
            self._storage_child, self._last_good = None, outcome
            log.info("the flow is ready")
            return
        for problem in outcome.problems:
            self._report(problem)
        if self._has_served:  # A run may have ended the process, so the same code may work again.
            self._reload()


class Child:
    """A process that serves the project as it is now or, given `storage`, only its stored runs."""

    def __init__(self, storage: bytes | None = None) -> None:
        self.outcome: LoadOutcome | None = None
        self._requests, self._is_retired = 0, False
        self._pipe, child_end = PROCESSES.Pipe()
        with child_end:
            self._process = PROCESSES.Process(target=_serve, args=(child_end, storage))
            self._process.start()

    def poll(self) -> None:
        """Update `outcome`, if the process has reported on its load or has died."""
        is_alive = self._process.is_alive()
        with suppress(EOFError, OSError):
            while self._pipe.poll():
                self.outcome = self._pipe.recv()
        if not is_alive and (self.outcome is None or self.outcome.port):
            message = f"the flow's process ended, with status {self._process.exitcode}"
            hint = "look at the terminal, and for code that exits or runs out of memory"
            self.outcome = LoadOutcome([Problem("PROJECT_ERROR", message, hint)])

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep the process from exiting during a request."""
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1
            self._close_pipe_if_done()

    def retire(self) -> None:
        """Let the process exit once its requests and its runs have ended."""
        self._is_retired = True
        self._close_pipe_if_done()

    def abort(self, problem: Problem) -> None:
        """Kill a process that is still loading, and make `problem` its outcome."""
        self._process.kill()
        self._process.join()
        self._pipe.close()
        self.outcome = LoadOutcome([problem])

    def _close_pipe_if_done(self) -> None:
        if self._is_retired and not self._requests:
            self._pipe.close()


def start_fork_server() -> None:
    """Start the process that imports the runtime once, and from which each child is forked."""
    if sys.platform == "linux":
        from multiprocessing import forkserver

        forkserver.set_forkserver_preload(["fanflow.dev.preloaded"])
        # The fork server inherits this, so that Ctrl-C during its imports prints no traceback.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        forkserver.ensure_running()
        signal.signal(signal.SIGINT, handler)


def stop_children() -> None:
    """Terminate every child, and kill those that do not exit in time."""
    children, deadline = multiprocessing.active_children(), time.monotonic() + QUIT_WAIT_SECONDS
    for child in children:
        child.terminate()
    for child in children:
        child.join(deadline - time.monotonic())
        child.kill()
        child.join()


def _serve(pipe: Connection, storage: bytes | None) -> None:
    from fanflow.dev.child import serve  # Only the children import the runtime.

    serve(pipe, storage)


def _reload_loop(changed: Collection[Path]) -> Problem:
    return Problem(
        "PROJECT_ERROR",
        f"{_file_names(changed)} keeps changing while the flow loads, so reloading has stopped",
        "if the project writes that as it loads, have it write to .flow/ instead; "
        "otherwise, save again",
    )


def _file_names(paths: Collection[Path]) -> str:
    names = sorted(path.as_posix() for path in paths)
    more = f" and {len(names) - MAX_NAMED_FILES} more" if names[MAX_NAMED_FILES:] else ""
    return ", ".join(names[:MAX_NAMED_FILES]) + more
