"""PostgreSQL, which processes on several machines may share."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.postgres import PostgresSaver
from psycopg.conninfo import conninfo_to_dict

from fanflow.errors import FlowError
from fanflow.runs.store.database import Database, Row, T

CONNECTIONS = 6
SET_UP_LOCK = 0x66616E666C6F7721  # Longer than any holder's.
# Each side soon notices that the other's machine has gone, and the server then frees its locks.
DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 5, "tcp_user_timeout": 15_000}
KEEP_ALIVE = (
    "SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 4"
)

Connection = psycopg.Connection[Any]


class Postgres(Database):
    serial_key = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:  # Its text repeats the URL.
            given = {"host": "@"}
        # Where a password is not escaped, a piece of it is taken for the host, port or name.
        if any("@" in str(given.get(key)) for key in ("host", "port", "dbname")):
            raise FlowError(
                "FLOW_DATABASE_URL: this is not a valid PostgreSQL URL",
                code="BAD_SETTING",
                hint="write postgresql://USER:PASSWORD@HOST/NAME, with @, / and % in a password "
                "as %40, %2F and %25",
            )
        super().__init__(threads=CONNECTIONS)
        self._options: dict[str, Any] = DEFAULTS | given
        place = ":".join(str(given[key]) for key in ("host", "port") if key in given)
        self.description = f"PostgreSQL at {place or 'localhost'}/{given.get('dbname', '')}"
        self._connections: dict[object, Connection] = {}

    def exists(self) -> bool:
        return bool(self.execute("SELECT to_regclass('flow_format')", (), durable=False)[0][0])

    def create(self, statements: Sequence[str]) -> None:
        with self._connect() as connection:
            # Waiting inside the server would block the saver's CREATE INDEX CONCURRENTLY.
            while not _answer(connection, "SELECT pg_try_advisory_lock(%s)", SET_UP_LOCK):
                time.sleep(0.05)
            PostgresSaver(connection).setup()
            connection.execute(";".join(statements))

    def execute(self, sql: str, values: Sequence[object], *, durable: bool) -> list[Row]:
        def run(connection: Connection) -> list[Row]:
            with suppress(psycopg.errors.UniqueViolation):
                cursor = connection.execute(sql.replace("?", "%s"), values)
                return cursor.fetchall() if cursor.description else []
            return []

        return self._using(threading.get_ident(), run)

    def with_saver(self, work: Callable[[BaseCheckpointSaver[str]], T]) -> T:
        return self._using(threading.get_ident(), lambda each: work(PostgresSaver(each)))

    def hold(self) -> None:
        # Shared, so that a connection of ours that is yet to be found dead cannot keep us out.
        sql = "SELECT pg_advisory_lock_shared(%s)"
        self._using(self.holder, lambda each: _answer(each, sql, int(self.holder, 16)))

    def is_alive(self, holder: str) -> bool:
        # After a restart of the server, the living need a moment to take their locks again.
        sql = """SELECT NOT pg_try_advisory_xact_lock(?)
                 OR now() < pg_postmaster_start_time() + interval '5 seconds'"""
        return bool(self.execute(sql, [int(holder, 16)], durable=False)[0][0])

    def outage_in(self, error: Exception) -> str | None:
        refusals = (psycopg.errors.InsufficientPrivilege, psycopg.errors.ReadOnlySqlTransaction)
        if isinstance(error, (psycopg.OperationalError, *refusals)):
            return str(error).partition("\n")[0]
        return None

    def close(self) -> None:
        for connection in list(self._connections.values()):
            connection.close()

    def _using(self, owner: object, work: Callable[[Connection], T]) -> T:
        """Each owner keeps a connection. One that died while it was idle is replaced."""
        if (kept := self._connections.get(owner)) and not kept.closed:
            try:
                return work(kept)
            except psycopg.OperationalError:
                if not kept.closed:
                    raise
        self._connections[owner] = self._connect()
        return work(self._connections[owner])

    def _connect(self) -> Connection:
        connection = psycopg.connect(**self._options, autocommit=True)
        connection.execute(KEEP_ALIVE)
        return connection


def _answer(connection: Connection, sql: str, key: int) -> object:
    return connection.execute(sql, [key]).fetchall()[0][0]
