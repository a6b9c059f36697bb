"""A server's runs in the background: taking them in, keeping them going, and setting them down."""

import asyncio
import contextvars
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from fanflow.calls.a2a.shielded import wait_for_shielded_tasks
from fanflow.errors import FlowError, StorageError
from fanflow.log import log
from fanflow.runs.background import repeating
from fanflow.runs.run import ACTIVE, LOCAL, TEMPORAL, Run
from fanflow.runs.runner import ABANDONED, STOP_WAIT
from fanflow.runs.store.database import retry_during_outage
from fanflow.runs.store.storage import Storage
from fanflow.settings import Settings

# Both in seconds.
SWEEP_PAUSE = 1.0
REFUSAL_LOG_PAUSE = 10.0


class Busy(FlowError):
    code = "BUSY"


class _Leg(NamedTuple):
    run_id: str
    number: int
    thread: str


class Dispatcher:
    def __init__(self, storage: Storage, settings: Settings) -> None:
        self.draining = self.stopped = False
        self._storage, self._settings, self._holder = storage, settings, storage.database.holder
        self._carry: Callable[[Run], Awaitable[object]] | None = None
        self._tasks: dict[asyncio.Task[None], _Leg] = {}
        self._admitting: list[str] = []
        self._followers = self._refusals = 0
        self._refusal_logged = -math.inf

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
                    await asyncio.wait_for(wait_for_shielded_tasks(), STOP_WAIT)

    async def admit(self, store: Callable[[Run], Awaitable[Run | None]], run: Run) -> Run | None:
        """Store a new or answered run if there is room, and start it if we are `running`."""
        is_shared = self._settings.temporal_address
        under_way = await self._storage.runs.active() if is_shared else self._tasks.values()
        if self.draining:
            raise Busy("the server is shutting down")
        self._check_room(run, [*(each.thread for each in under_way), *self._admitting])
        self._admitting.append(run.thread)
        try:
            stored = await store(run)
        finally:
            self._admitting.remove(run.thread)
        if stored:
            self._start(stored)
        return stored

    def _check_room(self, run: Run, threads: list[str]) -> None:
        """Runs that wait for their turn in a conversation get less than half of the places."""
        most = self._settings.max_runs
        if len(threads) >= most:
            raise self._refusal("the server has as many runs as it may")
        must_wait = run.state == "submitted" and run.thread in threads
        if must_wait and len(threads) - len(set(threads)) >= (most - 1) // 2:
            raise self._refusal("too many runs are waiting for their turn in a conversation")

    def _refusal(self, reason: str) -> Busy:
        self._refusals += 1
        if time.monotonic() > self._refusal_logged + REFUSAL_LOG_PAUSE:
            self._refusal_logged, most = time.monotonic(), self._settings.max_runs
            line = "refused a request (%d so far): %s; FLOW_MAX_RUNS is %d"
            log.warning(line, self._refusals, reason, most)
        return Busy(f"{reason}; try again shortly")

    @contextmanager
    def keeping_open(self) -> Iterator[None]:
        """For someone who follows a run, and whom `drain` waits for."""
        self._followers += 1
        try:
            yield
        finally:
            self._followers -= 1

    async def has_runs(self) -> bool:
        if self.draining:
            return False
        return any(each.holder == self._holder for each in await self._storage.runs.active())

    async def _sweep(self) -> None:
        """Take up the runs of processes that have died, and any of ours that nothing carries."""
        holders = {each.id: each.holder for each in await self._storage.runs.active()}
        others = {
            each for each in holders.values() if not each.startswith((self._holder, TEMPORAL))
        }
        dead = {holder for holder in others if not await self._storage.is_alive(holder)}
        carried = {leg.run_id for leg in self._tasks.values()}
        for run_id, holder in holders.items():
            if holder in dead or (holder == self._holder and run_id not in carried):
                await self._take_up(run_id, holder)

    async def _take_up(self, run_id: str, holder: str) -> None:
        runs = self._storage.runs
        run = await runs.get(run_id)
        if not (run and run.state in ACTIVE and run.holder == holder):
            return
        is_ours = holder == self._holder
        if run.caller == LOCAL and not is_ours:
            await runs.save(run.cancelled(ABANDONED))
        elif not self.draining:
            held = replace(run, holder=self._holder)
            if taken := run if is_ours else await runs.save(held, durable=False):
                self._start(taken)

    def _start(self, run: Run) -> None:
        leg = _Leg(run.id, run.leg, run.thread)
        if self._carry and leg not in self._tasks.values():
            # A run outlives the request that brought it, and must not keep that request's context.
            task = asyncio.create_task(_carry_out(self._carry, run), context=contextvars.Context())
            self._tasks[task] = leg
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
        with retry_during_outage(), suppress(StorageError):
            await carry(run)
    except Exception:
        log.exception("run %s was interrupted, and will be taken up again", run.id)
