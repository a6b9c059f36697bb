"""Running blocking code without holding up the event loop, or waiting for other blocking code."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


async def in_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """A thread each, not a pool: a pool caps the overlap, and its stuck threads block exit."""
    outcome: Future[T] = Future()

    def work() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(function(*args, **kwargs))
            except StopIteration as error:  # An asyncio future refuses this one, and would hang.
                failure = RuntimeError("the function raised StopIteration")
                failure.__cause__ = error
                outcome.set_exception(failure)
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    return await asyncio.wrap_future(outcome)
