"""Keeps a child process running the project's latest code, and picks the child for each request."""

import asyncio
import multiprocessing
import signal
import sys
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import httpx

from fanflow.dev.heartbeat import Heartbeat
from fanflow.dev.responses import LoadOutcome, describe_problem
from fanflow.dev.watch import Snapshot, file_events
from fanflow.errors import Problem
from fanflow.log import log

POLL_SECONDS = 0.03
CANCEL_POLL_SECONDS = 0.3
QUIT_WAIT_SECONDS = 5.0
MAX_INTERRUPTED_LOADS = 5  # This many interrupted loads in a row count as a reload loop.
MAX_NAMED_FILES = 5

BLOCKED = Problem(
    "BLOCKED",
    "a node is blocking the event loop, so no run can go on",
    "if it is async, have it await, as with `asyncio.sleep`, or make it a plain `def`",
    severity="warning",
)
STILL_BLOCKED = Problem(
    "BLOCKED",
    "a node is blocking the runs from before the last edit; new runs are not affected",
    severity="warning",
)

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
        self._retired: list[Child] = []  # Earlier children, which are finishing their runs.
        self._storage_child: Child | None = None  # Serves stored runs while `_child` cannot.
        self._outcome: LoadOutcome | None = None  # None while the latest code is loading.
        self._last_good = LoadOutcome()
        self._version = ""
        self._is_stopping = self._has_served = False
        self._interrupted_loads = 0

    @property
    def _is_ready(self) -> bool:
        return bool(self._outcome and self._outcome.port)

    @property
    def _is_answering(self) -> bool:
        return self._is_ready and not self._child.is_blocked

    @property
    def blocked(self) -> list["Child"]:
        """The children whose event loop is blocked, with the latest code or earlier code."""
        return [each for each in (*self._retired, self._child) if each.is_blocked]

    def describe(self) -> Mapping[str, Any]:
        """Return the flow and its state for the page. `version` changes with each reload."""
        outcome = self._outcome
        state = "loading" if outcome is None else "ready" if outcome.port else "broken"
        return {
            **self._last_good.description,
            "state": "blocked" if self._child.is_blocked else state,
            "blocked": [each.describe_block() for each in self.blocked],
            "version": self._version,
            "problems": [*map(describe_problem, outcome.problems if outcome else ())],
        }

    async def child_for_code(self) -> "Child":
        """Return the child that has every edit made so far, once it has loaded or failed to.

        While it is blocked the request waits here, so that it goes to a new child after a fix.
        """
        self._reload_if_edited()
        while (not self._outcome or self._child.is_blocked) and not self._is_stopping:  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
        self._has_served = self._is_ready
        return self._child

    async def child_for_runs(self) -> "Child":
        """Return a child that can read and cancel runs, even while the flow's own cannot."""
        while self._last_good.storage and not (self._is_answering or self._is_stopping):
            self._storage_child = self._storage_child or Child(self._last_good.storage)
            self._storage_child.poll()
            if self._storage_child.outcome:
                return self._storage_child
            await asyncio.sleep(POLL_SECONDS)
        return self._child if self._is_answering else await self.child_for_code()

    def kill(self, child: "Child") -> None:
        """Kill a blocked child, which cancels its runs, and replace it if it is the latest."""
        log.warning("stopping a process that is blocked at %s", child.heartbeat.place or "?")
        child.kill()
        if child is self._child:
            self._reload()

    async def run(self, should_stop: Callable[[], bool]) -> None:
        """Watch the files and the child until `should_stop()` is true."""
        async with asyncio.TaskGroup() as tasks:
            jobs = [tasks.create_task(job) for job in (self._watch(), self._enforce_cancels())]
            # This is checked first, as Ctrl-C ends the children too, which must not be reported.
            while not should_stop():
                self._child.poll()
                if self._child.outcome is not self._outcome:
                    self._accept_outcome()
                await asyncio.sleep(POLL_SECONDS)
            for job in jobs:
                job.cancel()
        self._is_stopping = True

    async def _watch(self) -> None:
        async for _ in file_events(self._root):
            self._reload_if_edited()

    async def _enforce_cancels(self) -> None:
        """Kill a blocked child once one of its runs is cancelled, as it cannot stop the run."""
        while True:
            await asyncio.sleep(CANCEL_POLL_SECONDS)
            if self.blocked and self._last_good.storage:
                holders = await _holders_of_cancelled_runs(await self.child_for_runs())
                for child in self.blocked:
                    if child.outcome and child.outcome.holder in holders:
                        self.kill(child)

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
        self._retired = [each for each in (*self._retired, self._child) if each.is_alive]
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
                self._retired.append(self._storage_child)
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
        self._started_at, self.heartbeat = time.time(), Heartbeat()
        self._pipe, child_end = PROCESSES.Pipe()
        with child_end:
            arguments = (child_end, self.heartbeat, storage)
            self._process = PROCESSES.Process(target=_serve, args=arguments)
            self._process.start()

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    @property
    def is_blocked(self) -> bool:
        """Whether the process has loaded, and its event loop has stopped turning."""
        return self.heartbeat.has_stopped and self.is_alive

    def describe_block(self) -> dict[str, Any]:
        """Return where the process is blocked, as a problem for the page."""
        problem = replace(STILL_BLOCKED if self._is_retired else BLOCKED, at=self.heartbeat.place)
        return describe_problem(problem, as_of=self._started_at)

    def poll(self) -> None:
        """Update `outcome`, if the process has reported on its load or has died."""
        is_alive = self.is_alive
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

    def kill(self) -> None:
        self._process.kill()
        self._process.join()

    def abort(self, problem: Problem) -> None:
        """Kill a process that is still loading, and make `problem` its outcome."""
        self.kill()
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


async def _holders_of_cancelled_runs(reader: Child) -> set[str]:
    """Ask a child for the holder of each run that has been cancelled, and has not yet stopped."""
    if port := reader.outcome and reader.outcome.port:
        with suppress(httpx.HTTPError):
            async with httpx.AsyncClient(verify=False, trust_env=False) as client:
                reply = (await client.get(f"http://127.0.0.1:{port}/dev/runs")).raise_for_status()
            return {run["holder"] for run in reply.json()["runs"] if run["status"] == "stopping"}
    return set()


def _serve(pipe: Connection, heartbeat: Heartbeat, storage: bytes | None) -> None:
    from fanflow.dev.child import serve  # Only the children import the runtime.

    serve(pipe, heartbeat, storage)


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
