"""Carrying out a stored run. `flow run`, the server and the worker all do it this way.

One log line for each run and each branch. They hold no question and no answer.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import replace

from opentelemetry import context, propagate

from fanflow.call_chain import CALL_CHAIN, current_call_chain
from fanflow.engine.failures import contain_exits
from fanflow.engine.flow_graph import FlowGraph
from fanflow.errors import Problem, StorageError
from fanflow.events import BranchEvent, Event, Watcher
from fanflow.log import log
from fanflow.runs.background import stop
from fanflow.runs.invoke import Invoker
from fanflow.runs.run import ACTIVE, LOCAL, Run
from fanflow.runs.store.checkpoints import Checkpoints
from fanflow.runs.store.storage import Storage
from fanflow.usage import total


class RunLog:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._subject = f"run {run.id}"
        self._started = time.monotonic()
        self._branches: dict[str, float] = {}

    def note(self, event: Event) -> None:
        if not isinstance(event, BranchEvent):
            return
        if event.status == "running":
            self._branches[event.source] = time.monotonic()
        else:
            started = self._branches.pop(event.source, time.monotonic())
            subject = f"{self._subject} branch {event.source}"
            _line(subject, event.status, started, "", event.error, event.at, event.hint)

    def end(self, run: Run) -> None:
        problem = run.problem
        details = (problem.message, problem.at, problem.hint) if problem else ()
        _line(self._subject, run.state, self._started, _used(run), *details)

    def stop(self) -> None:
        _line(self._subject, "stopped", self._started, _used(self._run))


def _used(run: Run) -> str:
    return f" ({total(run.usage.values())})" if run.usage else ""


def _line(subject: str, status: str, started: float, used: str, *details: str | None) -> None:
    reason = "; ".join(filter(None, details))
    # Quoted, as an agent's words could otherwise pass for lines of ours.
    ending = f": {reason!r}" if reason else ""
    log.info("%s %s in %.2f s%s%s", subject, status, time.monotonic() - started, used, ending)


MAX_TRIES = 3
# Both in seconds.
LAST_TRY_WAIT = 5.0
STOP_WAIT = 2.0  # For branches to tell their agents that they are cancelled.

ABANDONED = "the process that ran it has stopped"
SUPERSEDED = "a later message in the conversation took its place"
KEEPS_CRASHING = Problem(
    "TOO_MANY_TRIES",
    f"gave up after {MAX_TRIES} tries, each of which ended with the death of the process",
    "look for a node that runs out of memory, or that ends its process",
)


class Runner:
    """Each step is saved only if the run is as it was read, so no two processes both succeed."""

    def __init__(
        self,
        graph: FlowGraph,
        storage: Storage,
        listen: Callable[[Event], None] | None = None,
        *,
        wants_drafts: bool = False,
    ) -> None:
        self._storage = storage
        self._runs = storage.runs
        self._invoker = Invoker(graph, Checkpoints(storage.database, graph))
        self._listen, self._wants_drafts = listen, wants_drafts
        self._in_order, self._last_try = asyncio.Lock(), asyncio.Lock()

    async def finish(self, run: Run) -> Run:
        """Wait for the run's turn in its conversation, and take it to its end or to a pause."""
        awaited = None
        while True:
            run, ahead = await self.advance(run)
            if ahead is None:
                return run
            if ahead.id != awaited:
                awaited, level = ahead.id, logging.WARNING if run.caller == LOCAL else logging.INFO
                log.log(level, "waiting for run %s, which is earlier in the conversation", awaited)
            await self._storage.changes.watch(ahead.id).past(ahead.revision, timeout=1)
            run = await self._runs.latest(run)

    async def advance(self, run: Run) -> tuple[Run, Run | None]:
        """Go as far as can be now. Gives the run, and any other that it has to wait for."""
        ours = (run.holder, run.leg)
        while run.state in ACTIVE and (run.holder, run.leg) == ours:
            if run.state == "working":
                saved = await self._try(run)
            elif run.state == "cancelling":
                saved = await self._runs.save(run.cancelled())
            elif started := await self._runs.save_if_next(replace(run, state="working", tries=1)):
                saved = await self._to_its_end(started, resumes=False)
            elif ahead := await self._in_the_way_of(run):
                return run, ahead
            else:
                saved = None
            run = saved or await self._runs.latest(run)
        return run, None

    async def _in_the_way_of(self, run: Run) -> Run | None:
        while ahead := await self._runs.ahead_of(run):
            if ahead.state == "paused":
                await self._runs.save(ahead.cancelled(SUPERSEDED))
            elif ahead.caller == LOCAL and not await self._storage.is_alive(ahead.holder):
                await self._runs.save(ahead.cancelled(ABANDONED))
            else:
                return ahead
        return None

    async def _try(self, run: Run) -> Run | None:
        # After a crash the newest run, its likeliest cause, comes first and must not be overtaken.
        async with self._in_order if run.tries else nullcontext():
            checkpoint = await self._invoker.checkpoint_of(run)
        tries = run.tries if checkpoint == run.checkpoint else min(run.tries, 1)
        if tries >= MAX_TRIES:
            failed = replace(run, state="failed", problem=KEEPS_CRASHING)
            RunLog(run).end(failed)
            return await self._runs.save(failed)
        async with self._apart(tries == MAX_TRIES - 1):
            run = replace(run, tries=tries + 1, checkpoint=checkpoint)
            started = await self._runs.save(run, durable=False)
            return started and await self._to_its_end(started, resumes=bool(checkpoint))

    @asynccontextmanager
    async def _apart(self, is_last_try: bool) -> AsyncIterator[None]:
        """Last tries go one by one for a while, so that a crash takes no other run along."""
        async with AsyncExitStack() as stack:
            if is_last_try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(LAST_TRY_WAIT):
                        await stack.enter_async_context(self._last_try)
            yield

    async def _to_its_end(self, run: Run, resumes: bool) -> Run | None:
        """The graph is stopped if anyone changes the run, to cancel it or to take it over."""
        run = replace(run, usage=dict(run.usage))  # The leg adds to it, however it ends.
        run_log = RunLog(run)
        goes_on = asyncio.Event()  # In another process, or later.
        leg = asyncio.create_task(self._leg(run, resumes, run_log, goes_on))
        changed = asyncio.create_task(self._storage.changes.watch(run.id).past(run.revision))
        try:
            await asyncio.wait([leg, changed], return_when=asyncio.FIRST_COMPLETED)
            with suppress(StorageError):
                if not leg.done() and (await self._runs.latest(run)).state == "working":
                    goes_on.set()
        except asyncio.CancelledError:
            # A loop that is stopped by force cancels every task at once. That counts as a try.
            is_crash = changed.cancelling()
            if run.caller != LOCAL:
                goes_on.set()
            await stop(leg, changed)
            run_log.stop()
            if not is_crash:
                await self._set_down(run)
            raise
        await stop(leg, changed)
        if leg.cancelled():
            run_log.stop()
            return None
        run_log.end(leg.result())
        return await self._runs.save(leg.result())

    async def _leg(self, run: Run, resumes: bool, run_log: RunLog, goes_on: asyncio.Event) -> Run:
        # All three are for this task, and those that it starts.
        context.attach(propagate.extract(run.trace))
        current_call_chain.set(run.trace.get(CALL_CHAIN, ""))
        contain_exits()
        async with (
            self._storage.events.recording(run) as record,
            self._storage.usages.recording(run.id, run.usage) as count,
        ):

            def listen(event: Event) -> None:
                if goes_on.is_set() and getattr(event, "status", None) == "cancelled":
                    return
                for listener in filter(None, (record, run_log.note, self._listen)):
                    listener(event)

            watcher = Watcher(
                listen,
                wants_chunks=run.streams,
                wants_drafts=run.streams and self._wants_drafts,
                wants_details=run.caller == LOCAL,
                hides_errors=run.caller != LOCAL,
                count=count,
            )
            return await self._invoker.take(run, watcher, resumes=resumes)

    async def _set_down(self, run: Run) -> None:
        """Being shut down is not the run's fault. Nobody comes back for a local one."""
        if run.caller == LOCAL:
            run = run.cancelled(ABANDONED)
        with suppress(StorageError):
            await self._runs.save(replace(run, tries=run.tries - 1))
