"""PostgreSQL, which processes on several machines may share.

Checkpoints in PostgreSQL, where each value of the state is a row of its own: a blob.

PostgreSQL's tables. Only the missing ones are created, so a role may do without CREATE.
"""

import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psycopg
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, Checkpoint
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import ReadOnlySqlTransaction

from fanflow.errors import FlowError
from fanflow.runs.store.database import Database, Row, T, Tables

Connection = psycopg.Connection[Any]

PRUNE = """
    WITH steps AS (
        DELETE FROM checkpoints WHERE {scope} AND checkpoint_id < :checkpoint_id
    ), writes AS (
        DELETE FROM checkpoint_writes WHERE {scope} AND checkpoint_id < :checkpoint_id
        RETURNING pg_column_size(blob) AS size
    ), blobs AS (
        DELETE FROM checkpoint_blobs WHERE {scope} AND (checkpoint_ns, channel, version) NOT IN (
            SELECT checkpoint_ns, key, value
            FROM checkpoints, jsonb_each_text(checkpoint -> 'channel_versions')
            WHERE {scope} AND checkpoint_id >= :checkpoint_id
        ) RETURNING pg_column_size(blob) AS size
    )
    SELECT coalesce(sum(size), 0) FROM (TABLE writes UNION ALL TABLE blobs) AS freed"""
VACUUM = "VACUUM (SKIP_LOCKED) checkpoints, checkpoint_writes, checkpoint_blobs"
# Both in bytes. A run waits for its vacuum, so a larger table is left to autovacuum.
LEAST_TO_VACUUM = 2**19
LARGEST_TO_VACUUM = 2**28


class Waste:
    """What pruning has freed. A long conversation would outrun autovacuum, and bloat the files."""

    def __init__(self) -> None:
        self._bytes = 0
        self._enough: float = LEAST_TO_VACUUM

    def add(self, freed: int, connection: Connection) -> None:
        """For a role that does not own the tables, VACUUM does nothing."""
        self._bytes += freed
        if self._bytes <= self._enough:
            return
        [(size,)] = connection.execute("SELECT pg_total_relation_size('checkpoint_blobs')")
        self._enough = max(LEAST_TO_VACUUM, size / 4)
        if self._bytes > self._enough:
            self._bytes = 0
            if size < LARGEST_TO_VACUUM:
                connection.execute(VACUUM)


@dataclass(frozen=True)
class _Blob:
    value: str | float


class _Unwrapping(JsonPlusSerializer):
    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return super().dumps_typed(obj.value if isinstance(obj, _Blob) else obj)


_SERIALIZER = _Unwrapping()


class WholeSaver(PostgresSaver):
    """LangGraph's puts texts and floats in JSONB, which refuses NUL, a lone surrogate and NaN."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, serde=_SERIALIZER)

    def put(self, config: RunnableConfig, checkpoint: Checkpoint, *rest: Any) -> RunnableConfig:
        values = {
            key: _Blob(value) if isinstance(value, str | float) else value
            for key, value in checkpoint["channel_values"].items()
        }
        return super().put(config, {**checkpoint, "channel_values": values}, *rest)


SET_UP_LOCK = 0x66616E666C6F7721  # Longer than any holder's.
VERSIONS = "checkpoint_migrations"
SAVERS_TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
ONLY_READ = ("flow_format", VERSIONS)


def set_up(connection: Connection, tables: Tables) -> None:
    # Waiting inside the server would block the saver's CREATE INDEX CONCURRENTLY.
    while not _answer(connection, "SELECT pg_try_advisory_lock(%s)", SET_UP_LOCK):
        time.sleep(0.05)
    if not _has_savers_tables(connection):
        PostgresSaver(connection).setup()
    if missing := _missing(connection, tables):
        connection.execute(";".join(each for name in missing for each in tables[name]))


def lacking_right(connection: Connection, tables: Tables) -> str | None:
    """One that the role needs in order to set up the tables, or to use them."""
    names = [*tables, VERSIONS, *SAVERS_TABLES]
    missing = _missing(connection, names)
    if missing and not _answer(connection, "SELECT has_schema_privilege(current_schema, 'CREATE')"):
        return f"CREATE in its schema, which has no table {missing[0]} yet"
    for name in (name for name in names if name not in missing):
        for right in ("SELECT",) if name in ONLY_READ else ("SELECT", "INSERT", "UPDATE", "DELETE"):
            if not _answer(connection, "SELECT has_table_privilege(%s, %s)", name, right):
                return f"{right} on the table {name}"
    return None


def _has_savers_tables(connection: Connection) -> bool:
    if _missing(connection, [VERSIONS]):
        return False
    latest = len(PostgresSaver.MIGRATIONS) - 1
    return bool(_answer(connection, f"SELECT max(v) >= %s FROM {VERSIONS}", latest))


def _missing(connection: Connection, names: Iterable[str]) -> list[str]:
    return [name for name in names if not _answer(connection, "SELECT to_regclass(%s)", name)]


def _answer(connection: Connection, sql: str, *values: object) -> object:
    return connection.execute(sql, values).fetchall()[0][0]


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
