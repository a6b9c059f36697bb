"""Limit: how fast a user lets requests go. And the queues in which they wait for their turn.

A queue serves every thread and event loop of the process, which asyncio's own cannot.

Holding back every request to an endpoint and model, once it has answered one with HTTP 429.

Those that waited are then let out one by one. All at once, most would only be refused again.
"""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Hashable, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache

from fanflow.calls.retry import HttpFailure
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


# All in seconds.
FIRST_GAP, WIDEST_GAP = 0.02, 1.0
MAX_HOLD_SECONDS = 3600.0
MEMORY = 60.0  # Most rate limits are by the minute.

NARROWING = 0.97  # Of the gap, with each request. It doubles with each hold.


class Throttle:
    def __init__(self) -> None:
        self._pace = Pace()
        self._under_way = 0
        self._answered = self._refused = self._held_until = -math.inf
        self._refusal = HttpFailure("")

    @property
    def is_holding(self) -> bool:
        return time.monotonic() < self._held_until

    async def wait(self, deadline: float) -> None:
        """For a request's turn. Raises the latest refusal if its hold outlasts the deadline."""
        if self._held_until >= deadline and self._refusal.retry_after:
            raise self._refused_again()
        if time.monotonic() < self._held_until + MEMORY:
            await self._pace.turn()
            self._pace.gap *= NARROWING

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Around one request, to learn how it went."""
        sent = time.monotonic()
        self._under_way += 1
        try:
            yield
            self._answered = time.monotonic()
        except HttpFailure as failure:
            if failure.is_rate_limit:
                self._hold(failure, is_news=sent > self._refused)
            raise
        finally:
            self._under_way -= 1

    def _hold(self, refusal: HttpFailure, *, is_news: bool) -> None:
        """It is no news if its request was already under way when the last hold began."""
        now, pace = time.monotonic(), self._pace
        if is_news:
            gap = pace.gap if now < self._held_until + MEMORY else 0
            self._refused, pace.gap = now, min(max(gap * 2, FIRST_GAP), WIDEST_GAP)
        hold = min(refusal.retry_after, MAX_HOLD_SECONDS) or pace.gap
        self._refusal, self._held_until = refusal, max(self._held_until, now + hold)
        pace.opens = max(pace.opens, self._held_until)
        # With no sign that it takes anyone's requests, a server gets only the usual few tries.
        is_serving = self._under_way > 1 or now < self._answered + MEMORY
        refusal.is_worth_waiting = bool(refusal.retry_after or is_serving)

    def _refused_again(self) -> HttpFailure:
        wait = self._held_until - time.monotonic()
        hint = f"it takes no request for another {wait:.0f} s, which is past this call's timeout"
        failure = HttpFailure(str(self._refusal), hint=hint, status=429)
        failure.worth_resending = False
        return failure


@lru_cache(maxsize=4096)
def throttle_of(endpoint: Hashable) -> Throttle:
    return Throttle()
