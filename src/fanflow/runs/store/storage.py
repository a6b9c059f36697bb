"""Choosing a database from the settings, and opening it at a format that we know."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path

from fanflow.errors import FlowError
from fanflow.extras import needing_extra
from fanflow.runs.background import repeating
from fanflow.runs.run import new_id
from fanflow.runs.store.checkpoints import Checkpoints
from fanflow.runs.store.database import Database
from fanflow.runs.store.event_table import EVENT_TABLE, Events
from fanflow.runs.store.notifier import POLL_SECONDS, Changes
from fanflow.runs.store.run_table import RUN_TABLE, Runs
from fanflow.runs.store.usage_table import USAGE_TABLE, Usages
from fanflow.settings import Settings

FORMAT = 1


class Storage:
    """`id` names this database among all others."""

    def __init__(self, database: Database, id: str) -> None:
        self.id = id
        self.database = database
        self.changes = Changes(database)
        self.runs = Runs(database, self.changes)
        self.events = Events(database, self.changes)
        self.usages = Usages(database)
        self.checkpoints = Checkpoints(database)

    async def is_alive(self, holder: str) -> bool:
        return await self.database.call(partial(self.database.is_alive, holder))


@asynccontextmanager
async def open_storage(settings: Settings) -> AsyncIterator[Storage]:
    async with aclosing(_database(settings)) as database:
        await _has_our_format(database)
        await database.call(partial(database.create, _tables(database)))
        await database.call(database.hold)
        [(storage_id,)] = await database.query("SELECT id FROM flow_format")
        storage = Storage(database, storage_id)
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
        with needing_extra("postgres", "FLOW_DATABASE_URL"):
            from fanflow.runs.store.postgres import Postgres
        return Postgres(url)
    from fanflow.runs.store.sqlite import Sqlite

    return Sqlite(None if url == "memory" else Path(url.removeprefix("sqlite:///")))


async def _has_our_format(database: Database) -> bool:
    """False for a database that is yet to be set up."""
    if not await database.call(database.exists):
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


def _tables(database: Database) -> list[str]:
    return [
        "CREATE TABLE IF NOT EXISTS flow_format (version INTEGER NOT NULL, id TEXT NOT NULL)",
        f"""INSERT INTO flow_format SELECT {FORMAT}, '{new_id()}'
            WHERE NOT EXISTS (SELECT 1 FROM flow_format)""",
        *RUN_TABLE,
        *USAGE_TABLE,
        *(each.format(serial_key=database.serial_key) for each in EVENT_TABLE),
    ]
