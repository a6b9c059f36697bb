"""PostgreSQL's tables. Only the missing ones are created, so a role may do without CREATE."""

import time
from collections.abc import Iterable

from langgraph.checkpoint.postgres import PostgresSaver

from fanflow.runs.store.database import Tables
from fanflow.runs.store.postgres_saver import Connection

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
