"""The SQLite database: one file that several processes may share, or memory."""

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

LOCK_WAIT_SECONDS = 5.0
MAX_IDLE_LOG_BYTES = 4 * 2**20
MAX_JOBS_PER_COMMIT = 64  # Other processes wait for the write lock during a transaction.


class Sqlite(Database):
    """A SQLite database, which is in memory if `path` is None."""

    serial_key = "INTEGER PRIMARY KEY"
    writes_table = "writes"

    def __init__(self, path: Path | None) -> None:
        super().__init__()
        self.description = f"SQLite at {path}" if path else "SQLite in memory"
        self._path = path and path.expanduser().absolute()
        self._lock_folder = Path(f"{self._path}-holders")
        self._lock: sqlite3.Connection | None = None
        self._committer = _Committer(lambda: self._saver.conn if "_saver" in vars(self) else None)

    @cached_property
    def _saver(self) -> SqliteSaver:
        connection = sqlite3.connect(self._path or ":memory:", timeout=LOCK_WAIT_SECONDS)
        connection.execute(f"PRAGMA journal_size_limit = {MAX_IDLE_LOG_BYTES}")
        return _UncommittedSaver(connection)

    def submit(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._committer.put(_Job(work, False, future))
        return future

    def _enqueue(self, work: Callable[[], T], durable: bool) -> Awaitable[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._committer.put(_Job(work, durable, future))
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
            self._lock_folder.mkdir(parents=True, exist_ok=True)
            self._remove_stale_locks()
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while not self._saver.is_setup:
            try:
                # This lets the file shrink. It has no effect on a file that already has tables.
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

    def physical_id(self) -> str:
        return str(self._path.stat().st_ino) if self._path else ""

    def take_liveness_lock(self) -> None:
        # The lock file is an empty database, as SQLite can lock a file on every platform.
        if self._path:
            self._lock = sqlite3.connect(self._lock_folder / self.holder)
            self._lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")

    def is_alive(self, holder: str) -> bool:
        try:
            address = f"{(self._lock_folder / holder).absolute().as_uri()}?mode=ro"
            with closing(sqlite3.connect(address, timeout=0, uri=True)) as probe:
                probe.execute("SELECT 1 FROM sqlite_master")
        except sqlite3.OperationalError as error:
            return holder == self.holder or _is_busy(error)
        return False

    def _remove_stale_locks(self) -> None:
        for file in self._lock_folder.iterdir():
            # A recent file is kept, as its process may be about to lock it.
            with suppress(OSError):
                if file.stat().st_mtime < time.time() - 60 and not self.is_alive(file.name):
                    file.unlink()

    def outage_reason(self, error: Exception) -> str | None:
        is_bug = isinstance(error, sqlite3.ProgrammingError | sqlite3.DataError)
        is_outage = isinstance(error, sqlite3.DatabaseError | OSError) and not is_bug
        return str(error) if is_outage else None

    def close(self) -> None:
        self._committer.stop()
        if saver := vars(self).pop("_saver", None):
            saver.conn.commit()
            saver.conn.close()
        if self._lock:
            self._lock.close()
            (self._lock_folder / self.holder).unlink(missing_ok=True)


class _UncommittedSaver(SqliteSaver):
    """A saver that leaves committing to `_Committer`. LangGraph's own commits every write."""

    @contextmanager
    def cursor(self, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
        with closing(self.conn.cursor()) as cursor:
            yield cursor


@dataclass
class _Job:
    work: Callable[[], object]
    durable: bool
    future: Future[Any] | asyncio.Future[Any]
    result: object = None
    error: Exception | None = None

    def resolve(self) -> None:
        if self.future.cancelled():
            return
        if self.error:
            self.future.set_exception(self.error)
        else:
            self.future.set_result(self.result)


class _Committer:
    """The thread that runs all jobs. It commits them in batches, as commits cost more than writes.

    `connection` returns the connection that the jobs use, or None until a job has opened it.
    """

    def __init__(self, connection: Callable[[], sqlite3.Connection | None]) -> None:
        self._connection = connection
        self._queue: SimpleQueue[_Job | None] = SimpleQueue()
        threading.Thread(target=self._serve, name="fanflow-database", daemon=True).start()

    def put(self, job: _Job) -> None:
        self._queue.put(job)

    def stop(self) -> None:
        self._queue.put(None)

    def _serve(self) -> None:
        while True:
            batch = [self._queue.get()]
            while len(batch) < MAX_JOBS_PER_COMMIT and not self._queue.empty():
                batch.append(self._queue.get())
            jobs = [job for job in batch if job and not job.future.cancelled()]
            self._commit(jobs)
            _deliver(jobs)
            if any(job is None for job in batch):
                return

    def _commit(self, jobs: list[_Job]) -> None:
        """Commit the jobs together. If that fails, try each alone, so that only bad ones fail."""
        try:
            self._run_transaction(jobs)
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].error = error
            else:
                for job in jobs:
                    self._commit([job])

    def _run_transaction(self, jobs: list[_Job]) -> None:
        if connection := self._connection():
            # NORMAL survives a killed process, and FULL also survives a power cut.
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


def _deliver(jobs: list[_Job]) -> None:
    """Resolve the jobs' futures, waking each event loop only once."""
    by_loop: dict[asyncio.AbstractEventLoop, list[_Job]] = defaultdict(list)
    for job in jobs:
        if isinstance(job.future, Future):
            job.resolve()
        else:
            by_loop[job.future.get_loop()].append(job)
    for loop, own in by_loop.items():
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_resolve_all, own)


def _resolve_all(jobs: list[_Job]) -> None:
    for job in jobs:
        job.resolve()


def _is_busy(error: sqlite3.Error) -> bool:
    return error.sqlite_errorname.startswith("SQLITE_BUSY")
