"""The table of each run's usage so far. It is written as calls end, to survive a crash."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from fanflow.runs.store.database import Database
from fanflow.usage import NO_USAGE, Usage, as_fields, total

USAGE_TABLE = (
    """CREATE TABLE IF NOT EXISTS flow_usage (
        run TEXT PRIMARY KEY,
        calls INTEGER NOT NULL,
        nodes TEXT NOT NULL
    )""",
)


class UsageTable:
    """Writes runs' usage. `RunTable` reads it along with each run."""

    def __init__(self, database: Database) -> None:
        self._query = database.query

    @asynccontextmanager
    async def recording(
        self, run_id: str, by_node: dict[str, Usage]
    ) -> AsyncIterator[Callable[[str, Usage], None]]:
        """Yield a function that adds to `by_node`. All of it is stored before the block ends."""
        writer: asyncio.Task[None] | None = None

        def count(node: str, usage: Usage) -> None:
            nonlocal writer
            by_node[node] = by_node.get(node, NO_USAGE) + usage
            if not writer or writer.done():
                writer = asyncio.create_task(self._write_until_current(run_id, by_node))

        try:
            yield count
        finally:
            if writer:
                await writer

    async def _write_until_current(self, run_id: str, by_node: dict[str, Usage]) -> None:
        # A process that has lost the run must not overwrite its successor's higher count.
        sql = """INSERT INTO flow_usage VALUES (?, ?, ?) ON CONFLICT (run)
                 DO UPDATE SET calls = excluded.calls, nodes = excluded.nodes
                 WHERE excluded.calls >= flow_usage.calls"""
        stored: dict[str, Usage] = {}
        while stored != by_node:
            stored = dict(by_node)
            nodes = json.dumps({node: as_fields(usage) for node, usage in stored.items()})
            await self._query(sql, run_id, total(stored.values()).calls, nodes)
