"""Tells a node's failures from its pauses, and turns a node's `sys.exit()` into a failure."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from langgraph.errors import GraphBubbleUp, is_invalid_resume

from fanflow.errors import AgentTimeout, FlowError, WiringError
from fanflow.project import location_of

_exits_are_contained = ContextVar("exits_are_contained", default=False)


class NodeTimeout(FlowError):
    """An attempt of a node ran for longer than the node's `timeout`."""

    code = "NODE_TIMEOUT"


def is_failure(error: BaseException | None) -> bool:
    """Return whether an exception means that a node failed.

    A cancellation or a pause does not. Nor does an invalid answer to a pause, as the question can
    be answered again.
    """
    if not isinstance(error, Exception):
        return False
    return not isinstance(error, GraphBubbleUp) and not is_invalid_resume(error)


def is_timeout(error: BaseException) -> bool:
    """Return whether an error is the timeout of a node or of a call."""
    return isinstance(error, NodeTimeout | AgentTimeout)


def catch_system_exit() -> None:
    """Make `sys.exit()` in a node fail its run, instead of ending a process that has other runs.

    This covers the current task and every task that it starts, because asyncio stops the whole
    loop when any task raises SystemExit.
    """
    _exits_are_contained.set(True)
    loop = asyncio.get_running_loop()
    if not isinstance(factory := loop.get_task_factory(), _ExitCatchingTaskFactory):
        loop.set_task_factory(_ExitCatchingTaskFactory(factory))


@contextmanager
def exit_as_failure() -> Iterator[None]:
    """Turn a SystemExit in the block into a WiringError, if `catch_system_exit` is in effect."""
    try:
        yield
    except SystemExit as error:
        if not _exits_are_contained.get():
            raise
        hint = f"raise an exception in place of sys.exit({error.code!r})"
        message = "a node tried to end the process with sys.exit()"
        raise WiringError(message, code="NODE_EXITED", hint=hint, at=location_of(error)) from None


@dataclass(frozen=True)
class _ExitCatchingTaskFactory:
    """A task factory that runs the tasks under `catch_system_exit` in `exit_as_failure`."""

    previous_factory: Any

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        if not _exits_are_contained.get():
            return self._new_task(loop, coro, options)
        task = self._new_task(loop, _catching_exit(coro), options)
        # A task that is cancelled before it starts would leave `coro` with a never-awaited warning.
        task.add_done_callback(lambda _: coro.close())
        return task

    def _new_task(self, loop: asyncio.AbstractEventLoop, coro: Any, options: dict[str, Any]) -> Any:
        if self.previous_factory:
            return self.previous_factory(loop, coro, **options)
        return asyncio.Task(coro, loop=loop, **options)


async def _catching_exit(coro: Coroutine[Any, Any, Any]) -> Any:
    with exit_as_failure():
        return await coro
