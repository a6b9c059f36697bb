"""PostgreSQL, which processes on several machines may share."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from langgraph.checkpoint.base import BaseCheckpointSaver
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import ReadOnlySqlTransaction

from fanflow.errors import FlowError
from fanflow.runs.store.database import Database, Row, T, Tables
from fanflow.runs.store.postgres_saver import PRUNE, Connection, Waste, WholeSaver
from fanflow.runs.store.postgres_set_up import lacking_right, set_up

CONNECTIONS = 6
# Both in seconds. A process whose connection was dropped has the grace to take its lock again.
HOLD_PAUSE = 0.5
GRACE = 5.0
# Each side soon notices that the other's machine has gone, and the server then frees its locks.
DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 5, "tcp_user_timeout": 15_000}
KEEP_ALIVE = (
    "SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 4"
)
# The server reports these to a client whenever they change, so checking them costs no query.
READ_ONLY_FLAGS = ("default_transaction_read_only", "in_hot_standby")


class Postgres(Database):
    serial_key = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    writes_table = "checkpoint_writes"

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
        super().__init__()
        self._options: dict[str, Any] = DEFAULTS | given
        if any("," in str(given.get(key)) for key in ("host", "hostaddr")):
            # Otherwise the first host that answers is used, even if it is a standby.
            self._options.setdefault("target_session_attrs", "read-write")
        place = ":".join(str(given[key]) for key in ("host", "port") if key in given)
        self.description = f"PostgreSQL at {place or 'localhost'}/{given.get('dbname', '')}"
        self._threads = ThreadPoolExecutor(CONNECTIONS, "fanflow-database")
        self._connections: dict[object, Connection] = {}
        self._closed = threading.Event()
        self._waste = Waste()
        self._absences: dict[str, tuple[float, float]] = {}

    def submit(self, work: Callable[[], T]) -> Future[T]:
        return self._threads.submit(work)

    def exists(self, tables: Tables) -> bool:
        if right := self._on_this_thread(lambda connection: lacking_right(connection, tables)):
            raise self.unavailable(f"the role lacks {right}")
        return bool(self.execute("SELECT to_regclass('flow_format')", ())[0][0])

    def create(self, tables: Tables) -> None:
        with self._connect() as connection:
            set_up(connection, tables)

    def execute(self, sql: str, values: Sequence[object]) -> list[Row]:
        def run(connection: Connection) -> list[Row]:
            with suppress(psycopg.errors.UniqueViolation):
                cursor = connection.execute(sql.replace("?", "%s"), values)
                return cursor.fetchall() if cursor.description else []
            return []

        return self._on_this_thread(run)

    def with_saver(self, work: Callable[[BaseCheckpointSaver[str]], T]) -> T:
        return self._on_this_thread(lambda connection: work(WholeSaver(connection)))

    def prune(self, scope: str, values: Mapping[str, str]) -> None:
        sql = re.sub(r":(\w+)", r"%(\1)s", PRUNE.format(scope=scope))
        [(freed,)] = self._on_this_thread(lambda connection: connection.execute(sql, values))
        self._on_this_thread(lambda connection: self._waste.add(freed, connection))

    def site(self) -> str:
        # A copy is another database, and a restored dump has its row from another transaction.
        sql = """SELECT concat_ws('.', oid, flow_format.tableoid, flow_format.xmin)
                 FROM flow_format, pg_database WHERE datname = current_database()"""
        return str(self.execute(sql, ())[0][0])

    def hold(self) -> None:
        """A thread of its own keeps the lock, as a node may block the loop."""
        self._lock()
        threading.Thread(target=self._keep_lock, name="fanflow-lock", daemon=True).start()

    def _keep_lock(self) -> None:
        while not self._closed.wait(HOLD_PAUSE):
            kept = self._connections[self.holder]
            with suppress(psycopg.Error):
                self._lock()
            if kept.closed:  # What cut us off may have cut the others off again too.
                self._absences.clear()
        self._connections[self.holder].close()

    def _lock(self) -> None:
        # Shared, so that a connection of ours that is yet to be found dead cannot keep us out.
        sql = "SELECT pg_advisory_lock_shared(%s)"
        self._using(self.holder, lambda each: each.execute(sql, [int(self.holder, 16)]))

    def has_lock(self, holder: str) -> bool:
        return not self.execute("SELECT pg_try_advisory_xact_lock(?)", [int(holder, 16)])[0][0]

    def is_alive(self, holder: str) -> bool:
        """Until its lock has been seen free, again and again, for the whole of the grace."""
        has_lock, now = self.has_lock(holder), time.monotonic()
        first, last = self._absences.pop(holder, (now, now))
        if has_lock:
            return True
        if now - last > GRACE / 2:  # We were cut off too, or had no reason to look.
            first = now
        self._absences[holder] = (first, now)
        return now - first < GRACE

    def outage_in(self, error: Exception) -> str | None:
        refusals = (psycopg.errors.InsufficientPrivilege, ReadOnlySqlTransaction)
        if isinstance(error, (psycopg.OperationalError, *refusals)):
            return str(error).partition("\n")[0]
        return None

    def close(self) -> None:
        self._closed.set()
        self._threads.shutdown(wait=False, cancel_futures=True)
        for owner, connection in list(self._connections.items()):
            if owner != self.holder:
                connection.close()

    def _on_this_thread(self, work: Callable[[Connection], T]) -> T:
        return self._using(threading.get_ident(), work)

    def _using(self, owner: object, work: Callable[[Connection], T]) -> T:
        """Each owner keeps a connection. One that has died or become read-only is replaced."""
        if (kept := self._connections.get(owner)) and not kept.closed:
            try:
                with _closing_if_read_only(kept):
                    return work(kept)
            except (psycopg.OperationalError, ReadOnlySqlTransaction):
                if not kept.closed:
                    raise
        fresh = self._connections[owner] = self._connect()
        with _closing_if_read_only(fresh):
            return work(fresh)

    def _connect(self) -> Connection:
        connection = psycopg.connect(**self._options, autocommit=True)
        connection.execute(KEEP_ALIVE)
        return connection


@contextmanager
def _closing_if_read_only(connection: Connection) -> Iterator[None]:
    """Close a read-only connection after use, as it may stay so when the database is writable.

    That includes one that only reads or holds the lock: after a failover it is on the wrong server.
    """
    try:
        yield
    except ReadOnlySqlTransaction:  # A pooler, or a server before version 14, reports no flags.
        connection.close()
        raise
    if any(connection.info.parameter_status(flag) == "on" for flag in READ_ONLY_FLAGS):
        connection.close()
