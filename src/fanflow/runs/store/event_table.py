"""The table of each run's events, from which any process can stream them, live or later."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

from fanflow.events import BranchEvent, Chunk, DraftChunk, Event, NodeEvent, TimedEvent
from fanflow.runs.run import Run
from fanflow.runs.store.database import Database, stored_json
from fanflow.runs.store.notifier import ChangeNotifier

BATCH_SECONDS = 0.03

# `leg` is the run's `resume_count` at the time of the batch.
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


class EventTable:
    """Reads and writes events, which are stored in numbered batches."""

    def __init__(self, database: Database, changes: ChangeNotifier) -> None:
        self._query = database.query
        self._changes = changes

    async def read(
        self, run_id: str, *, from_resume: int = 0, after: int = 0
    ) -> tuple[list[TimedEvent], int]:
        """Return a run's events, and the value of `after` that asks for later ones.

        Events from before the run's `resume_count` reached `from_resume` are left out.
        """
        sql = """SELECT number, leg, batch FROM flow_events
                 WHERE run = ? AND leg >= ? AND number > ? ORDER BY number"""
        rows = await self._query(sql, run_id, from_resume, after)
        events = [
            TimedEvent(moment, _TYPES[kind](**fields), resume_count)
            for _, resume_count, batch in rows
            for moment, kind, fields in json.loads(batch)
        ]
        return events, rows[-1][0] if rows else after

    @asynccontextmanager
    async def recording(self, run: Run) -> AsyncIterator[Callable[[Event], None]]:
        """Yield a listener that stores the run's events. All are stored before the block ends."""
        if not run.stores_events:
            yield lambda event: None
            return
        pending: list[TimedEvent] = []
        arrived, ended = asyncio.Event(), asyncio.get_running_loop().create_future()

        def record(event: Event) -> None:
            if isinstance(event, NodeEvent) and not run.policy.shows_event_details:
                event = NodeEvent(event.node, event.name, event.status)
            _append(pending, event)
            arrived.set()

        async def write() -> None:
            while pending or not ended.done():
                await arrived.wait()
                arrived.clear()
                batch, pending[:] = pending[:], []
                # The delay lets a branch be checkpointed before its end is reported.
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
            [(number,)] = await self._query(sql, run.id, run.resume_count, stored_json(batch))
            self._changes.notify(run.id, last_batch=number)


def _fields(event: Event) -> dict[str, object]:
    """Return the event's fields. Those that are None are left out, to save space."""
    return {name: value for name, value in vars(event).items() if value is not None}


def _append(events: list[TimedEvent], event: Event) -> None:
    """Append an event, joining consecutive chunks of the same text into one."""
    is_chunk = events and isinstance(event, Chunk | DraftChunk)
    if is_chunk and replace(events[-1].event, text=event.text) == event:
        event = replace(event, text=events.pop().event.text + event.text)
    events.append(TimedEvent(time.time(), event))
