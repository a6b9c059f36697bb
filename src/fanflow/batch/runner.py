"""Runs the unfinished rows of a batch through the Service, a few at a time."""

import asyncio
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Protocol

from fanflow.batch.inputs import BatchFile
from fanflow.batch.results import RowResult, failure_of
from fanflow.batch.store import BatchStore, Entry
from fanflow.errors import FlowError, Problem
from fanflow.events import Event, TimedEvent
from fanflow.runs.admission import Busy
from fanflow.runs.background import cancel_and_wait
from fanflow.runs.run import LOCAL, Message, Run, new_id
from fanflow.runs.service import NoSuchRun, Service
from fanflow.usage import Usage, total

POLL_SECONDS = 0.25


class Observer(Protocol):
    """Is told what a batch does, in order to show it."""

    def note_row(self, entry: Entry, result: RowResult, problem: Problem | None) -> None:
        """Take a row that has ended or paused. A failed one has a `problem`."""

    def note_event(self, event: Event) -> None:
        """Take an event of any row's run."""

    def note_usage(self, usage: Usage) -> None:
        """Take what one row has used under this command."""

    def note_stop(self, rows: int) -> None:
        """Take the number of rows under way, for which a cancelled batch now waits."""


@dataclass(kw_only=True)
class BatchRunner:
    """Runs rows in this process, or with Temporal, has its workers run them.

    `max_cost` stops rows from starting. It refuses no call, which could change a row's answer.
    """

    service: Service
    source: BatchFile
    store: BatchStore
    concurrency: int
    max_cost: float | None
    observer: Observer
    _spent: float = field(default=0, init=False)
    _rows_run: int = field(default=0, init=False)
    _tasks: set[asyncio.Task[None]] = field(default_factory=set, init=False)

    async def run(self) -> None:
        """Give each row that has no answer one try, until `max_cost` is spent."""
        self.service.add_listener(self.observer.note_event)
        async with self.service.serving() if self._has_workers else nullcontext():
            try:
                await self._run_rows()
            except asyncio.CancelledError:
                if self._tasks:  # Their calls are already being paid for.
                    self.observer.note_stop(len(self._tasks))
                    await asyncio.wait(self._tasks)
                raise
            finally:
                await cancel_and_wait(*self._tasks)

    @property
    def _has_workers(self) -> bool:
        return bool(self.service.settings.temporal_address)

    async def _run_rows(self) -> None:
        for entry in self.store.unfinished():
            while self._tasks and not self._has_room():
                await self._wait_for_a_row()
            if not self._has_room():
                break
            self._tasks.add(asyncio.create_task(self._run_row(entry)))
        while self._tasks:
            await self._wait_for_a_row()

    def _has_room(self) -> bool:
        """Return whether another row may start. Each under way is expected to cost the average."""
        if len(self._tasks) >= self.concurrency:
            return False
        if self.max_cost is None:
            return True
        if not self._rows_run:
            return not self._tasks and self.max_cost > 0
        return round(self._spent * (1 + len(self._tasks) / self._rows_run), 12) < self.max_cost

    async def _wait_for_a_row(self) -> None:
        ended, self._tasks = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
        for error in [task.exception() for task in ended]:
            if error:
                raise error

    async def _run_row(self, entry: Entry) -> None:
        result = entry.result
        if earlier := await self._stored_run(result.thread_id):
            run = await self._resume(earlier)
            result = result.after(run)
            has_failed_now = earlier.is_in_progress and run.state == "failed"
            if result.status != "failed" or has_failed_now:
                self._end(entry, result, failure_of(run))
                return
        await self._run_afresh(entry, result.cost)

    async def _run_afresh(self, entry: Entry, earlier_cost: float | None) -> None:
        try:
            message = self.source.message_of(entry.row)
        except FlowError as error:
            self._end(entry, RowResult.failed(error.problems[0]), error.problems[0])
            return
        # The id is saved first, so that the next command finds the run if this one is killed.
        result = RowResult(thread_id=(run_id := new_id()), earlier_cost=earlier_cost)
        self.store.save(entry, result)
        run = await self._execute(await self._start(message, run_id))
        self._charge(total(run.usage.values()))
        self._end(entry, result.after(run), failure_of(run))

    async def _stored_run(self, run_id: str | None) -> Run | None:
        """Return a run, unless it has expired or was never stored."""
        with suppress(NoSuchRun):
            return await self.service.get(LOCAL, run_id) if run_id else None
        return None

    async def _start(self, message: Message, run_id: str) -> Run:
        while True:
            with suppress(Busy):
                return await self.service.start(LOCAL, message, run_id, id=run_id)
            await asyncio.sleep(POLL_SECONDS)

    async def _resume(self, run: Run) -> Run:
        """Return an earlier command's run once it has ended or paused, here or elsewhere."""
        if not run.is_in_progress:
            return run
        before = total(run.usage.values())
        while run.is_in_progress:
            if claimed := await self.service.take_over(run):
                run = await self._execute(claimed)
            else:
                await asyncio.sleep(POLL_SECONDS)
                run = await self._stored_run(run.id) or run.cancelled()
        self._charge(_since(before, total(run.usage.values())))
        return run

    async def _execute(self, run: Run) -> Run:
        if not self._has_workers:
            return await self.service.execute(run)
        async for update in self.service.follow(run):
            if isinstance(update, TimedEvent):
                self.observer.note_event(update.event)
            else:
                run = update
        return run

    def _charge(self, usage: Usage) -> None:
        self._spent += usage.cost or 0
        self._rows_run += 1
        self.observer.note_usage(usage)

    def _end(self, entry: Entry, result: RowResult, problem: Problem | None) -> None:
        self.store.save(entry, result)
        self.observer.note_row(entry, result, problem)


def _since(before: Usage, now: Usage) -> Usage:
    """Return what a run has used since an earlier reading of its usage."""
    return Usage(
        now.calls - before.calls,
        now.input_tokens - before.input_tokens,
        now.output_tokens - before.output_tokens,
        now.cost and now.cost - (before.cost or 0),
        unpriced_calls=now.unpriced_calls - before.unpriced_calls,
    )
