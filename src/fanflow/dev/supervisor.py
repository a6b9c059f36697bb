"""Keeping a child process on the project as it is now, and saying which one takes a request.

The supervisor's side of a child process.
"""

import asyncio
import multiprocessing
import signal
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from fanflow.dev.responses import LoadOutcome, describe_problem
from fanflow.dev.watch import TEXT, Snapshot, file_events
from fanflow.errors import Problem
from fanflow.log import log

QUIT_WAIT = 5.0  # Seconds.

if sys.platform == "win32":
    PROCESSES = multiprocessing.get_context("spawn")
else:
    PROCESSES = multiprocessing.get_context("forkserver")


class Child:
    """It serves the project as it is now or, given `storage`, only the runs that are stored."""

    def __init__(self, storage: bytes | None = None) -> None:
        self.outcome: LoadOutcome | None = None
        self.written: set[Path] = set()
        """The files that the project wrote as it loaded."""
        self._requests, self._is_retired = 0, False
        self._line, far_end = PROCESSES.Pipe()
        with far_end:
            self._process = PROCESSES.Process(target=_serve, args=(far_end, storage))
            self._process.start()

    def hear(self) -> None:
        """Take in what it has said, and whether it has died."""
        is_alive = self._process.is_alive()
        with suppress(EOFError, OSError):
            while self._line.poll():
                if isinstance(news := self._line.recv(), LoadOutcome):
                    self.outcome = news
                else:
                    self.written.add(news)
        if not is_alive and (self.outcome is None or self.outcome.port):
            message = f"the flow's process ended, with status {self._process.exitcode}"
            hint = "look at the terminal, and for code that exits or runs out of memory"
            self.outcome = LoadOutcome([Problem("PROJECT_ERROR", message, hint)])

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1
            self._hang_up_if_done()

    def retire(self) -> None:
        """It exits once its requests and its runs have ended."""
        self._is_retired = True
        self._hang_up_if_done()

    def _hang_up_if_done(self) -> None:
        if self._is_retired and not self._requests:
            self._line.close()


def _serve(line: Connection, storage: bytes | None) -> None:
    from fanflow.dev.child import serve  # The runtime.

    serve(line, storage)


def start_fork_server() -> None:
    if sys.platform != "win32":
        from multiprocessing import forkserver

        forkserver.set_forkserver_preload(["fanflow.dev.preloaded"])
        # Inherited, so that Ctrl-C during the imports prints no traceback.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        forkserver.ensure_running()
        signal.signal(signal.SIGINT, handler)


def stop_children() -> None:
    children, deadline = multiprocessing.active_children(), time.monotonic() + QUIT_WAIT
    for child in children:
        child.terminate()
    for child in children:
        child.join(deadline - time.monotonic())
        child.kill()
        child.join()


POLL_SECONDS = 0.03  # Seconds.
MAX_NAMES = 5
MAX_OVERTAKEN = 3

Report = Callable[[Problem], None]


class Supervisor:
    """`report` is told of each problem that keeps the flow from loading."""

    def __init__(self, root: Path, report: Report) -> None:
        self._root, self._report = root, report
        self._snapshot = Snapshot(root)
        self._child = Child()
        self._stand_in: Child | None = None
        self._outcome: LoadOutcome | None = None  # The child's, once no edit has overtaken it.
        self._last_good = LoadOutcome()
        self._version = ""
        self._is_stopping = self._has_had_work = False
        self._overtakers = Counter[Path]()  # How many loads in a row each file's change has ended.

    @property
    def _is_ready(self) -> bool:
        return bool(self._outcome and self._outcome.port)

    def describe(self) -> Mapping[str, Any]:
        """The page knows by `version` that there has been a reload."""
        outcome = self._outcome
        return {
            **self._last_good.description,
            "state": "loading" if outcome is None else "ready" if outcome.port else "broken",
            "version": self._version,
            "problems": [*map(describe_problem, outcome.problems if outcome else ())],
        }

    async def child_for_code(self) -> Child:
        """The one that has every edit made so far, once it has loaded or failed to."""
        self._notice_edits()
        while not (self._outcome or self._is_stopping):  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
        self._has_had_work = self._is_ready
        return self._child

    async def child_for_runs(self) -> Child:
        """One that can read and cancel runs, even while the project cannot be loaded."""
        while self._last_good.storage and not (self._is_ready or self._is_stopping):
            self._stand_in = self._stand_in or Child(self._last_good.storage)
            self._stand_in.hear()
            if self._stand_in.outcome:
                return self._stand_in
            await asyncio.sleep(POLL_SECONDS)
        return self._child if self._outcome else await self.child_for_code()

    async def keep_up(self, should_stop: Callable[[], bool]) -> None:
        """Ctrl-C reaches the children too, whose end is then no problem to report."""
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(self._watch())
            while not should_stop():
                self._child.hear()
                if self._child.outcome is not self._outcome:
                    self._take_outcome()
                await asyncio.sleep(POLL_SECONDS)
            watching.cancel()
        self._is_stopping = True

    async def _watch(self) -> None:
        async for _ in file_events(self._root):
            self._notice_edits()

    def _notice_edits(self) -> None:
        changed = self._snapshot.update()
        self._child.hear()  # Second, as it tells of a file before it writes there.
        if (edited := changed - self._child.written) and not self._is_stopping:
            log.info("reloading, as %s changed", _names(edited))
            self._overtakers.update(() if self._outcome else edited)
            self._reload()

    def _reload(self) -> None:
        self._child.retire()
        self._child, self._outcome, self._has_had_work = Child(), None, False
        # A child cannot tell of what a program that it starts writes.
        restless = (path for path, count in self._overtakers.items() if count >= MAX_OVERTAKEN)
        if taken_as_output := {path for path in restless if path.suffix in TEXT}:
            log.warning("%s changes at each load, so is taken as output", _names(taken_as_output))
            self._child.written |= taken_as_output

    def _take_outcome(self) -> None:
        self._notice_edits()
        if not (outcome := self._child.outcome):
            return
        self._child.written.clear()  # From here on, a change to one of them is an edit.
        self._outcome, self._version = outcome, uuid.uuid4().hex
        self._overtakers.clear()
        if outcome.port:
            if self._stand_in:
                self._stand_in.retire()
            self._stand_in, self._last_good = None, outcome
            log.info("the flow is ready")
            return
        for problem in outcome.problems:
            self._report(problem)
        if self._has_had_work:  # So a run may have ended it, and the next need not.
            self._reload()


def _names(paths: Collection[Path]) -> str:
    names = sorted(path.as_posix() for path in paths)
    more = f" and {len(names) - MAX_NAMES} more" if names[MAX_NAMES:] else ""
    return ", ".join(names[:MAX_NAMES]) + more
