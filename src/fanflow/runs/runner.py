"""Executes a stored run, and logs how it went. The commands, server and worker all use this."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import replace

from opentelemetry import context, propagate

from fanflow.budget import run_budget
from fanflow.call_chain import CALL_CHAIN, current_call_chain
from fanflow.engine.failures import catch_system_exit
from fanflow.engine.flow_graph import FlowGraph
from fanflow.errors import Problem, StorageError
from fanflow.events import BranchEvent, Event, Watcher
from fanflow.log import log
from fanflow.runs.background import cancel_and_wait
from fanflow.runs.invoke import Invoker
from fanflow.runs.run import ACTIVE, Run
from fanflow.runs.store.checkpoints import Checkpoints
from fanflow.runs.store.storage import Storage
from fanflow.state.chat import current_chat
from fanflow.usage import total

MAX_TRIES = 3
LAST_TRY_WAIT_SECONDS = 5.0

ABANDONED = "the process that ran it has stopped"
SUPERSEDED = "a later message in the conversation took its place"
KEEPS_CRASHING = Problem(
    "TOO_MANY_TRIES",
    f"gave up after {MAX_TRIES} tries, as the process died during each of them",
    "look for a node that runs out of memory, or that ends its process",
)


class Runner:
    """Moves runs through their states, and invokes the graph for them.

    A change is saved only if the run is still as it was read, so two processes never both make it.
    """

    def __init__(
        self, graph: FlowGraph, storage: Storage, *, wants_drafts: bool, max_cost: float | None
    ) -> None:
        self.listeners: list[Callable[[Event], None]] = []
        self._storage = storage
        self._runs = storage.runs
        self._invoker = Invoker(graph, Checkpoints(storage.database, graph))
        self._wants_drafts = wants_drafts
        self._max_cost = max_cost  # For a run that was stored without one.
        self._recovery_lock, self._last_try_lock = asyncio.Lock(), asyncio.Lock()

    async def execute(self, run: Run) -> Run:
        """Wait for the run's turn in its conversation, and execute it until it ends or pauses."""
        awaited = None
        while True:
            run, blocker = await self.advance(run)
            if blocker is None:
                return run
            if blocker.id != awaited:
                # `flow run` shows only warnings, and would otherwise seem to hang.
                level = logging.WARNING if run.policy.shows_event_details else logging.INFO
                awaited = blocker.id
                log.log(level, "waiting for run %s, which is earlier in the conversation", awaited)
            await self._storage.changes.watch(blocker.id).wait_past(blocker.revision, timeout=1)
            run = await self._runs.latest(run)

    async def advance(self, run: Run) -> tuple[Run, Run | None]:
        """Execute the run if it is its turn. Return it, and any run that it must wait for."""
        claim = (run.holder, run.resume_count)
        while run.state in ACTIVE and (run.holder, run.resume_count) == claim:
            if run.state == "working":
                saved = await self._resume(run)
            elif run.state == "cancelling":
                saved = await self._runs.save(run.cancelled())
            elif started := await self._runs.save_if_next(replace(run, state="working", tries=1)):
                saved = await self._invoke_and_save(started, has_checkpoint=False)
            elif blocker := await self._blocker_of(run):
                return run, blocker
            else:
                saved = None
            run = saved or await self._runs.latest(run)
        return run, None

    async def _blocker_of(self, run: Run) -> Run | None:
        """Return the run that this one must wait for, cancelling any paused or abandoned ones."""
        while ahead := await self._runs.ahead_of(run):
            if ahead.state == "paused":
                await self._runs.save(ahead.cancelled(SUPERSEDED))
            elif not (ahead.is_recoverable or await self._storage.is_alive(ahead.holder)):
                await self._runs.save(ahead.cancelled(ABANDONED))
            else:
                return ahead
        return None

    async def _resume(self, run: Run) -> Run | None:
        """Continue a run after an answer or a crash, or fail it if it has crashed too often."""
        # The newest run is the likeliest cause of a crash, so it is recovered first. The lock keeps
        # the runs in that order.
        async with self._recovery_lock if run.tries else nullcontext():
            checkpoint = await self._invoker.checkpoint_of(run)
        tries = run.tries if checkpoint == run.checkpoint else min(run.tries, 1)
        if tries >= MAX_TRIES:
            failed = replace(run, state="failed", problem=KEEPS_CRASHING)
            _RunLog(run).log_end(failed)
            return await self._runs.save(failed)
        async with self._isolating_last_try() if tries == MAX_TRIES - 1 else nullcontext():
            run = replace(run, tries=tries + 1, checkpoint=checkpoint)
            started = await self._runs.save(run, durable=False)
            return started and await self._invoke_and_save(started, has_checkpoint=bool(checkpoint))

    @asynccontextmanager
    async def _isolating_last_try(self) -> AsyncIterator[None]:
        """Wait a while for other runs' last tries, so that one crash does not fail several runs."""
        async with AsyncExitStack() as stack:
            with suppress(TimeoutError):
                async with asyncio.timeout(LAST_TRY_WAIT_SECONDS):
                    await stack.enter_async_context(self._last_try_lock)
            yield

    async def _invoke_and_save(self, run: Run, has_checkpoint: bool) -> Run | None:
        """Invoke the graph and save the result.

        The graph is stopped if anyone else changes the run, to cancel it or to take it over.
        """
        run = replace(run, usage=dict(run.usage))  # The invocation adds to it, however it ends.
        run_log = _RunLog(run)
        handed_over = asyncio.Event()  # Set if the run will continue later or in another process.
        invocation = asyncio.create_task(self._invoke(run, has_checkpoint, run_log, handed_over))
        changed = asyncio.create_task(self._storage.changes.watch(run.id).wait_past(run.revision))
        try:
            await asyncio.wait([invocation, changed], return_when=asyncio.FIRST_COMPLETED)
            with suppress(StorageError):
                if not invocation.done() and (await self._runs.latest(run)).state == "working":
                    handed_over.set()
        except asyncio.CancelledError:
            # A loop that is stopped by force cancels every task at once. That counts as a try.
            is_crash = changed.cancelling()
            if run.is_recoverable:
                handed_over.set()
            await cancel_and_wait(invocation, changed)
            run_log.log_stop()
            if not is_crash:
                await self._release(run)
            raise
        await cancel_and_wait(invocation, changed)
        if invocation.cancelled():
            run_log.log_stop()
            return None
        run_log.log_end(invocation.result())
        return await self._runs.save(invocation.result())

    async def _invoke(
        self, run: Run, has_checkpoint: bool, run_log: "_RunLog", handed_over: asyncio.Event
    ) -> Run:
        # These four calls affect only this task, and the tasks that it starts.
        context.attach(propagate.extract(run.trace))
        current_call_chain.set(run.trace.get(CALL_CHAIN, ""))
        current_chat.set(run.messages[0].chat)
        catch_system_exit()
        async with (
            self._storage.events.recording(run) as record,
            self._storage.usages.recording(run.id, run.usage) as count,
        ):

            def listen(event: Event) -> None:
                if handed_over.is_set() and getattr(event, "status", None) == "cancelled":
                    return  # The node will run again, so callers must not see it as cancelled.
                for listener in (record, run_log.log_event, *self.listeners):
                    listener(event)

            watcher = Watcher(
                listen,
                wants_chunks=run.streams,
                wants_drafts=run.streams and self._wants_drafts,
                wants_details=run.policy.shows_event_details,
                hides_errors=not run.policy.shows_error_details,
                count=count,
            )
            max_cost = self._max_cost if run.max_cost is None else run.max_cost
            with run_budget(max_cost, spent=total(run.usage.values())):
                return await self._invoker.invoke(run, watcher, has_checkpoint=has_checkpoint)

    async def _release(self, run: Run) -> None:
        """Give up a run at shutdown, which does not count as one of its tries."""
        if not run.is_recoverable:
            run = run.cancelled(ABANDONED)
        with suppress(StorageError):
            await self._runs.save(replace(run, tries=run.tries - 1))


class _RunLog:
    """Writes one log line for a run and one for each branch, with no question or answer in them."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._subject = f"run {run.id}"
        self._started = time.monotonic()
        self._branch_starts: dict[str, float] = {}

    def log_event(self, event: Event) -> None:
        if not isinstance(event, BranchEvent):
            return
        if event.status == "running":
            self._branch_starts[event.source] = time.monotonic()
        else:
            started = self._branch_starts.pop(event.source, time.monotonic())
            subject = f"{self._subject} branch {event.source}"
            _log_line(subject, event.status, started, "", event.error, event.at, event.hint)

    def log_end(self, run: Run) -> None:
        problem = run.problem
        details = (problem.message, problem.at, problem.hint) if problem else ()
        _log_line(self._subject, run.state, self._started, _usage_text(run), *details)

    def log_stop(self) -> None:
        _log_line(self._subject, "stopped", self._started, _usage_text(self._run))


def _usage_text(run: Run) -> str:
    return f" ({total(run.usage.values())})" if run.usage else ""


def _log_line(subject: str, status: str, started: float, usage: str, *details: str | None) -> None:
    reason = "; ".join(filter(None, details))
    # The reason is quoted, so that an agent's text cannot forge a log line.
    ending = f": {reason!r}" if reason else ""
    log.info("%s %s in %.2f s%s%s", subject, status, time.monotonic() - started, usage, ending)
