"""The one Temporal activity, and the worker that takes it."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from fanflow.log import log
from fanflow.runs.background import on_signals, repeating
from fanflow.runs.runner import STOP_WAIT
from fanflow.runs.temporal.queue import Queue
from fanflow.runs.temporal.workflow import ACTIVITY, RunWorkflow
from fanflow.settings import Settings

HEARTBEAT = timedelta(seconds=2)


class QueueWorker:
    """Temporal has a thread and a loop of its own, or a node that blocks would pass for a death."""

    def __init__(
        self, queue: Queue, carry: Callable[[str, int], Awaitable[bool]], settings: Settings
    ) -> None:
        self._queue = queue
        self._carry_leg = carry
        self._settings = settings
        self._runs_loop = asyncio.get_running_loop()
        self._carrying: set[asyncio.Task[Any]] = set()
        self._stopping: Future[None] = Future()

    async def work(self) -> None:
        """Until SIGTERM or cancellation, and then while the runs under way drain."""
        log.info("taking runs from Temporal at %s", self._settings.temporal_address)
        polling = asyncio.create_task(asyncio.to_thread(asyncio.run, self._poll()))
        with on_signals(self._stop, signal.SIGTERM):
            try:
                await asyncio.wait([polling])
            finally:
                self._stop()
                await polling
                if self._carrying:
                    await asyncio.wait(self._carrying, timeout=STOP_WAIT)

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
            max_cached_workflows=0,  # Or a dead worker's workflows would wait for it.
            max_concurrent_activities=self._settings.max_runs,
            max_heartbeat_throttle_interval=HEARTBEAT,
            graceful_shutdown_timeout=timedelta(seconds=self._settings.drain_seconds),
        ):
            await asyncio.wrap_future(self._stopping)

    @activity.defn(name=ACTIVITY)
    async def _activity(self, run_id: str, leg: int) -> None:
        carried = asyncio.run_coroutine_threadsafe(self._carry(run_id, leg), self._runs_loop)
        async with repeating(_beat, HEARTBEAT.total_seconds()):
            try:
                is_over = await asyncio.wrap_future(carried)
            except asyncio.CancelledError:
                raise _again("the worker has set the run down") from None
        if not is_over:
            # Waiting here could fill every worker with runs that wait for one still in the queue.
            raise _again("an earlier run of the conversation is under way")

    async def _carry(self, run_id: str, leg: int) -> bool:
        if task := asyncio.current_task():
            self._carrying.add(task)
            task.add_done_callback(self._carrying.discard)
        return await self._carry_leg(run_id, leg)


async def _beat() -> None:
    activity.heartbeat()


def _again(reason: str) -> ApplicationError:
    """Has Temporal retry soon, and log nothing."""
    delay, category = timedelta(seconds=0.5), ApplicationErrorCategory.BENIGN
    return ApplicationError(reason, next_retry_delay=delay, category=category)
