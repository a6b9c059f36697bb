"""Work that its caller does not wait for, and that is finished before the process exits."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_running: set["ShieldedTask[Any]"] = set()


class ShieldedTask(asyncio.Task[T]):
    """For work that limits its own time.

    `asyncio.run` stops its loop, cancels the tasks that are left, and runs the loop until they have
    ended. This one lets that cancellation pass.
    """

    def __init__(self, work: Coroutine[Any, Any, T]) -> None:
        super().__init__(work)
        _running.add(self)
        self.add_done_callback(_running.discard)

    def cancel(self, msg: Any | None = None) -> bool:
        return self.get_loop().is_running() and super().cancel(msg)


async def wait_for_shielded_tasks() -> None:
    """For a process that a signal is about to end, with no orderly end to its loop."""
    loop = asyncio.get_running_loop()
    if ours := [task for task in _running.copy() if task.get_loop() is loop]:
        await asyncio.wait(ours)
