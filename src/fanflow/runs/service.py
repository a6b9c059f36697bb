"""The one way in: the command line, the server, the page and the worker all use a Service.

Keeping up with a run, in whichever process it runs.

Knowing a request again when a client retries it.
"""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from fanflow.call_chain import CALL_CHAIN, extend_chain, refuse_cycle
from fanflow.engine.flow_graph import FlowGraph
from fanflow.engine.input_output import check_inputs
from fanflow.errors import FlowError, Problem, StorageError
from fanflow.events import Event, TimedEvent
from fanflow.extras import requiring_extra
from fanflow.runs.dispatcher import Busy, Dispatcher
from fanflow.runs.identity import Identity
from fanflow.runs.retention import remove_expired, removing_expired
from fanflow.runs.run import (
    ACTIVE,
    FINISHED,
    FRESH_FOR,
    LOCAL,
    TEMPORAL,
    Message,
    Run,
    Selection,
    new_id,
    now,
)
from fanflow.runs.runner import STOP_WAIT, Runner
from fanflow.runs.store.database import retry_during_outage
from fanflow.runs.store.storage import Storage, check_database, open_storage
from fanflow.settings import Settings


def idempotency_key(run: Run, conversation: str | None) -> str:
    """`conversation` is the one that the caller named. The local user's runs are never retries."""
    if run.caller == LOCAL:
        return run.id
    message = vars(run.messages[0]) | {"version": None}  # Stored keys were hashed with this field.
    request = [run.flow, run.caller, conversation or "", message]
    return sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:32]


def is_fresh(run: Run) -> bool:
    return run.state in ACTIVE or run.updated >= now() - FRESH_FOR


def has_just_had(run: Run, answer: Message) -> bool:
    """Or a retry would be taken as the answer to the next question."""
    return run.caller != LOCAL and answer in run.messages[2::2] and is_fresh(run)


POLL_SECONDS = 0.25  # Seconds.


class Follower:
    """With `events`, it starts from the first event since the run's last pause."""

    def __init__(self, storage: Storage, run: Run, *, events: bool) -> None:
        self.run = run
        self._storage = storage
        self._watch = storage.changes.watch(run.id)
        self._wants_events = events
        self._leg = run.leg
        self._seen = 0

    async def news(self) -> list[Run | TimedEvent]:
        """New events, and then the run if its state has changed. Nothing, after a short wait."""
        await self._watch.until(self._has_news, POLL_SECONDS)
        if self._storage.database.stalled:
            message = f"the database is unavailable; task {self.run.id} goes on when it is back"
            raise StorageError(message)
        try:
            return await self._read() if self._has_news() else []
        except StorageError:
            await asyncio.sleep(POLL_SECONDS)
            return []

    def _has_news(self) -> bool:
        return self._has_changed() or (self._wants_events and self._watch.events > self._seen)

    def _has_changed(self) -> bool:
        return self._watch.revision > self.run.revision

    async def _read(self) -> list[Run | TimedEvent]:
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

    async def _new_events(self) -> list[TimedEvent]:
        known = self._watch.events  # Which may be those of an earlier leg.
        events, last = await self._storage.events.read(self.run.id, leg=self._leg, after=self._seen)
        self._seen = max(last, known)
        return events


if TYPE_CHECKING:
    from fanflow.runs.temporal.queue import Queue

__all__ = ["NoSuchRun", "NotWaiting", "OtherQuestion", "Service", "check_database", "open_service"]


class NoSuchRun(FlowError):
    """Another caller's run is no different from one that does not exist."""


class NotWaiting(FlowError):
    """A run was given an answer, and has no open question."""


class OtherQuestion(NotWaiting):
    """A run was given an answer to a question that is no longer the open one."""


@asynccontextmanager
async def open_service(
    graph: FlowGraph,
    flow: Identity,
    settings: Settings,
    listen: Callable[[Event], None] | None = None,
    *,
    wants_drafts: bool = False,
    inputs: Sequence[str] | None = None,
) -> AsyncIterator["Service"]:
    """`listen` is told the events of the runs that this process carries out.

    With `inputs`, a request is refused if its data has any other key.
    """
    if settings.temporal_address:
        with requiring_extra("temporal", "FLOW_TEMPORAL_ADDRESS"):
            import temporalio  # noqa: F401
    async with open_storage(settings, flow) as storage:
        runner = Runner(graph, storage, listen, wants_drafts=wants_drafts)
        yield Service(runner, storage, settings, inputs)


class Service:
    """A run is carried out by `finish`, or in the background while `serving`, or by a worker."""

    def __init__(
        self, runner: Runner, storage: Storage, settings: Settings, inputs: Sequence[str] | None
    ) -> None:
        self.settings, self.inputs = settings, inputs
        self.dispatcher = Dispatcher(storage, settings)
        self._runner, self._storage, self._runs = runner, storage, storage.runs
        self._holder = storage.database.holder

    async def start(
        self, caller: str, message: Message, conversation: str | None = None, **fields: Any
    ) -> Run:
        """`fields` are the run's `streams` and `trace`. A retry gets the run that it began."""
        if self.inputs is not None:
            check_inputs(message.data, self.inputs)
        context_id = conversation or new_id()
        run = Run(caller=caller, context_id=context_id, messages=[message], holder=self._holder)
        run = self._marked(replace(run, flow=self._runs.flow, **fields))
        receipt = idempotency_key(run, conversation)
        add = partial(self._runs.add, receipt=receipt)
        try:
            stored = await self.dispatcher.admit(add, run) or await self._runs.with_receipt(receipt)
        except Busy:
            if not ((stored := await self._runs.with_receipt(receipt)) and is_fresh(stored)):
                raise
        return stored or await self.start(caller, message, conversation, **fields)

    async def answer(self, caller: str, run_id: str, message: Message, **fields: Any) -> Run:
        run = await self.get(caller, run_id)
        if run.state == "paused" and not has_just_had(run, message):
            if message.in_reply_to not in (None, run.messages[-1].id):
                raise OtherQuestion("the answer was not used, as the run now asks something else")
            answered = replace(run.answered(message, holder=self._holder), trace={})
            answered = self._marked(replace(answered, **fields))
            if stored := await self.dispatcher.admit(self._runs.save, answered):
                return stored
            run = await self.get(caller, run_id)
        if not has_just_had(run, message):
            raise NotWaiting("the run is not waiting for an answer")
        return run

    def _marked(self, run: Run) -> Run:
        """With its own mark at the end of its trail."""
        said = run.messages[-1]
        request = json.dumps([said.text, said.data, said.files, said.about], sort_keys=True)
        trail = extend_chain(
            run.trace.get(CALL_CHAIN, ""), self._storage.id + self._storage.copy, request
        )
        refuse_cycle(trail, self.settings.max_nesting)
        return replace(run, trace={**run.trace, CALL_CHAIN: trail})

    async def say(self, caller: str, message: Message, conversation: str, **fields: Any) -> Run:
        """Answer the conversation's open question if it has one, or else start a run."""
        paused = Selection(caller, conversation, ["paused"])
        for run in await self.list(paused, 1):
            with suppress(NotWaiting):
                return await self.answer(caller, run.id, message, **fields)
        return await self.start(caller, message, conversation, **fields)

    async def finish(self, run: Run) -> Run:
        """Carry it out here and now, to its end or to a pause."""
        return await self._runner.finish(run)

    async def follow(self, run: Run, *, events: bool = True) -> AsyncGenerator[Run | TimedEvent]:
        """The run at each change of state, and its events, until it pauses or ends or we stop."""
        follower = Follower(self._storage, run, events=events)
        with self.dispatcher.keeping_open():
            while follower.run.is_going and not self.dispatcher.stopped:
                for news in await follower.news():
                    yield news
            if follower.run.is_going:
                yield replace(follower.run, problem=self._why_unfinished(run))

    def _why_unfinished(self, run: Run) -> Problem:
        fate = f"A2A task {run.id} goes on when it is back"
        if self.settings.temporal_address:
            fate = f"A2A task {run.id} goes on in a worker"
        elif run.caller == LOCAL or self.settings.database_url == "memory":
            fate = "this run ends with it"
        return Problem("SHUTTING_DOWN", f"the server is shutting down; {fate}")

    async def after_pause(self, run: Run) -> Run:
        """The run once it is answered or cancelled, or as it was if we have to stop first."""
        watch = self._storage.changes.watch(run.id)
        while watch.revision <= run.revision:
            if self.dispatcher.draining:
                return run
            await watch.past(run.revision, POLL_SECONDS)
        return await self._runs.latest(run)

    async def cancel(self, caller: str, run_id: str) -> Run:
        """The run as it then stands, which is not cancelled if it ended first."""
        run = await self.get(caller, run_id)
        watch = self._storage.changes.watch(run.id)
        while run.state not in (*FINISHED, "cancelling"):
            asked = replace(run, state="cancelling") if run.state == "working" else run.cancelled()
            run = await self._runs.save(asked) or await self._runs.latest(run)
        if run.state == "cancelling":
            await watch.past(run.revision, STOP_WAIT)
        return run

    async def get(self, caller: str, run_id: str) -> Run:
        run = await self._runs.get(run_id)
        if run is None or run.caller != caller:
            raise NoSuchRun("there is no such run")
        return run

    async def list(
        self, selection: Selection, limit: int, before: tuple[int, str] | None = None
    ) -> Sequence[Run]:
        return await self._runs.newest(selection, limit, before)

    async def count(self, selection: Selection) -> int:
        return await self._runs.count(selection)

    async def events(self, run: Run, after: int = 0) -> tuple[Sequence[TimedEvent], int]:
        """And the `after` with which to ask for later ones."""
        return await self._storage.events.read(run.id, after=after)

    async def trouble(self) -> str | None:
        """Why no run could be taken now, if there is a reason."""
        if self.dispatcher.draining:
            return "the server is shutting down"
        return None if await self._storage.takes_writes() else "the database is unavailable"

    async def remove_expired(self) -> None:
        if self.settings.retention_days:
            await remove_expired(self._storage, self.settings.retention_days)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Meanwhile each run is carried out, or handed to Temporal, as soon as it is stored."""
        carry: Callable[[Run], Any] = self.finish
        async with AsyncExitStack() as jobs:
            if self.settings.temporal_address:
                queue = await self._queue()
                await jobs.enter_async_context(queue.looking_after_runs())
                carry = queue.hand_over
            async with self.dispatcher.running(carry), self._removing_expired():
                yield

    async def work(self) -> None:
        """Carry out runs from Temporal, until this process is told to stop."""
        from fanflow.runs.temporal.worker import QueueWorker

        async with self._removing_expired():
            await QueueWorker(await self._queue(), self.carry, self.settings).work()

    async def carry(self, run_id: str, leg: int) -> bool:
        """For a worker. False if the leg must wait for an earlier run of its conversation."""
        with retry_during_outage():
            while (run := await self._runs.get(run_id)) and run.state in ACTIVE and run.leg == leg:
                # A holder for each attempt, so that an earlier one that is still alive stops.
                if taken := await self._runs.save(replace(run, holder=f"{TEMPORAL}/{new_id()}")):
                    return (await self._runner.advance(taken))[1] is None
        return True

    async def _queue(self) -> "Queue":
        from fanflow.runs.temporal.queue import connect_queue

        return await connect_queue(str(self.settings.temporal_address), self._storage)

    def _removing_expired(self) -> AbstractAsyncContextManager[None]:
        return removing_expired(self._storage, self.settings.retention_days)
