"""The table of what happened in each run, from which any process can stream it, then or later."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

from fanflow.events import BranchEvent, Chunk, DraftChunk, Event, NodeEvent, TimedEvent
from fanflow.runs.run import LOCAL, Run
from fanflow.runs.store.database import Database, stored_json
from fanflow.runs.store.notifier import Changes

BATCH_SECONDS = 0.03

EVENT_TABLE = (
    """CREATE TABLE IF NOT EXISTS flow_events (
        number {serial_key},
        run TEXT NOT NULL,
        leg INTEGER NOT NULL,
        batch TEXT NOT NULL
    )""",
    "CREATE INDEX IF NOT EXISTS flow_events_by_run ON flow_events (run, number)",
)

_TYPES: dict[str, type[Event]] = {
    "node": NodeEvent,
    "branch": BranchEvent,
    "chunk": Chunk,
    "draft": DraftChunk,
}
_KINDS = {cls: kind for kind, cls in _TYPES.items()}


class Events:
    def __init__(self, database: Database, changes: Changes) -> None:
        self._query = database.query
        self._changes = changes

    async def read(
        self, run_id: str, *, leg: int = 0, after: int = 0
    ) -> tuple[list[TimedEvent], int]:
        """A run's events from one leg on, and the `after` with which to ask for later ones."""
        sql = """SELECT number, leg, batch FROM flow_events
                 WHERE run = ? AND leg >= ? AND number > ? ORDER BY number"""
        rows = await self._query(sql, run_id, leg, after)
        events = [
            TimedEvent(moment, _TYPES[kind](**fields), own_leg)
            for _, own_leg, batch in rows
            for moment, kind, fields in json.loads(batch)
        ]
        return events, rows[-1][0] if rows else after

    @asynccontextmanager
    async def recording(self, run: Run) -> AsyncIterator[Callable[[Event], None]]:
        """A listener whose events are stored in batches, the last before the block ends."""
        pending: list[TimedEvent] = []
        arrived, ended = asyncio.Event(), asyncio.get_running_loop().create_future()

        def record(event: Event) -> None:
            if isinstance(event, NodeEvent) and run.caller != LOCAL:
                event = NodeEvent(event.node, event.name, event.status)  # No other is shown more.
            _add(pending, event)
            arrived.set()

        async def write() -> None:
            while pending or not ended.done():
                await arrived.wait()
                arrived.clear()
                batch, pending[:] = pending[:], []
                # Held a moment, so that a branch is checkpointed before it is said to have ended.
                await asyncio.wait([ended], timeout=BATCH_SECONDS)
                await self._write(run, batch)
                if ended.done():
                    arrived.set()

        writer = asyncio.create_task(write())
        try:
            yield record
        finally:
            ended.set_result(None)
            arrived.set()
            await writer

    async def _write(self, run: Run, events: list[TimedEvent]) -> None:
        if events:
            batch = [(each.time, _KINDS[type(each.event)], _fields(each.event)) for each in events]
            sql = "INSERT INTO flow_events (run, leg, batch) VALUES (?, ?, ?) RETURNING number"
            [(number,)] = await self._query(sql, run.id, run.leg, stored_json(batch))
            self._changes.tell(run.id, events=number)


def _fields(event: Event) -> dict[str, object]:
    """Without the empty ones, which an earlier release on the same database may not know."""
    return {name: value for name, value in vars(event).items() if value is not None}


def _add(events: list[TimedEvent], event: Event) -> None:
    """Pieces of one text that follow one another become one."""
    is_piece = events and isinstance(event, Chunk | DraftChunk)
    if is_piece and replace(events[-1].event, text=event.text) == event:
        event = replace(event, text=events.pop().event.text + event.text)
    events.append(TimedEvent(time.time(), event))
