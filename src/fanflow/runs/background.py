"""Jobs that a process does over and over while it serves."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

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
