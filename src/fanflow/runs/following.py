"""Keeping up with a run, in whichever process it runs."""

import asyncio

from fanflow.errors import StorageError
from fanflow.events import Timed
from fanflow.runs.run import Run
from fanflow.runs.store.storage import Storage

GLANCE = 0.25  # Seconds.


class Follower:
    """With `events`, it starts from the first event since the run's last pause."""

    def __init__(self, storage: Storage, run: Run, *, events: bool) -> None:
        self.run = run
        self._storage = storage
        self._watch = storage.changes.watch(run.id)
        self._wants_events = events
        self._leg = run.leg
        self._seen = 0

    async def news(self) -> list[Run | Timed]:
        """New events, and then the run if its state has changed. Nothing, after a short wait."""
        await self._watch.until(self._has_news, GLANCE)
        if self._storage.database.stalled:
            message = f"the database is unavailable; task {self.run.id} goes on when it is back"
            raise StorageError(message)
        try:
            return await self._read() if self._has_news() else []
        except StorageError:
            await asyncio.sleep(GLANCE)
            return []

    def _has_news(self) -> bool:
        return self._has_changed() or (self._wants_events and self._watch.events > self._seen)

    def _has_changed(self) -> bool:
        return self._watch.revision > self.run.revision

    async def _read(self) -> list[Run | Timed]:
        # The run comes first: by the time it has ended, all its events are stored.
        latest = await self._latest() if self._has_changed() else self.run
        events = await self._new_events() if self._wants_events else []
        before, self.run = self.run, latest
        return [*events, latest] if latest.state != before.state else [*events]

    async def _latest(self) -> Run:
        saved = self._watch.saved
        if saved and saved.revision == self._watch.revision:
            return saved
        return await self._storage.runs.latest(self.run)

    async def _new_events(self) -> list[Timed]:
        known = self._watch.events  # Which may be those of an earlier leg.
        events, last = await self._storage.events.read(self.run.id, leg=self._leg, after=self._seen)
        self._seen = max(last, known)
        return events
