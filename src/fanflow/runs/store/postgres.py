"""The PostgreSQL database, which processes on several machines may share."""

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
from psycopg.errors import LockNotAvailable, ReadOnlySqlTransaction

from fanflow.errors import FlowError
from fanflow.runs.store.database import Database, Row, T, Tables

Connection = psycopg.Connection[Any]

MAX_CONNECTIONS = 6  # The liveness lock uses one more connection.
LOCK_RENEWAL_SECONDS = 0.5
GRACE_SECONDS = 5.0  # How long a process whose connection was dropped has to take its lock again.
# With these, each side soon notices that the other's machine has gone, and the locks are freed.
CONNECT_OPTIONS = {"connect_timeout": 5, "keepalives_idle": 5, "tcp_user_timeout": 15_000}
KEEP_ALIVE = (
    "SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 4"
)
# The server reports these to a client whenever they change, so checking them costs no query.
READ_ONLY_FLAGS = ("default_transaction_read_only", "in_hot_standby")

SET_UP_LOCK = 0x66616E666C6F7721  # An advisory lock's key, larger than that of any liveness lock.
MIGRATIONS_TABLE = "checkpoint_migrations"
CHECKPOINT_TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
READ_ONLY_TABLES = ("flow_format", MIGRATIONS_TABLE)
# Pruning leaves few but large dead rows. By default, autovacuum waits until a fifth are dead.
AUTOVACUUM_OPTIONS = "autovacuum_vacuum_scale_factor = 0.01"

# Each value of the state is a row of its own, a blob, which several checkpoints may share.
PRUNE = """
    WITH steps AS (
        DELETE FROM checkpoints WHERE {scope} AND checkpoint_id < :checkpoint_id
    ), writes AS (
        DELETE FROM checkpoint_writes WHERE {scope} AND checkpoint_id < :checkpoint_id
    )
    DELETE FROM checkpoint_blobs WHERE {scope} AND (checkpoint_ns, channel, version) NOT IN (
        SELECT checkpoint_ns, key, value
        FROM checkpoints, jsonb_each_text(checkpoint -> 'channel_versions')
        WHERE {scope} AND checkpoint_id >= :checkpoint_id
    )"""


class Postgres(Database):
    """A PostgreSQL database, used through a pool of threads that each keep a connection."""

    serial_key = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    writes_table = "checkpoint_writes"

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:  # The error's text would repeat the URL, with its password.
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
        self._options: dict[str, Any] = CONNECT_OPTIONS | given
        if any("," in str(given.get(key)) for key in ("host", "hostaddr")):
            # Otherwise the first host that answers is used, even if it is a standby.
            self._options.setdefault("target_session_attrs", "read-write")
        place = ":".join(str(given[key]) for key in ("host", "port") if key in given)
        self.description = f"PostgreSQL at {place or 'localhost'}/{given.get('dbname', '')}"
        self._threads = ThreadPoolExecutor(MAX_CONNECTIONS, "fanflow-database")
        self._connections: dict[object, Connection] = {}
        self._closed = threading.Event()
        # For each process whose lock is free, when that was first and last seen.
        self._absences: dict[str, tuple[float, float]] = {}

    def submit(self, work: Callable[[], T]) -> Future[T]:
        return self._threads.submit(work)

    def exists(self, tables: Tables) -> bool:
        if privilege := self._on_this_thread(
            lambda connection: _missing_privilege(connection, tables)
        ):
            raise self.unavailable(f"the role lacks {privilege}")
        return bool(self.execute("SELECT to_regclass('flow_format')", ())[0][0])

    def create(self, tables: Tables) -> None:
        with self._connect() as connection:
            _set_up(connection, tables)

    def execute(self, sql: str, values: Sequence[object]) -> list[Row]:
        def run(connection: Connection) -> list[Row]:
            with suppress(psycopg.errors.UniqueViolation):
                cursor = connection.execute(sql.replace("?", "%s"), values)
                return cursor.fetchall() if cursor.description else []
            return []

        return self._on_this_thread(run)

    def with_saver(self, work: Callable[[BaseCheckpointSaver[str]], T]) -> T:
        return self._on_this_thread(lambda connection: work(_BlobSaver(connection)))

    def prune(self, scope: str, values: Mapping[str, str]) -> None:
        sql = re.sub(r":(\w+)", r"%(\1)s", PRUNE.format(scope=scope))
        self._on_this_thread(lambda connection: connection.execute(sql, values))

    def physical_id(self) -> str:
        # A copy has another oid, and in a restored dump the row comes from another transaction.
        sql = """SELECT concat_ws('.', oid, flow_format.tableoid, flow_format.xmin)
                 FROM flow_format, pg_database WHERE datname = current_database()"""
        return str(self.execute(sql, ())[0][0])

    def take_liveness_lock(self) -> None:
        self._lock()
        # The lock is renewed in a thread of its own, as a node may block the event loop.
        threading.Thread(target=self._keep_lock, name="fanflow-lock", daemon=True).start()

    def _keep_lock(self) -> None:
        while not self._closed.wait(LOCK_RENEWAL_SECONDS):
            kept = self._connections[self.holder]
            with suppress(psycopg.Error):
                self._lock()
            if kept.closed:  # The same fault may have disconnected the other processes.
                self._absences.clear()
        self._connections[self.holder].close()

    def _lock(self) -> None:
        # The lock is shared, so that our own dead connection cannot block it before it times out.
        sql = "SELECT pg_advisory_lock_shared(%s)"
        self._with_connection(self.holder, lambda each: each.execute(sql, [int(self.holder, 16)]))

    def _has_lock(self, holder: str) -> bool:
        return not self.execute("SELECT pg_try_advisory_xact_lock(?)", [int(holder, 16)])[0][0]

    def is_alive(self, holder: str) -> bool:
        """Return True until the process's lock has been seen free throughout the grace period."""
        has_lock, now = self._has_lock(holder), time.monotonic()
        first, last = self._absences.pop(holder, (now, now))
        if has_lock:
            return True
        if now - last > GRACE_SECONDS / 2:  # We were disconnected too, or were not checking.
            first = now
        self._absences[holder] = (first, now)
        return now - first < GRACE_SECONDS

    def outage_reason(self, error: Exception) -> str | None:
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
        return self._with_connection(threading.get_ident(), work)

    def _with_connection(self, owner: object, work: Callable[[Connection], T]) -> T:
        """Call `work` with the owner's connection, replacing one that is dead or read-only."""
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
    """Close a connection after the block if it has become read-only.

    It may stay read-only when the database is writable again. Even a connection that only reads or
    holds the liveness lock is closed, because after a failover it is on the wrong server.
    """
    try:
        yield
    except ReadOnlySqlTransaction:  # A pooler, or a server before version 14, reports no flags.
        connection.close()
        raise
    if any(connection.info.parameter_status(flag) == "on" for flag in READ_ONLY_FLAGS):
        connection.close()


@dataclass(frozen=True)
class _Blob:
    value: str | float


class _BlobSerializer(JsonPlusSerializer):
    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return super().dumps_typed(obj.value if isinstance(obj, _Blob) else obj)


_SERIALIZER = _BlobSerializer()


class _BlobSaver(PostgresSaver):
    """A saver that stores strings and floats as blobs.

    LangGraph's own puts them in JSONB, which refuses NUL, lone surrogates and NaN.
    """

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, serde=_SERIALIZER)

    def put(self, config: RunnableConfig, checkpoint: Checkpoint, *rest: Any) -> RunnableConfig:
        values = {
            key: _Blob(value) if isinstance(value, str | float) else value
            for key, value in checkpoint["channel_values"].items()
        }
        return super().put(config, {**checkpoint, "channel_values": values}, *rest)


def _set_up(connection: Connection, tables: Tables) -> None:
    """Create only the missing tables, so that a role needs no CREATE once they exist."""
    # Waiting inside the server would block the saver's CREATE INDEX CONCURRENTLY.
    while not _scalar(connection, "SELECT pg_try_advisory_lock(%s)", SET_UP_LOCK):
        time.sleep(0.05)
    if not _has_checkpoint_tables(connection):
        PostgresSaver(connection).setup()
    if missing := _missing_tables(connection, tables):
        connection.execute(";".join(each for name in missing for each in tables[name]))
    _tune_autovacuum(connection)


def _tune_autovacuum(connection: Connection) -> None:
    """Set autovacuum options on the checkpoint tables that the role owns and that have none."""
    sql = """SELECT pg_has_role(relowner, 'USAGE') AND reloptions IS NULL
             FROM pg_class WHERE oid = to_regclass(%s)"""
    for name in (each for each in CHECKPOINT_TABLES if _scalar(connection, sql, each)):
        # A table that is being vacuumed is left for the next start, which this must not delay.
        with suppress(LockNotAvailable), connection.transaction():
            connection.execute("SET LOCAL lock_timeout = '100ms'")
            connection.execute(f"ALTER TABLE {name} SET ({AUTOVACUUM_OPTIONS})")


def _missing_privilege(connection: Connection, tables: Tables) -> str | None:
    """Return a privilege that the role lacks, and needs in order to create or use the tables."""
    names = [*tables, MIGRATIONS_TABLE, *CHECKPOINT_TABLES]
    missing = _missing_tables(connection, names)
    if missing and not _scalar(connection, "SELECT has_schema_privilege(current_schema, 'CREATE')"):
        return f"CREATE in its schema, which has no table {missing[0]} yet"
    for name in (name for name in names if name not in missing):
        for privilege in (
            ("SELECT",) if name in READ_ONLY_TABLES else ("SELECT", "INSERT", "UPDATE", "DELETE")
        ):
            if not _scalar(connection, "SELECT has_table_privilege(%s, %s)", name, privilege):
                return f"{privilege} on the table {name}"
    return None


def _has_checkpoint_tables(connection: Connection) -> bool:
    if _missing_tables(connection, [MIGRATIONS_TABLE]):
        return False
    latest = len(PostgresSaver.MIGRATIONS) - 1
    return bool(_scalar(connection, f"SELECT max(v) >= %s FROM {MIGRATIONS_TABLE}", latest))


def _missing_tables(connection: Connection, names: Iterable[str]) -> list[str]:
    return [name for name in names if not _scalar(connection, "SELECT to_regclass(%s)", name)]


def _scalar(connection: Connection, sql: str, *values: object) -> object:
    return connection.execute(sql, values).fetchall()[0][0]
