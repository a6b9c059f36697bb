"""Helpers for background work: periodic jobs, cancelling tasks, and signal handlers."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from types import FrameType

from fanflow.errors import StorageError
from fanflow.log import log

CANCEL_WAIT_SECONDS = 2.0  # The time that cancelled branches get to notify their agents.


@asynccontextmanager
async def periodic_job(job: Callable[[], Awaitable[object]], seconds: float) -> AsyncIterator[None]:
    """Run `job` now, and again `seconds` after each run of it, even if that failed."""

    async def repeat() -> None:
        while True:
            try:
                await job()
            except StorageError:
                pass  # An outage is reported by the requests and runs that meet it.
            except Exception:
                log.exception("a background job failed")
            await asyncio.sleep(seconds)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        await cancel_and_wait(task)


async def cancel_and_wait(*tasks: asyncio.Task[object]) -> None:
    """Cancel the tasks and wait for them to end, ignoring their exceptions."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@contextmanager
def on_signals(callback: Callable[[], object], *signals: int) -> Iterator[None]:
    """Call `callback` on each of these signals. Existing handlers, such as uvicorn's, still run."""
    loop = asyncio.get_running_loop()

    def handle(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(callback)
        if callable(handler := previous[number]):
            handler(number, frame)

    is_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.getsignal(number) for number in signals if is_main_thread}
    for number in previous:
        signal.signal(number, handle)
    try:
        yield
    finally:
        for number, handler in previous.items():
            if signal.getsignal(number) is handle:
                signal.signal(number, handler)
