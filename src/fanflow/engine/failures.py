"""Keeping a node's `sys.exit()` from ending a process that has other runs."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from langgraph.errors import GraphBubbleUp, is_invalid_resume

from fanflow.errors import AgentTimeout, FlowError, WiringError
from fanflow.project import location_of

_contained = ContextVar("exits_are_contained", default=False)


def contain_exits() -> None:
    """In this task and in all that it starts, as asyncio stops the loop for an exit in any."""
    _contained.set(True)
    loop = asyncio.get_running_loop()
    if not isinstance(factory := loop.get_task_factory(), _ContainingTasks):
        loop.set_task_factory(_ContainingTasks(factory))


@contextmanager
def exit_as_failure() -> Iterator[None]:
    try:
        yield
    except SystemExit as leaving:
        if not _contained.get():
            raise
        hint = f"raise an exception in place of sys.exit({leaving.code!r})"
        message = "a node tried to end the process with sys.exit()"
        raise WiringError(message, code="NODE_EXITED", hint=hint, at=location_of(leaving)) from None


@dataclass(frozen=True)
class _ContainingTasks:
    earlier: Any

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        if not _contained.get():
            return self._task(loop, work, options)
        task = self._task(loop, _contained_work(work), options)
        task.add_done_callback(lambda _: work.close())  # It may be cancelled before it begins.
        return task

    def _task(self, loop: asyncio.AbstractEventLoop, work: Any, options: dict[str, Any]) -> Any:
        if self.earlier:
            return self.earlier(loop, work, **options)
        return asyncio.Task(work, loop=loop, **options)


async def _contained_work(work: Coroutine[Any, Any, Any]) -> Any:
    with exit_as_failure():
        return await work


class NodeTimeout(FlowError):
    code = "NODE_TIMEOUT"


def is_failure(error: BaseException | None) -> bool:
    """Not a cancellation or a pause, nor a wrong answer to a pause, which can be given again."""
    if not isinstance(error, Exception):
        return False
    return not isinstance(error, GraphBubbleUp) and not is_invalid_resume(error)


def is_timeout(error: BaseException) -> bool:
    return isinstance(error, NodeTimeout | AgentTimeout)
