"""Background tasks that outlive their caller, and that finish before the process exits."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_running: set["ShieldedTask[Any]"] = set()


class ShieldedTask(asyncio.Task[T]):
    """A task that is not cancelled when its event loop shuts down. It must limit its own time.

    `asyncio.run` stops its loop, cancels the remaining tasks, and runs the loop until they have
    ended. This task ignores a cancellation that comes while the loop is stopped.
    """

    def __init__(self, work: Coroutine[Any, Any, T]) -> None:
        super().__init__(work)
        _running.add(self)
        self.add_done_callback(_running.discard)

    def cancel(self, msg: Any | None = None) -> bool:
        return self.get_loop().is_running() and super().cancel(msg)


async def wait_for_shielded_tasks() -> None:
    """Wait for this loop's shielded tasks, before a signal ends the process abruptly."""
    loop = asyncio.get_running_loop()
    if tasks := [task for task in _running.copy() if task.get_loop() is loop]:
        await asyncio.wait(tasks)
