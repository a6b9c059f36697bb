"""Hearing that a run has changed: at once from this process, and by polling from any other."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from fanflow.runs.run import Run
from fanflow.runs.store.database import Database, retry_during_outage

POLL_SECONDS = 0.2


class Watch:
    """The latest that is known of one run: its revision, and the number of its last events."""

    def __init__(self) -> None:
        self.revision: float = 0
        self.events = 0
        self.saved: Run | None = None
        """As this process last saved it, which spares its followers a read."""
        self._moved = asyncio.Event()

    def move(self, revision: float, events: int) -> None:
        if revision > self.revision or events > self.events:
            self.revision, self.events = max(revision, self.revision), max(events, self.events)
            self._moved.set()
            self._moved.clear()

    async def until(self, reached: Callable[[], bool], timeout: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not reached():
                    await self._moved.wait()

    async def past(self, revision: int, timeout: float | None = None) -> None:
        await self.until(lambda: self.revision > revision, timeout)


class Changes:
    """A run is watched for as long as anyone keeps its Watch."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._watches: WeakValueDictionary[str, Watch] = WeakValueDictionary()

    def watch(self, run_id: str) -> Watch:
        return self._watches.setdefault(run_id, Watch())

    def tell(self, run_id: str, *, revision: float = 0, events: int = 0) -> None:
        if watch := self._watches.get(run_id):
            watch.move(revision, events)

    def tell_saved(self, run: Run) -> None:
        if watch := self._watches.get(run.id):
            watch.saved = run
            watch.move(run.revision, 0)

    async def poll(self) -> None:
        if ids := list(self._watches):
            with retry_during_outage():
                await self._look_at(ids)

    async def _look_at(self, ids: list[str]) -> None:
        rows = await self._database.query(
            f"""SELECT id, revision, (SELECT max(number) FROM flow_events WHERE run = flow_runs.id)
                FROM flow_runs WHERE id IN ({", ".join("?" * len(ids))})""",
            *ids,
        )
        found = {run_id: (revision, events) for run_id, revision, events in rows}
        for run_id in ids:
            revision, events = found.get(run_id, (math.inf, 0))  # Being removed is its last change.
            self.tell(run_id, revision=revision, events=events or 0)
