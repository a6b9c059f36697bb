"""SQLite's one thread. It commits all that is queued at once, as commits cost more than writes."""

import asyncio
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

MOST_AT_ONCE = 64  # Other processes wait for the lock meanwhile.


@dataclass
class Job:
    work: Callable[[], object]
    durable: bool
    future: Future[Any] | asyncio.Future[Any]
    result: object = None
    error: Exception | None = None

    def settle(self) -> None:
        if self.future.cancelled():
            return
        if self.error:
            self.future.set_exception(self.error)
        else:
            self.future.set_result(self.result)


class Commits:
    """`connection` gives the one that the jobs use, once it is open."""

    def __init__(self, connection: Callable[[], sqlite3.Connection | None]) -> None:
        self._connection = connection
        self._queue: SimpleQueue[Job | None] = SimpleQueue()
        threading.Thread(target=self._serve, name="fanflow-database", daemon=True).start()

    def put(self, job: Job) -> None:
        self._queue.put(job)

    def stop(self) -> None:
        self._queue.put(None)

    def _serve(self) -> None:
        while True:
            batch = [self._queue.get()]
            while len(batch) < MOST_AT_ONCE and not self._queue.empty():
                batch.append(self._queue.get())
            jobs = [job for job in batch if job and not job.future.cancelled()]
            self._commit(jobs)
            _deliver(jobs)
            if any(job is None for job in batch):
                return

    def _commit(self, jobs: list[Job]) -> None:
        """If they fail together, each is tried alone, so that none fails for another's fault."""
        try:
            self._together(jobs)
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].error = error
            else:
                for job in jobs:
                    self._commit([job])

    def _together(self, jobs: list[Job]) -> None:
        if connection := self._connection():
            # NORMAL is enough to outlast a killed process, and FULL a power cut.
            level = "FULL" if any(job.durable for job in jobs) else "NORMAL"
            connection.execute(f"PRAGMA synchronous = {level}")
        try:
            for job in jobs:
                job.result = job.work()
            if connection := self._connection():
                connection.commit()
        except Exception:
            if connection := self._connection():
                connection.rollback()
            raise


def _deliver(jobs: list[Job]) -> None:
    """A loop is woken once for all of its own."""
    by_loop: dict[asyncio.AbstractEventLoop, list[Job]] = defaultdict(list)
    for job in jobs:
        if isinstance(job.future, Future):
            job.settle()
        else:
            by_loop[job.future.get_loop()].append(job)
    for loop, own in by_loop.items():
        with suppress(RuntimeError):  # It has closed.
            loop.call_soon_threadsafe(_settle, own)


def _settle(jobs: list[Job]) -> None:
    for job in jobs:
        job.settle()
