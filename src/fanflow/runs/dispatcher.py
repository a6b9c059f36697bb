"""Executes a server's runs in the background, recovers those of dead processes, and drains them."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from fanflow.calls.a2a.shielded_task import wait_for_shielded_tasks
from fanflow.errors import StorageError
from fanflow.log import log
from fanflow.runs.admission import Busy, RunLimit
from fanflow.runs.background import CANCEL_WAIT_SECONDS, periodic_job
from fanflow.runs.run import ACTIVE, TEMPORAL, Run
from fanflow.runs.runner import ABANDONED
from fanflow.runs.store.database import retry_during_outage
from fanflow.runs.store.storage import Storage
from fanflow.settings import Settings

RECOVERY_SECONDS = 1.0  # The time between searches for runs to recover.

Execute = Callable[[Run], Awaitable[object]]
"""Executes a run that this process holds, or hands it over to a worker."""


class Dispatcher:
    """Keeps one background task for each active run that this process holds."""

    def __init__(self, storage: Storage, settings: Settings) -> None:
        self.draining = self.stopped = False
        self._storage, self._settings, self._holder = storage, settings, storage.database.holder
        self._limit = RunLimit(settings.max_runs)
        self._execute: Execute | None = None
        self._tasks: dict[asyncio.Task[None], _Job] = {}
        self._admitting: list[str] = []  # The threads of the runs that are being stored.
        self._followers = 0

    @asynccontextmanager
    async def running(self, execute: Execute) -> AsyncIterator[None]:
        """Inside this block, pass each admitted or recovered run to `execute`."""
        self._execute = execute
        async with periodic_job(self._recover_runs, RECOVERY_SECONDS):
            try:
                yield
            finally:
                await self._stop()
                with suppress(TimeoutError):
                    await asyncio.wait_for(wait_for_shielded_tasks(), CANCEL_WAIT_SECONDS)

    async def admit(self, store: Callable[[Run], Awaitable[Run | None]], run: Run) -> Run | None:
        """Store a new or answered run, or raise Busy. Inside `running`, also start it."""
        is_shared = self._settings.temporal_address
        active = await self._storage.runs.active() if is_shared else self._tasks.values()
        if self.draining:
            raise Busy("the server is shutting down")
        self._limit.check(run, [*(each.thread for each in active), *self._admitting])
        self._admitting.append(run.thread)
        try:
            stored = await store(run)
        finally:
            self._admitting.remove(run.thread)
        if stored:
            self._start(stored)
        return stored

    @contextmanager
    def delaying_drain(self) -> Iterator[None]:
        """Make `drain` wait for this block, in which a caller is following a run."""
        self._followers += 1
        try:
            yield
        finally:
            self._followers -= 1

    async def has_runs(self) -> bool:
        """Return whether this process holds an active run, and is not draining."""
        if self.draining:
            return False
        return any(each.holder == self._holder for each in await self._storage.runs.active())

    async def drain(self) -> None:
        """Refuse new runs, give the active ones FLOW_DRAIN_SECONDS to end, and then stop."""
        self.draining = True
        if self._tasks:
            seconds = self._settings.drain_seconds
            log.info("waiting up to %g s for the runs under way (%d)", seconds, len(self._tasks))
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.drain_seconds):
                while self._tasks or self._admitting or self._followers:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
        await self._stop()

    async def _recover_runs(self) -> None:
        """Recover the runs of dead processes, and any of this process's that have no task."""
        holders = {each.id: each.holder for each in await self._storage.runs.active()}
        others = {
            each for each in holders.values() if not each.startswith((self._holder, TEMPORAL))
        }
        dead = {holder for holder in others if not await self._storage.is_alive(holder)}
        started = {job.run_id for job in self._tasks.values()}
        for run_id, holder in holders.items():
            if holder in dead or (holder == self._holder and run_id not in started):
                await self._recover(run_id, holder)

    async def _recover(self, run_id: str, holder: str) -> None:
        runs = self._storage.runs
        run = await runs.get(run_id)
        if not (run and run.state in ACTIVE and run.holder == holder):
            return
        is_ours = holder == self._holder
        if not (is_ours or run.policy.recovers_runs):
            await runs.save(run.cancelled(ABANDONED))
        elif not self.draining:
            held = replace(run, holder=self._holder)
            if claimed := run if is_ours else await runs.save(held, durable=False):
                self._start(claimed)

    def _start(self, run: Run) -> None:
        job = _Job(run.id, run.resume_count, run.thread)
        if self._execute and job not in self._tasks.values():
            # A run outlives the request that started it, and must not keep that request's context.
            context = contextvars.Context()
            task = asyncio.create_task(_execute_logged(self._execute, run), context=context)
            self._tasks[task] = job
            task.add_done_callback(self._tasks.pop)

    async def _stop(self) -> None:
        """Cancel the tasks. Their runs stay in the database, for the next server to recover."""
        if not self.stopped:
            self.draining = self.stopped = self._storage.database.closing = True
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=CANCEL_WAIT_SECONDS)


class _Job(NamedTuple):
    run_id: str
    resume_count: int
    thread: str


async def _execute_logged(execute: Execute, run: Run) -> None:
    try:
        with retry_during_outage(), suppress(StorageError):
            await execute(run)
    except Exception:
        log.exception("run %s was interrupted, and will be tried again", run.id)
