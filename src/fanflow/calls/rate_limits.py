"""Limit: how fast a user lets requests go. And the queues in which they wait for their turn.

A queue serves every thread and event loop of the process, which asyncio's own cannot.
"""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass

from fanflow.errors import FlowError


@dataclass(frozen=True, eq=False)
class Limit:
    """Shared by every call that is given this very object, across all runs of the process.

    At most `concurrent` requests are under way at once, and `per_minute` start, evenly spaced.
    """

    concurrent: int | None = None
    per_minute: float | None = None

    def __post_init__(self) -> None:
        for name, kinds in (("concurrent", (int,)), ("per_minute", (int, float))):
            value = getattr(self, name)
            if value is not None and not (type(value) in kinds and 0 < value < math.inf):
                wanted = "a number" if float in kinds else "a whole number"
                hint = f"give {wanted} above 0, or leave it out"
                message = f"a Limit's `{name}` cannot be {value!r}"
                raise FlowError(message, code="BAD_SETTING", hint=hint)
        vars(self)["_slots"] = Slots(self.concurrent) if self.concurrent else None
        vars(self)["_pace"] = Pace(60 / self.per_minute) if self.per_minute else None

    def __deepcopy__(self, memo: object) -> "Limit":
        return self


def check_limit(limit: object) -> None:
    if not isinstance(limit, Limit | None):
        hint = "write it as in limit=Limit(concurrent=4, per_minute=60)"
        raise FlowError("`limit` must be a Limit", code="BAD_SETTING", hint=hint)


def slot_in(limit: Limit | None) -> AbstractAsyncContextManager[None]:
    slots: Slots | None = getattr(limit, "_slots", None)
    return slots.taken() if slots else nullcontext()


async def turn_in(limit: Limit | None) -> None:
    if pace := getattr(limit, "_pace", None):
        await pace.turn()


class Slots:
    """A semaphore: first come, first served."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: deque[Future[None]] = deque()
        self._lock = threading.Lock()

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        granted: Future[None] = Future()
        with self._lock:
            self._waiting.append(granted)
            self._hand_out()
        try:
            if not granted.done():
                await asyncio.wrap_future(granted)
            yield
        finally:
            with self._lock:
                self._free += not granted.cancel()
                self._hand_out()

    def _hand_out(self) -> None:
        while self._free and self._waiting:
            if (granted := self._waiting.popleft()).set_running_or_notify_cancel():
                self._free -= 1
                granted.set_result(None)


class Pace:
    """Turns that are at least `gap` seconds apart, and none before `opens`."""

    def __init__(self, gap: float = 0) -> None:
        self.gap = gap
        self.opens = 0.0
        self._front = Slots(1)

    async def turn(self) -> None:
        async with self._front.taken():
            while (wait := self.opens - time.monotonic()) > 0:  # noqa: ASYNC110  It may move on.
                await asyncio.sleep(wait)
            self.opens = max(self.opens, time.monotonic() + self.gap)
