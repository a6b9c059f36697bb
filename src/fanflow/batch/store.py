"""The SQLite file in which a batch keeps its results from one command to the next.

It is apart from the flow's database, whose runs may expire or be in memory. A result is found by
the hash of its row's request, so rows may be added, removed or moved in between.
"""

import json
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any

from fanflow.batch.results import RowResult, Status
from fanflow.errors import FlowError
from fanflow.rows import Row

FORMAT = 1
FOLDER = Path(".flow/batches")

# `copy` counts the earlier rows that make the same request. `rows` lasts only for one command.
_TABLES = f"""
    PRAGMA user_version = {FORMAT};
    CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS results (
        request TEXT, copy INTEGER, status TEXT, result TEXT NOT NULL, PRIMARY KEY (request, copy)
    );
    CREATE TEMP TABLE rows (
        number INTEGER PRIMARY KEY, request TEXT, copy INTEGER, row TEXT, UNIQUE (request, copy)
    );
"""
_JOINED = "rows LEFT JOIN results USING (request, copy)"


@dataclass(frozen=True)
class Entry:
    """A row of the input, with the result that it had when it was read."""

    key: tuple[str, int]
    row: Row
    result: RowResult


class BatchStore:
    """The results of one batch, and a copy of its rows, which an edit of the input cannot reach."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def fact(self, name: str) -> Any:
        """Return the value that `remember` stored under this name, or None."""
        found = self._connection.execute("SELECT value FROM facts WHERE name = ?", [name])
        return next((json.loads(value) for (value,) in found.fetchall()), None)

    def remember(self, name: str, value: object) -> None:
        """Store a JSON value about the batch as a whole."""
        with self._connection as connection:
            connection.execute("REPLACE INTO facts VALUES (?, ?)", [name, json.dumps(value)])

    def load_rows(self, rows: Iterable[tuple[str, Row]]) -> None:
        """Copy in the input's rows, each with the hash of its request."""
        sql = """INSERT INTO rows (request, copy, row) VALUES (
                     :request,
                     coalesce((SELECT max(copy) + 1 FROM rows WHERE request = :request), 0),
                     :row
                 )"""
        values = ({"request": request, "row": _row_json(row)} for request, row in rows)
        with self._connection as connection:
            connection.executemany(sql, values)

    def entries(self) -> Iterator[Entry]:
        """Yield all the rows, in order."""
        return self._select("ORDER BY number")

    def unfinished(self) -> Iterator[Entry]:
        """Yield the unanswered rows. Failed ones come last, or they could use up a budget."""
        return self._select("WHERE status IS NOT 'ok' ORDER BY status IS 'failed', number")

    def counts(self) -> Counter[Status | None]:
        """Return how many rows have each status."""
        sql = f"SELECT status, count(*) FROM {_JOINED} GROUP BY status"
        return Counter(dict(self._connection.execute(sql).fetchall()))

    def save(self, entry: Entry, result: RowResult) -> None:
        """Store a row's result, so that it survives the death of this process."""
        values = [*entry.key, result.status, json.dumps(vars(result))]
        with self._connection as connection:
            connection.execute("REPLACE INTO results VALUES (?, ?, ?, ?)", values)

    def has_answers(self) -> bool:
        """Return whether any row, in the present input or not, has an answer or may yet get one."""
        sql = "SELECT 1 FROM results WHERE status IS NOT 'failed' LIMIT 1"
        return bool(self._connection.execute(sql).fetchall())

    def forget_results(self) -> None:
        """Delete every result."""
        with self._connection as connection:
            connection.execute("DELETE FROM results")

    def _select(self, clauses: str) -> Iterator[Entry]:
        """Read one row at a time. An open cursor would make SQLite's log grow with each `save`."""
        self._connection.executescript(
            f"""DROP TABLE IF EXISTS queue;
                CREATE TEMP TABLE queue AS SELECT number FROM {_JOINED} {clauses}"""
        )
        sql = f"""SELECT request, copy, row, coalesce(result, '{{}}') FROM {_JOINED}
                  WHERE number = (SELECT number FROM queue WHERE rowid = ?)"""
        for position in count(1):
            if not (found := self._connection.execute(sql, [position]).fetchall()):
                return
            [(request, copy, row, result)] = found
            yield Entry((request, copy), Row(*json.loads(row)), RowResult(**json.loads(result)))


@contextmanager
def open_store(results: Path) -> Iterator[BatchStore]:
    """Open the store of the batch that writes `results`, and lock it until the block ends.

    The file's suffix does not count, so the same answers can be had in another format.
    """
    name = Path(os.path.relpath(results.with_suffix(""))).as_posix()
    path = FOLDER / f"{sha256(os.fsencode(name)).hexdigest()[:16]}.db"
    try:
        FOLDER.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unusable(FOLDER, error.strerror) from None
    try:
        with closing(sqlite3.connect(path, timeout=0)) as connection:
            _set_up(connection, path)
            yield BatchStore(connection)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname != "SQLITE_BUSY":
            raise _unusable(path, str(error)) from None
        problem = f"another `flow batch` is at work on {results.name}"
        raise FlowError(problem, code="BATCH_RUNNING", hint="wait for it, or stop it") from None


def _set_up(connection: sqlite3.Connection, path: Path) -> None:
    # In this mode the lock is kept until the connection closes, or its process dies.
    connection.executescript(
        "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL"
    )
    if connection.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
        problem = "this batch was begun by a newer fanflow"
        raise FlowError(problem, code="NEWER_FORMAT", hint="upgrade fanflow", at=str(path))
    connection.executescript(_TABLES)


def _row_json(row: Row) -> str:
    return json.dumps([row.line, row.values, row.delimiter, row.written])


def _unusable(path: Path, reason: str | None) -> FlowError:
    hint = "fix that and run the same command, or give another --out to start again"
    problem = f"cannot keep the batch's results: {reason}"
    return FlowError(problem, code="WRITE_FAILED", hint=hint, at=str(path))
