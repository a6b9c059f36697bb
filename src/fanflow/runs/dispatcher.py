"""A server's runs in the background: taking them in, keeping them going, and setting them down."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import TypeVar

from fanflow.calls.a2a.lasting import lasting_work_done
from fanflow.errors import FlowError, StorageError
from fanflow.log import log
from fanflow.runs.background import repeating
from fanflow.runs.run import ACTIVE, LOCAL, TEMPORAL, Run
from fanflow.runs.runner import ABANDONED, STOP_WAIT
from fanflow.runs.store.database import patiently
from fanflow.runs.store.storage import Storage
from fanflow.settings import Settings

SWEEP_PAUSE = 1.0  # Seconds.

Stored = TypeVar("Stored", bound=Run | None)


class Busy(FlowError):
    code = "BUSY"


class Dispatcher:
    def __init__(self, storage: Storage, settings: Settings) -> None:
        self.draining = self.stopped = False
        self._storage, self._settings, self._holder = storage, settings, storage.database.holder
        self._carry: Callable[[Run], Awaitable[object]] | None = None
        self._tasks: dict[asyncio.Task[None], tuple[str, int]] = {}
        self._admitting = self._followers = 0

    @asynccontextmanager
    async def running(self, carry: Callable[[Run], Awaitable[object]]) -> AsyncIterator[None]:
        """`carry` takes a run that this process holds, to its end or to whoever will see to it."""
        self._carry = carry
        async with repeating(self._sweep, SWEEP_PAUSE):
            try:
                yield
            finally:
                await self._stop()
                with suppress(TimeoutError):
                    await asyncio.wait_for(lasting_work_done(), STOP_WAIT)

    async def admit(self, store: Callable[[Run], Awaitable[Stored]], run: Run) -> Stored:
        """Store a new or answered run if there is room, and start it if we are `running`."""
        is_shared = self._settings.temporal_address
        running = len(await self._storage.runs.holders() if is_shared else self._tasks)
        if self.draining:
            raise Busy("the server is shutting down")
        if running + self._admitting >= self._settings.max_runs:
            raise Busy("the server has as many runs as it may; try again shortly")
        self._admitting += 1
        try:
            stored = await store(run)
        finally:
            self._admitting -= 1
        if isinstance(stored, Run):
            self._start(stored)
        return stored

    @contextmanager
    def keeping_open(self) -> Iterator[None]:
        """For someone who follows a run, and whom `drain` waits for."""
        self._followers += 1
        try:
            yield
        finally:
            self._followers -= 1

    async def has_runs(self) -> bool:
        return not self.draining and self._holder in (await self._storage.runs.holders()).values()

    async def _sweep(self) -> None:
        """Take up the runs of processes that have died, and any of ours that nothing carries."""
        await self._storage.database.call(self._storage.database.hold)
        holders = await self._storage.runs.holders()
        others = {
            each for each in holders.values() if not each.startswith((self._holder, TEMPORAL))
        }
        dead = {holder for holder in others if not await self._storage.is_alive(holder)}
        carried = {run_id for run_id, _ in self._tasks.values()}
        for run_id, holder in holders.items():
            if holder in dead or (holder == self._holder and run_id not in carried):
                await self._take_up(run_id, holder)

    async def _take_up(self, run_id: str, holder: str) -> None:
        runs = self._storage.runs
        run = await runs.get(run_id)
        if self.draining or not (run and run.state in ACTIVE and run.holder == holder):
            return
        if holder == self._holder:
            self._start(run)
        elif run.caller == LOCAL:
            await runs.save(run.cancelled(ABANDONED))
        elif run := await runs.save(replace(run, holder=self._holder), durable=False):
            self._start(run)

    def _start(self, run: Run) -> None:
        if self._carry and (run.id, run.leg) not in self._tasks.values():
            # A run outlives the request that brought it, and must not keep that request's context.
            task = asyncio.create_task(_carry_out(self._carry, run), context=contextvars.Context())
            self._tasks[task] = (run.id, run.leg)
            task.add_done_callback(self._tasks.pop)

    async def drain(self) -> None:
        """Take no more runs, and give those under way a while to end."""
        self.draining = True
        if self._tasks:
            seconds = self._settings.drain_seconds
            log.info("waiting up to %g s for the runs under way (%d)", seconds, len(self._tasks))
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.drain_seconds):
                while self._tasks or self._admitting or self._followers:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
        await self._stop()

    async def _stop(self) -> None:
        """Leave what is unfinished in the database, for the next server to take up."""
        if not self.stopped:
            self.draining = self.stopped = self._storage.database.closing = True
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=STOP_WAIT)


async def _carry_out(carry: Callable[[Run], Awaitable[object]], run: Run) -> None:
    try:
        with patiently(), suppress(StorageError):
            await carry(run)
    except Exception:
        log.exception("run %s was interrupted, and will be taken up again", run.id)
