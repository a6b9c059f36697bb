"""The runs of one server: taking them in, keeping them going, and setting them down at the end."""

import asyncio
import contextvars
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from fanflow.calls.a2a.lasting import lasting_work_done
from fanflow.engine.flow_graph import FlowGraph
from fanflow.errors import FlowError
from fanflow.runs.background import repeating
from fanflow.runs.following import Follower
from fanflow.runs.logs import log
from fanflow.runs.retention import removing_expired
from fanflow.runs.run import ACTIVE, FINISHED, LOCAL, TEMPORAL, Run
from fanflow.runs.runner import ABANDONED, STOP_WAIT, Runner
from fanflow.runs.store.database import StorageError, patiently
from fanflow.runs.store.event_table import Timed
from fanflow.runs.store.storage import Storage, needing_extra, open_storage
from fanflow.settings import Settings

SWEEP_PAUSE = 1.0  # Seconds.


class Busy(FlowError):
    code = "BUSY"


@asynccontextmanager
async def open_service(graph: FlowGraph, settings: Settings) -> AsyncIterator["Service"]:
    if settings.temporal_address:
        with needing_extra("temporal", "FLOW_TEMPORAL_ADDRESS"):
            from fanflow.runs.temporal.queue import connect_queue
    async with open_storage(settings) as storage:
        if settings.temporal_address:
            queue = await connect_queue(settings.temporal_address, storage)
            service = Service(storage, settings, queue.hand_over)
        else:
            service = Service(storage, settings, Runner(graph, storage).finish)
        async with (
            repeating(service.sweep, SWEEP_PAUSE),
            removing_expired(storage, settings.retention_days),
        ):
            try:
                yield service
            finally:
                await service.stop()
                with suppress(TimeoutError):
                    await asyncio.wait_for(lasting_work_done(), STOP_WAIT)


class Service:
    """`carry` takes a run that this process holds, to its end or to whoever will see to it."""

    def __init__(
        self, storage: Storage, settings: Settings, carry: Callable[[Run], Awaitable[object]]
    ) -> None:
        self.storage = storage
        self.settings = settings
        self.holder = storage.database.holder
        self.draining = False
        self._carry = carry
        self._tasks: dict[asyncio.Task[None], tuple[str, int]] = {}
        self._admitting = 0
        self._followers = 0
        self._stopped = False

    async def accept(self, run: Run) -> Run | None:
        """Store a new or answered run, and start it. None if someone else changed it first."""
        runs = self.storage.runs
        running = len(await runs.holders() if self.settings.temporal_address else self._tasks)
        if self.draining:
            raise Busy("the server is shutting down")
        if running + self._admitting >= self.settings.max_runs:
            raise Busy("the server has as many runs as it may; try again shortly")
        self._admitting += 1
        try:
            stored = await (runs.save(run) if run.leg else runs.add(run))
        finally:
            self._admitting -= 1
        if stored:
            self._start(stored)
        return stored

    async def cancel(self, run: Run) -> Run:
        """The run as it then stands, which is not cancelled if it ended first."""
        runs, watch = self.storage.runs, self.storage.changes.watch(run.id)
        while run.state not in (*FINISHED, "cancelling"):
            asked = replace(run, state="cancelling") if run.state == "working" else run.cancelled()
            run = await runs.save(asked) or await runs.latest(run)
        if run.state == "cancelling":
            await watch.past(run.revision, STOP_WAIT)
        return run

    async def follow(self, run: Run, *, events: bool) -> AsyncGenerator[Run | Timed]:
        """The run at each change of state, and its events, until it pauses or ends or we stop."""
        follower = Follower(self.storage, run, events=events)
        self._followers += 1
        try:
            while follower.run.state in ("submitted", "working") and not self._stopped:
                for news in await follower.news():
                    yield news
        finally:
            self._followers -= 1

    async def sweep(self) -> None:
        """Take up the runs of processes that have died, and any of ours that nothing carries."""
        await self.storage.database.call(self.storage.database.hold)
        holders = await self.storage.runs.holders()
        others = {each for each in holders.values() if not each.startswith((self.holder, TEMPORAL))}
        dead = {holder for holder in others if not await self.storage.is_alive(holder)}
        carried = {run_id for run_id, _ in self._tasks.values()}
        for run_id, holder in holders.items():
            if holder in dead or (holder == self.holder and run_id not in carried):
                await self._take_up(run_id, holder)

    async def _take_up(self, run_id: str, holder: str) -> None:
        runs = self.storage.runs
        run = await runs.get(run_id)
        if self.draining or not (run and run.state in ACTIVE and run.holder == holder):
            return
        if holder == self.holder:
            self._start(run)
        elif run.caller == LOCAL:
            await runs.save(run.cancelled(ABANDONED))
        elif run := await runs.save(replace(run, holder=self.holder), durable=False):
            self._start(run)

    def _start(self, run: Run) -> None:
        if (run.id, run.leg) not in self._tasks.values():
            # A run outlives the request that brought it, and must not keep that request's context.
            task = asyncio.create_task(self._carry_out(run), context=contextvars.Context())
            self._tasks[task] = (run.id, run.leg)
            task.add_done_callback(self._tasks.pop)

    async def _carry_out(self, run: Run) -> None:
        try:
            with patiently(), suppress(StorageError):
                await self._carry(run)
        except Exception:
            log.exception("run %s was interrupted, and will be taken up again", run.id)

    async def drain(self) -> None:
        """Take no more runs, and give those under way a while to end."""
        self.draining = True
        if self._tasks:
            seconds = self.settings.drain_seconds
            log.info("waiting up to %g s for the runs under way (%d)", seconds, len(self._tasks))
        with suppress(TimeoutError):
            async with asyncio.timeout(self.settings.drain_seconds):
                while self._tasks or self._admitting or self._followers:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
        await self.stop()

    async def stop(self) -> None:
        """Leave what is unfinished in the database, for the next server to take up."""
        if not self._stopped:
            self.draining = self._stopped = self.storage.database.closing = True
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=STOP_WAIT)
