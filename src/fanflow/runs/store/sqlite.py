"""SQLite: one file that several processes may share, or memory."""

import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver

from fanflow.runs.store.database import Database, Row, T

LOCK_WAIT = 5.0  # Seconds.


class Sqlite(Database):
    """`path` is None for a database in memory."""

    serial_key = "INTEGER PRIMARY KEY"

    def __init__(self, path: Path | None) -> None:
        super().__init__(threads=1)
        self.description = f"SQLite at {path}" if path else "SQLite in memory"
        self._path = path and path.expanduser().absolute()
        self._holders = Path(f"{self._path}-holders")
        self._lock: sqlite3.Connection | None = None

    @cached_property
    def _saver(self) -> SqliteSaver:
        connection = sqlite3.connect(self._path or ":memory:", timeout=LOCK_WAIT)
        connection.execute("PRAGMA synchronous = NORMAL")  # Enough to outlast a killed process.
        return SqliteSaver(connection)

    def exists(self) -> bool:
        if self._path is None:
            return False
        nearest = next(each for each in (self._path, *self._path.parents) if each.exists())
        if nearest != self._path and not nearest.is_dir():
            raise self.unavailable(f"{nearest} is not a folder")
        if not os.access(nearest, os.W_OK):
            raise self.unavailable(f"{nearest} cannot be written to")
        sql = "SELECT 1 FROM sqlite_master WHERE name = 'flow_format'"
        return nearest == self._path and bool(self.execute(sql, (), durable=False))

    def create(self, statements: Sequence[str]) -> None:
        if self._path:
            self._holders.mkdir(parents=True, exist_ok=True)
            self._forget_the_dead()
        deadline = time.monotonic() + LOCK_WAIT
        while not self._saver.is_setup:
            try:
                self._saver.setup()
            except sqlite3.OperationalError as error:  # The switch to WAL does not wait for a lock.
                if not _is_busy(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
        self._saver.conn.executescript(";".join(["BEGIN IMMEDIATE", *statements, "COMMIT"]))

    def execute(self, sql: str, values: Sequence[object], *, durable: bool) -> list[Row]:
        connection = self._saver.conn
        if durable:
            connection.execute("PRAGMA synchronous = FULL")
        try:
            with connection:
                return connection.execute(sql, values).fetchall()
        except sqlite3.IntegrityError:
            return []
        finally:
            if durable:
                connection.execute("PRAGMA synchronous = NORMAL")

    def with_saver(self, work: Callable[[BaseCheckpointSaver[str]], T]) -> T:
        with self._saver.conn:  # The saver does not roll back a write that failed.
            return work(self._saver)

    def hold(self) -> None:
        # An empty database of its own, as SQLite knows how to lock a file on every platform.
        if self._path and not self._lock:
            self._lock = sqlite3.connect(self._holders / self.holder)
            self._lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")

    def is_alive(self, holder: str) -> bool:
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
                if file.stat().st_mtime < time.time() - 60 and not self.is_alive(file.name):
                    file.unlink()

    def outage_in(self, error: Exception) -> str | None:
        is_ours = isinstance(error, sqlite3.ProgrammingError | sqlite3.DataError)
        is_theirs = isinstance(error, sqlite3.DatabaseError | OSError) and not is_ours
        return str(error) if is_theirs else None

    def close(self) -> None:
        if "_saver" in vars(self):
            self._saver.conn.close()
        if self._lock:
            self._lock.close()
            (self._holders / self.holder).unlink(missing_ok=True)


def _is_busy(error: sqlite3.Error) -> bool:
    return error.sqlite_errorname.startswith("SQLITE_BUSY")
