"""Running blocking code without blocking the event loop or queueing behind other such code."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

MAX_IDLE_THREADS = 32

_Inbox = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]
_idle_threads: list[_Inbox] = []

if hasattr(os, "register_at_fork"):  # A forked process has none of its parent's threads.
    os.register_at_fork(after_in_child=_idle_threads.clear)


async def in_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call a blocking function in an idle daemon thread or a new one, and return its result.

    A ThreadPoolExecutor would limit how many calls overlap, and its stuck threads would block exit.
    """
    try:
        inbox = _idle_threads.pop()
    except IndexError:
        inbox = _Inbox()
        threading.Thread(target=_serve, args=[inbox], daemon=True).start()
    outcome: Future[T] = Future()
    inbox.put((partial(contextvars.copy_context().run, function, *args, **kwargs), outcome))
    return await asyncio.wrap_future(outcome)


def _serve(inbox: _Inbox) -> None:
    while True:
        _call(*inbox.get())
        if len(_idle_threads) >= MAX_IDLE_THREADS:
            return
        _idle_threads.append(inbox)


def _call(function: Callable[[], T], outcome: Future[T]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(function())
        except StopIteration as error:  # An asyncio future rejects this, and would hang.
            failure = RuntimeError("the function raised StopIteration")
            failure.__cause__ = error
            outcome.set_exception(failure)
        except BaseException as error:
            outcome.set_exception(error)
