"""Notifies waiting tasks that a run has changed, at once in this process or else by polling."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from fanflow.runs.run import Run
from fanflow.runs.store.database import Database, retry_during_outage

POLL_SECONDS = 0.2


class Watch:
    """One run's latest known revision and batch of events, which a task can wait on."""

    def __init__(self) -> None:
        self.revision: float = 0
        self.last_batch = 0
        self.saved: Run | None = None
        """The run as this process last saved it, which spares its followers a query."""
        self._updated = asyncio.Event()

    def update(self, revision: float, last_batch: int) -> None:
        """Record a newer revision or batch, and wake the waiting tasks."""
        if revision > self.revision or last_batch > self.last_batch:
            self.revision = max(revision, self.revision)
            self.last_batch = max(last_batch, self.last_batch)
            self._updated.set()
            self._updated.clear()

    async def wait_until(self, reached: Callable[[], bool], timeout: float | None = None) -> None:
        """Wait until `reached()` is true, or for `timeout` seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not reached():
                    await self._updated.wait()

    async def wait_past(self, revision: int, timeout: float | None = None) -> None:
        """Wait until the run has a later revision, or for `timeout` seconds."""
        await self.wait_until(lambda: self.revision > revision, timeout)


class ChangeNotifier:
    """Keeps each Watch up to date for as long as anything refers to it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._watches: WeakValueDictionary[str, Watch] = WeakValueDictionary()

    def watch(self, run_id: str) -> Watch:
        """Return the run's Watch."""
        return self._watches.setdefault(run_id, Watch())

    def notify(self, run_id: str, *, revision: float = 0, last_batch: int = 0) -> None:
        """Report a run's new revision or batch of events."""
        if watch := self._watches.get(run_id):
            watch.update(revision, last_batch)

    def notify_saved(self, run: Run) -> None:
        """Report a run that this process has just saved."""
        if watch := self._watches.get(run.id):
            watch.saved = run
            watch.update(run.revision, 0)

    async def poll(self) -> None:
        """Look in the database for other processes' changes to the watched runs."""
        if ids := list(self._watches):
            with retry_during_outage():
                await self._poll_runs(ids)

    async def _poll_runs(self, ids: list[str]) -> None:
        rows = await self._database.query(
            f"""SELECT id, revision, (SELECT max(number) FROM flow_events WHERE run = flow_runs.id)
                FROM flow_runs WHERE id IN ({", ".join("?" * len(ids))})""",
            *ids,
        )
        found = {run_id: (revision, batch) for run_id, revision, batch in rows}
        for run_id in ids:
            revision, batch = found.get(run_id, (math.inf, 0))  # Removal is a run's last change.
            self.notify(run_id, revision=revision, last_batch=batch or 0)
