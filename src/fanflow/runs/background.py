"""What a process does beside its runs: jobs that repeat, and listening for signals."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from types import FrameType

from fanflow.errors import StorageError
from fanflow.log import log


@asynccontextmanager
async def repeating(job: Callable[[], Awaitable[object]], pause: float) -> AsyncIterator[None]:
    """Do the job now and after each pause, however it went the time before."""

    async def repeat() -> None:
        while True:
            try:
                await job()
            except StorageError:
                pass  # Requests and runs report an outage.
            except Exception:
                log.exception("a background job failed")
            await asyncio.sleep(pause)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        await stop(task)


async def stop(*tasks: asyncio.Task[object]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@contextmanager
def on_signals(callback: Callable[[], object], *signals: int) -> Iterator[None]:
    """Without taking them from whoever else is listening, such as uvicorn."""
    loop = asyncio.get_running_loop()

    def handle(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(callback)
        if callable(handler := earlier[number]):
            handler(number, frame)

    can_listen = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.getsignal(number) for number in signals if can_listen}
    for number in earlier:
        signal.signal(number, handle)
    try:
        yield
    finally:
        for number, handler in earlier.items():
            if signal.getsignal(number) is handle:
                signal.signal(number, handler)
