"""SQLite: one file that several processes may share, or memory.

SQLite's one thread. It commits all that is queued at once, as commits cost more than writes.
"""

import asyncio
import os
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver

from fanflow.runs.store.database import Database, Row, T, Tables

MAX_AT_ONCE = 64  # Other processes wait for the lock meanwhile.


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
            while len(batch) < MAX_AT_ONCE and not self._queue.empty():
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


LOCK_WAIT = 5.0  # Seconds.
MAX_IDLE_LOG_BYTES = 4 * 2**20


class _UncommittedSaver(SqliteSaver):
    """LangGraph's commits each write by itself."""

    @contextmanager
    def cursor(self, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
        with closing(self.conn.cursor()) as cursor:
            yield cursor


class Sqlite(Database):
    """`path` is None for a database in memory."""

    serial_key = "INTEGER PRIMARY KEY"
    writes_table = "writes"

    def __init__(self, path: Path | None) -> None:
        super().__init__()
        self.description = f"SQLite at {path}" if path else "SQLite in memory"
        self._path = path and path.expanduser().absolute()
        self._holders = Path(f"{self._path}-holders")
        self._lock: sqlite3.Connection | None = None
        self._commits = Commits(lambda: self._saver.conn if "_saver" in vars(self) else None)

    @cached_property
    def _saver(self) -> SqliteSaver:
        connection = sqlite3.connect(self._path or ":memory:", timeout=LOCK_WAIT)
        connection.execute(f"PRAGMA journal_size_limit = {MAX_IDLE_LOG_BYTES}")
        return _UncommittedSaver(connection)

    def submit(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._commits.put(Job(work, False, future))
        return future

    def _queued(self, work: Callable[[], T], durable: bool) -> Awaitable[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._commits.put(Job(work, durable, future))
        return future

    def exists(self, tables: Tables) -> bool:
        if self._path is None:
            return False
        nearest = next(each for each in (self._path, *self._path.parents) if each.exists())
        if nearest != self._path and not nearest.is_dir():
            raise self.unavailable(f"{nearest} is not a folder")
        if not os.access(nearest, os.W_OK):
            raise self.unavailable(f"{nearest} cannot be written to")
        sql = "SELECT 1 FROM sqlite_master WHERE name = 'flow_format'"
        return nearest == self._path and bool(self.execute(sql, ()))

    def create(self, tables: Tables) -> None:
        if self._path:
            self._holders.mkdir(parents=True, exist_ok=True)
            self._forget_the_dead()
        deadline = time.monotonic() + LOCK_WAIT
        while not self._saver.is_setup:
            try:
                # So that the file shrinks. This does nothing to one that has tables already.
                self._saver.conn.execute("PRAGMA auto_vacuum = FULL")
                self._saver.setup()
            except sqlite3.OperationalError as error:  # The switch to WAL does not wait for a lock.
                if not _is_busy(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
        statements = [each for table in tables.values() for each in table]
        self._saver.conn.executescript(";".join(["BEGIN IMMEDIATE", *statements, "COMMIT"]))

    def execute(self, sql: str, values: Sequence[object]) -> list[Row]:
        try:
            return self._saver.conn.execute(sql, values).fetchall()
        except sqlite3.IntegrityError:
            return []

    def with_saver(self, work: Callable[[BaseCheckpointSaver[str]], T]) -> T:
        return work(self._saver)

    def prune(self, scope: str, values: Mapping[str, str]) -> None:
        for table in ("checkpoints", self.writes_table):
            sql = f"DELETE FROM {table} WHERE {scope} AND checkpoint_id < :checkpoint_id"
            self._saver.conn.execute(sql, values)

    def site(self) -> str:
        return str(self._path.stat().st_ino) if self._path else ""

    def hold(self) -> None:
        # An empty database of its own, as SQLite knows how to lock a file on every platform.
        if self._path:
            self._lock = sqlite3.connect(self._holders / self.holder)
            self._lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")

    def has_lock(self, holder: str) -> bool:
        try:
            address = f"{(self._holders / holder).absolute().as_uri()}?mode=ro"
            with closing(sqlite3.connect(address, timeout=0, uri=True)) as probe:
                probe.execute("SELECT 1 FROM sqlite_master")
        except sqlite3.OperationalError as error:
            return holder == self.holder or _is_busy(error)
        return False

    def _forget_the_dead(self) -> None:
        for file in self._holders.iterdir():
            with suppress(OSError):  # A new file may be about to be locked.
                if file.stat().st_mtime < time.time() - 60 and not self.has_lock(file.name):
                    file.unlink()

    def outage_in(self, error: Exception) -> str | None:
        is_ours = isinstance(error, sqlite3.ProgrammingError | sqlite3.DataError)
        is_theirs = isinstance(error, sqlite3.DatabaseError | OSError) and not is_ours
        return str(error) if is_theirs else None

    def close(self) -> None:
        self._commits.stop()
        if saver := vars(self).pop("_saver", None):
            saver.conn.commit()
            saver.conn.close()
        if self._lock:
            self._lock.close()
            (self._holders / self.holder).unlink(missing_ok=True)


def _is_busy(error: sqlite3.Error) -> bool:
    return error.sqlite_errorname.startswith("SQLITE_BUSY")
