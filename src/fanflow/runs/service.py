"""`open_flow`, and the `Service` that it gives, through which every run is started and read."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from fanflow.calls.preload import preload_callees
from fanflow.engine.flow_graph import FlowGraph, check_prices, served_inputs
from fanflow.engine.input_output import check_inputs
from fanflow.errors import FlowError, Problem, StorageError
from fanflow.events import Event, TimedEvent
from fanflow.extras import requiring_extra
from fanflow.log import log, show_logs
from fanflow.project import flow_name_and_id
from fanflow.runs.admission import (
    Busy,
    RetryKey,
    idempotency_key,
    is_in_retry_window,
    is_retried_answer,
    join_call_chain,
)
from fanflow.runs.background import CANCEL_WAIT_SECONDS
from fanflow.runs.dispatcher import Dispatcher, Execute
from fanflow.runs.identity import Identity, identity_of
from fanflow.runs.invoke import BuildGraph, load_flow
from fanflow.runs.retention import remove_expired, removing_expired
from fanflow.runs.run import ACTIVE, FINISHED, TEMPORAL, Message, Run, RunFilter, new_id
from fanflow.runs.runner import Runner
from fanflow.runs.store.database import retry_during_outage
from fanflow.runs.store.storage import Storage, check_database, open_storage
from fanflow.settings import Settings, misspelt_settings

if TYPE_CHECKING:
    from fanflow.runs.temporal.queue import Queue

__all__ = ["NoSuchRun", "NotWaiting", "QuestionChanged", "Service", "check_database", "open_flow"]

POLL_SECONDS = 0.25  # How often a waiting caller checks for an outage or a shutdown.


class NoSuchRun(FlowError):
    """The run does not exist, or belongs to another caller."""


class NotWaiting(FlowError):
    """A run was given an answer, and has no open question."""


class QuestionChanged(NotWaiting):
    """A run was given an answer to a question that is no longer the open one."""


@asynccontextmanager
async def open_flow(
    build_graph: BuildGraph,
    settings: Settings,
    identity: Identity | None = None,
    *,
    served: bool = False,
    use_temporal: bool = True,
    wants_drafts: bool = False,
) -> AsyncIterator["Service"]:
    """Build a flow's graph, open its database, and load what its calls need.

    `identity` is by default that of the current project. If the flow is `served`, a request's data
    may set only the graph's `inputs`. Without `use_temporal`, runs stay in this process whatever
    the settings say. With `wants_drafts`, a streaming run reports every node's text as it comes.
    """
    graph = await load_flow(build_graph, settings)
    show_logs()  # Called after the user's code, which may have set up logging itself.
    for warning in misspelt_settings() if served else ():
        log.warning("%s", warning)
    identity = identity or identity_of(*flow_name_and_id(), settings)
    inputs = served_inputs(graph) if served else None
    if settings.max_cost is not None:
        check_prices(graph)
    if not use_temporal:
        settings = settings.model_copy(update={"temporal_address": None})
    if settings.temporal_address:
        with requiring_extra("temporal", "FLOW_TEMPORAL_ADDRESS"):
            import temporalio  # noqa: F401
    async with open_storage(settings, identity) as storage:
        if not (served and settings.temporal_address):  # Such a server leaves the calls to workers.
            await preload_callees()
        yield Service(graph, identity, storage, settings, inputs=inputs, wants_drafts=wants_drafts)


class Service:
    """Starts, answers, follows and cancels the runs of one flow, on behalf of named callers.

    A stored run is executed by `execute`, or in the background inside `serving`, or by a worker.
    """

    def __init__(
        self,
        graph: FlowGraph,
        identity: Identity,
        storage: Storage,
        settings: Settings,
        *,
        inputs: Sequence[str] | None,
        wants_drafts: bool,
    ) -> None:
        self.graph, self.identity, self.settings, self.inputs = graph, identity, settings, inputs
        self.dispatcher = Dispatcher(storage, settings)
        self._runner = Runner(graph, storage, wants_drafts=wants_drafts, max_cost=settings.max_cost)
        self._storage, self._runs, self.holder = storage, storage.runs, storage.database.holder

    def add_listener(self, listener: Callable[[Event], None]) -> None:
        """Call `listener` with each event of the runs that this process executes."""
        self._runner.listeners.append(listener)

    async def start(
        self,
        caller: str,
        message: Message,
        conversation: str | None = None,
        *,
        key: RetryKey | None = None,
        **fields: Any,
    ) -> Run:
        """Store a new run, or for a retry, return the run that the first request started.

        A retry is known by its `key`, or else by its message.
        `fields` are the run's `streams`, `stores_events`, `trace` and `max_cost`, which is by
        default FLOW_MAX_COST.
        """
        if self.inputs is not None:
            check_inputs(message.data, self.inputs)
        context_id = conversation or new_id()
        run = Run(caller=caller, context_id=context_id, messages=[message], holder=self.holder)
        fields = {"max_cost": self.settings.max_cost, **fields}
        run = self._join_call_chain(replace(run, flow=self._runs.flow, **fields))
        digest, is_new = idempotency_key(run, conversation, key), bool(key and not key.may_be_retry)
        add = partial(self._runs.add, idempotency_key=digest, takes_key=is_new)
        try:
            stored = await self.dispatcher.admit(add, run) or await self._runs.get_by_key(digest)
        except Busy:
            stored = None if is_new else await self._runs.get_by_key(digest)
            if not (stored and is_in_retry_window(stored)):
                raise
        return stored or await self.start(caller, message, conversation, key=key, **fields)

    async def answer(self, caller: str, run_id: str, message: Message, **fields: Any) -> Run:
        """Give a paused run its answer, or raise NotWaiting. `fields` are as for `start`."""
        run = await self.get(caller, run_id)
        if run.state == "paused" and not is_retried_answer(run, message):
            if message.in_reply_to not in (None, run.messages[-1].id):
                raise QuestionChanged("the answer was not used, as the run now asks something else")
            answered = replace(run.answered(message, holder=self.holder), trace={})
            answered = self._join_call_chain(replace(answered, **fields))
            if stored := await self.dispatcher.admit(self._runs.save, answered):
                return stored
            run = await self.get(caller, run_id)
        if not is_retried_answer(run, message):
            raise NotWaiting("the run is not waiting for an answer")
        return run

    async def answer_or_start(
        self, caller: str, message: Message, conversation: str, **fields: Any
    ) -> Run:
        """Answer the conversation's open question if it has one, or else start a run."""
        for run in await self.list(RunFilter(caller, conversation, ["paused"]), 1):
            with suppress(NotWaiting):
                return await self.answer(caller, run.id, message, **fields)
        return await self.start(caller, message, conversation, **fields)

    async def execute(self, run: Run) -> Run:
        """Execute a stored run in this task, until it ends or pauses."""
        return await self._runner.execute(run)

    async def take_over(self, run: Run) -> Run | None:
        """Claim an active run whose process has stopped. Return None if it is another's to run."""
        if run.holder.startswith(TEMPORAL) or await self._storage.is_alive(run.holder):
            return None
        return await self._runs.save(replace(run, holder=self.holder))

    async def follow(self, run: Run, *, events: bool = True) -> AsyncGenerator[Run | TimedEvent]:
        """Yield the run at each change of its state, and its events since its last pause.

        This stops when the run pauses or ends, or when the server shuts down.
        """
        follower = _Follower(self._storage, run, events=events)
        with self.dispatcher.delaying_drain():
            while follower.run.is_in_progress and not self.dispatcher.stopped:
                for update in await follower.next_updates():
                    yield update
            if follower.run.is_in_progress:
                yield replace(follower.run, problem=self._shutdown_problem(run))

    async def wait_for_answer(self, run: Run) -> Run:
        """Return a paused run once it is answered or cancelled, or unchanged at a shutdown."""
        watch = self._storage.changes.watch(run.id)
        while watch.revision <= run.revision:
            if self.dispatcher.draining:
                return run
            await watch.wait_past(run.revision, POLL_SECONDS)
        return await self._runs.latest(run)

    async def cancel(self, caller: str, run_id: str) -> Run:
        """Cancel a run and return it. A run that has already ended is left as it is."""
        run = await self.get(caller, run_id)
        watch = self._storage.changes.watch(run.id)
        while run.state not in (*FINISHED, "cancelling"):
            new = replace(run, state="cancelling") if run.state == "working" else run.cancelled()
            run = await self._runs.save(new) or await self._runs.latest(run)
        if run.state == "cancelling":
            await watch.wait_past(run.revision, CANCEL_WAIT_SECONDS)
        return run

    async def get(self, caller: str, run_id: str) -> Run:
        """Return one of the caller's runs, or raise NoSuchRun."""
        run = await self._runs.get(run_id)
        if run is None or run.caller != caller:
            raise NoSuchRun("there is no such run")
        return run

    async def list(
        self, wanted: RunFilter, limit: int, before: tuple[int, str] | None = None
    ) -> Sequence[Run]:
        """Return runs, last updated first. `before` has the `updated` and `id` of the last seen."""
        return await self._runs.newest(wanted, limit, before)

    async def count(self, wanted: RunFilter) -> int:
        """Return how many runs match the filter."""
        return await self._runs.count(wanted)

    async def events(self, run: Run, after: int = 0) -> tuple[Sequence[TimedEvent], int]:
        """Return the run's events, and the value of `after` that asks for later ones."""
        return await self._storage.events.read(run.id, after=after)

    async def unavailable_reason(self) -> str | None:
        """Return why no run could be accepted now, or None if one could."""
        if self.dispatcher.draining:
            return "the server is shutting down"
        return None if await self._storage.is_writable() else "the database is unavailable"

    async def remove_expired(self) -> None:
        """Remove the finished runs that are older than FLOW_RETENTION_DAYS, if that is set."""
        if self.settings.retention_days:
            await remove_expired(self._storage, self.settings.retention_days)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Inside this block, execute each stored run in the background, or hand it to Temporal."""
        execute: Execute = self.execute
        async with AsyncExitStack() as jobs:
            if self.settings.temporal_address:
                queue = await self._connect_queue()
                await jobs.enter_async_context(queue.monitoring_workflows())
                execute = queue.hand_over
            async with self.dispatcher.running(execute), self._removing_expired():
                yield

    async def run_worker(self) -> None:
        """Execute runs from Temporal, until this process is told to stop."""
        from fanflow.runs.temporal.worker import QueueWorker

        async with self._removing_expired():
            queue = await self._connect_queue()
            await QueueWorker(queue, self._execute_queued, self.settings).run()

    async def _execute_queued(self, run_id: str, resume_count: int) -> bool:
        """Execute a run for a worker. Return False if it must wait for an earlier run."""
        with retry_during_outage():
            while run := await self._runs.get(run_id):
                if run.state not in ACTIVE or run.resume_count != resume_count:
                    break
                # Each attempt has its own holder, so that an earlier one that is still alive stops.
                if claimed := await self._runs.save(replace(run, holder=f"{TEMPORAL}/{new_id()}")):
                    _, blocker = await self._runner.advance(claimed)
                    return blocker is None
        return True

    async def _connect_queue(self) -> "Queue":
        from fanflow.runs.temporal.queue import connect_queue

        return await connect_queue(str(self.settings.temporal_address), self._storage)

    def _join_call_chain(self, run: Run) -> Run:
        flow_id = self._storage.id + self._storage.copy_suffix
        return join_call_chain(run, flow_id, self.settings.max_nesting)

    def _shutdown_problem(self, run: Run) -> Problem:
        outcome = f"A2A task {run.id} goes on when it is back"
        if self.settings.temporal_address:
            outcome = f"A2A task {run.id} goes on in a worker"
        elif not run.policy.recovers_runs or self.settings.database_url == "memory":
            outcome = "this run ends with it"
        return Problem("SHUTTING_DOWN", f"the server is shutting down; {outcome}")

    def _removing_expired(self) -> AbstractAsyncContextManager[None]:
        return removing_expired(self._storage, self.settings.retention_days)


class _Follower:
    """Reads the changes to one run, whichever process executes it."""

    def __init__(self, storage: Storage, run: Run, *, events: bool) -> None:
        self.run = run
        self._storage = storage
        self._watch = storage.changes.watch(run.id)
        self._wants_events = events
        self._first_resume = run.resume_count
        self._last_read = 0

    async def next_updates(self) -> list[Run | TimedEvent]:
        """Wait briefly, and return any new events, followed by the run if its state has changed."""
        await self._watch.wait_until(self._has_updates, POLL_SECONDS)
        if self._storage.database.is_stalled:
            message = f"the database is unavailable; task {self.run.id} goes on when it is back"
            raise StorageError(message)
        try:
            return await self._read() if self._has_updates() else []
        except StorageError:
            await asyncio.sleep(POLL_SECONDS)
            return []

    def _has_updates(self) -> bool:
        has_events = self._wants_events and self._watch.last_batch > self._last_read
        return self._has_changed() or has_events

    def _has_changed(self) -> bool:
        return self._watch.revision > self.run.revision

    async def _read(self) -> list[Run | TimedEvent]:
        # The run is read first: by the time it has ended, all its events are stored.
        latest = await self._latest() if self._has_changed() else self.run
        events = await self._new_events() if self._wants_events else []
        before, self.run = self.run, latest
        return [*events, latest] if latest.state != before.state else [*events]

    async def _latest(self) -> Run:
        saved = self._watch.saved
        if saved and saved.revision == self._watch.revision:
            return saved
        return await self._storage.runs.latest(self.run)

    async def _new_events(self) -> list[TimedEvent]:
        # The read skips batches from before the pause, so it may not get as far as this one.
        known = self._watch.last_batch
        events, last = await self._storage.events.read(
            self.run.id, from_resume=self._first_resume, after=self._last_read
        )
        self._last_read = max(last, known)
        return events
