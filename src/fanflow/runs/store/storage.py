"""Opens the database that the settings name, checking its format and creating its tables."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path

from fanflow.errors import FlowError, StorageError
from fanflow.extras import requiring_extra
from fanflow.runs.background import periodic_job
from fanflow.runs.identity import Identity
from fanflow.runs.run import new_id, now
from fanflow.runs.store.database import Database, Tables
from fanflow.runs.store.event_table import EVENT_TABLE, EventTable
from fanflow.runs.store.flow_table import FLOW_TABLE, Tenant, find_flow, register_flow
from fanflow.runs.store.notifier import POLL_SECONDS, ChangeNotifier
from fanflow.runs.store.run_table import IDEMPOTENCY_TABLE, RUN_TABLE, RunTable
from fanflow.runs.store.usage_table import USAGE_TABLE, UsageTable
from fanflow.settings import Settings

FORMAT = 1


class Storage:
    """One flow's part of a database. `id` and `copy_suffix` together are globally unique."""

    def __init__(self, database: Database, database_id: str, tenant: Tenant) -> None:
        self.id = database_id + tenant.id
        self.copy_suffix = tenant.copy_suffix
        self.database = database
        self.changes = ChangeNotifier(database)
        self.runs = RunTable(database, self.changes, tenant.id)
        self.events = EventTable(database, self.changes)
        self.usages = UsageTable(database)

    async def is_alive(self, holder: str) -> bool:
        """Return whether the process with this id is alive."""
        return await self.database.call(partial(self.database.is_alive, holder))

    async def is_writable(self) -> bool:
        """Return whether the database takes writes. A read would succeed on a full disk."""
        sql = "UPDATE flow_flows SET seen = ? WHERE id = ?"
        try:
            await self.database.query(sql, now(), self.runs.flow)
        except StorageError:
            return False
        return not (self.database.is_stalled or self.database.has_recent_failure)


@asynccontextmanager
async def open_storage(settings: Settings, flow: Identity) -> AsyncIterator[Storage]:
    """Open the flow's part of the database, setting up whatever is missing."""
    async with aclosing(_database(settings)) as database:
        await _check_format(database)
        await database.call(partial(database.create, _tables(database)))
        await database.call(database.take_liveness_lock)
        [(database_id,)] = await database.query("SELECT id FROM flow_format")
        storage = Storage(database, database_id, await register_flow(database, flow))
        async with periodic_job(storage.changes.poll, POLL_SECONDS):
            yield storage


@asynccontextmanager
async def reading_runs(settings: Settings, flow: Identity) -> AsyncIterator[RunTable | None]:
    """Yield the flow's runs, or None if it has none. This creates no database and adds no flow."""
    async with aclosing(_database(settings)) as database:
        tenant = None
        if await _check_format(database):
            await database.call(partial(database.create, _tables(database)))  # If it is older.
            tenant = await find_flow(database, flow)
        yield RunTable(database, ChangeNotifier(database), tenant.id) if tenant else None


async def check_database(settings: Settings) -> str:
    """Describe the database that is in use, or raise why it cannot be used. Create nothing."""
    async with aclosing(_database(settings)) as database:
        if await _check_format(database):
            return database.description
        is_kept = settings.database_url != "memory"
        return (
            f"{database.description}, {'to be set up by the first run' if is_kept else 'not kept'}"
        )


def _database(settings: Settings) -> Database:
    url = settings.database_url
    if url.startswith("postgresql://"):
        with requiring_extra("postgres", "FLOW_DATABASE_URL"):
            from fanflow.runs.store.postgres import Postgres
        return Postgres(url)
    from fanflow.runs.store.sqlite import Sqlite

    return Sqlite(None if url == "memory" else Path(url.removeprefix("sqlite:///")))


async def _check_format(database: Database) -> bool:
    """Return whether the database has been set up. Raise if its format is too new."""
    if not await database.call(partial(database.exists, _tables(database))):
        return False
    [(version,)] = await database.query("SELECT version FROM flow_format")
    if version > FORMAT:
        raise FlowError(
            f"{database.description} was written by a newer fanflow: "
            f"its format is {version}, and this one reads up to {FORMAT}",
            code="NEWER_FORMAT",
            hint="upgrade fanflow, or set FLOW_DATABASE_URL to another database",
        )
    return True


def _tables(database: Database) -> Tables:
    return {
        "flow_format": (
            "CREATE TABLE IF NOT EXISTS flow_format (version INTEGER NOT NULL, id TEXT NOT NULL)",
            f"""INSERT INTO flow_format SELECT {FORMAT}, '{new_id()}'
                WHERE NOT EXISTS (SELECT 1 FROM flow_format)""",
        ),
        "flow_flows": FLOW_TABLE,
        "flow_runs": RUN_TABLE,
        "flow_receipts": IDEMPOTENCY_TABLE,
        "flow_usage": USAGE_TABLE,
        "flow_events": [each.format(serial_key=database.serial_key) for each in EVENT_TABLE],
    }
