"""The Temporal worker, and its one activity, which executes a run."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from fanflow.log import log
from fanflow.runs.background import CANCEL_WAIT_SECONDS, on_signals, periodic_job
from fanflow.runs.temporal.queue import Queue
from fanflow.runs.temporal.workflow import ACTIVITY, RunWorkflow
from fanflow.settings import Settings

HEARTBEAT = timedelta(seconds=2)
MIN_RETRY_DELAY = timedelta(seconds=0.5)
MAX_RETRY_DELAY = timedelta(seconds=30)


class QueueWorker:
    """Takes runs from Temporal, and passes each to `execute` with its `resume_count`.

    Temporal gets its own thread and event loop, so that a node that blocks cannot stop heartbeats.
    """

    def __init__(
        self, queue: Queue, execute: Callable[[str, int], Awaitable[bool]], settings: Settings
    ) -> None:
        self._queue = queue
        self._execute = execute
        self._settings = settings
        self._runs_loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._stopping: Future[None] = Future()

    async def run(self) -> None:
        """Take runs until SIGTERM or cancellation, and then let the active ones drain."""
        log.info("taking runs from Temporal at %s", self._settings.temporal_address)
        polling = asyncio.create_task(asyncio.to_thread(asyncio.run, self._poll()))
        with on_signals(self._stop, signal.SIGTERM):
            try:
                await asyncio.wait([polling])
            finally:
                self._stop()
                await polling
                if self._tasks:
                    await asyncio.wait(self._tasks, timeout=CANCEL_WAIT_SECONDS)

    def _stop(self) -> None:
        self._queue.close()
        if not self._stopping.done():
            self._stopping.set_result(None)

    async def _poll(self) -> None:
        async with Worker(
            self._queue.client,
            task_queue=self._queue.name,
            workflows=[RunWorkflow],
            activities=[self._activity],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_cached_workflows=0,  # A cached workflow would wait for its worker, even a dead one.
            max_concurrent_activities=self._settings.max_runs,
            max_heartbeat_throttle_interval=HEARTBEAT,
            graceful_shutdown_timeout=timedelta(seconds=self._settings.drain_seconds),
        ):
            await asyncio.wrap_future(self._stopping)

    @activity.defn(name=ACTIVITY)
    async def _activity(self, run_id: str, resume_count: int) -> None:
        execution = asyncio.run_coroutine_threadsafe(
            self._execute_tracked(run_id, resume_count), self._runs_loop
        )
        async with periodic_job(_heartbeat, HEARTBEAT.total_seconds()):
            try:
                is_done = await asyncio.wrap_future(execution)
            except asyncio.CancelledError:
                raise _retry("the worker is stopping, and has released the run") from None
        if not is_done:
            # Waiting here could fill every worker with runs that wait for one still in the queue.
            waited = datetime.now(UTC) - activity.info().scheduled_time
            raise _retry("an earlier run of the conversation is under way", retry_delay(waited))

    async def _execute_tracked(self, run_id: str, resume_count: int) -> bool:
        if task := asyncio.current_task():
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return await self._execute(run_id, resume_count)


async def _heartbeat() -> None:
    activity.heartbeat()


def retry_delay(waited: timedelta) -> timedelta:
    """Return how long a run that has waited this long for its turn waits before it looks again.

    The delay grows, because Temporal Cloud bills each retry.
    """
    return min(max(waited / 4, MIN_RETRY_DELAY), MAX_RETRY_DELAY)


def _retry(reason: str, delay: timedelta = MIN_RETRY_DELAY) -> ApplicationError:
    """Return an error that makes Temporal retry the activity, without logging it."""
    category = ApplicationErrorCategory.BENIGN
    return ApplicationError(reason, next_retry_delay=delay, category=category)
