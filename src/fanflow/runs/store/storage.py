"""Choosing a database from the settings, and opening it at a format that we know."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path

from fanflow.errors import FlowError, StorageError
from fanflow.extras import requiring_extra
from fanflow.runs.background import repeating
from fanflow.runs.identity import Identity
from fanflow.runs.run import new_id, now
from fanflow.runs.store.database import Database, Tables
from fanflow.runs.store.event_table import EVENT_TABLE, Events
from fanflow.runs.store.flow_table import FLOW_TABLE, Tenancy, enrol
from fanflow.runs.store.notifier import POLL_SECONDS, Changes
from fanflow.runs.store.run_table import RECEIPT_TABLE, RUN_TABLE, Runs
from fanflow.runs.store.usage_table import USAGE_TABLE, Usages
from fanflow.settings import Settings

FORMAT = 1


class Storage:
    """One flow's part of a database. `id` and `copy` together name it among all others."""

    def __init__(self, database: Database, database_id: str, tenancy: Tenancy) -> None:
        self.id = database_id + tenancy.id
        self.copy = tenancy.copy
        self.database = database
        self.changes = Changes(database)
        self.runs = Runs(database, self.changes, tenancy.id)
        self.events = Events(database, self.changes)
        self.usages = Usages(database)

    async def is_alive(self, holder: str) -> bool:
        return await self.database.call(partial(self.database.is_alive, holder))

    async def takes_writes(self) -> bool:
        """A full disk can still be read."""
        sql = "UPDATE flow_flows SET seen = ? WHERE id = ?"
        try:
            await self.database.query(sql, now(), self.runs.flow)
        except StorageError:
            return False
        return not (self.database.stalled or self.database.has_just_refused)


@asynccontextmanager
async def open_storage(settings: Settings, flow: Identity) -> AsyncIterator[Storage]:
    async with aclosing(_database(settings)) as database:
        await _has_our_format(database)
        await database.call(partial(database.create, _tables(database)))
        await database.call(database.hold)
        [(database_id,)] = await database.query("SELECT id FROM flow_format")
        storage = Storage(database, database_id, await enrol(database, flow))
        async with repeating(storage.changes.poll, POLL_SECONDS):
            yield storage


async def check_database(settings: Settings) -> str:
    """Say which database is in use, or raise why it cannot be. Nothing is created."""
    async with aclosing(_database(settings)) as database:
        if await _has_our_format(database):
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


async def _has_our_format(database: Database) -> bool:
    """False for a database that is yet to be set up."""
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
        "flow_receipts": RECEIPT_TABLE,
        "flow_usage": USAGE_TABLE,
        "flow_events": [each.format(serial_key=database.serial_key) for each in EVENT_TABLE],
    }
