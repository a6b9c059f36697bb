"""Rate limiting: the Limit that a user sets, and the Throttle that reacts to HTTP 429.

Both are shared by all the threads and event loops of a process, so they cannot be built on
asyncio's own locks.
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

# After a 429, requests are spaced by a gap that doubles with each hold, and then shrinks again.
MIN_GAP_SECONDS = 0.02
MAX_GAP_SECONDS = 1.0
GAP_DECAY = 0.97  # The gap is multiplied by this after each request.
MAX_HOLD_SECONDS = 3600.0
WINDOW_SECONDS = 60.0  # How long a 429 or a success is remembered. Most limits are per minute.


@dataclass(frozen=True, eq=False)
class Limit:
    """A rate limit, shared by all the calls in the process that are given this same object.

    At most `concurrent` requests are in flight at once. At most `per_minute` start in a minute,
    evenly spaced.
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
        vars(self)["_semaphore"] = _Semaphore(self.concurrent) if self.concurrent else None
        vars(self)["_pacer"] = _Pacer(60 / self.per_minute) if self.per_minute else None

    def __deepcopy__(self, memo: object) -> "Limit":
        return self


def check_limit(limit: object) -> None:
    """Raise FlowError unless `limit` is a Limit or None."""
    if not isinstance(limit, Limit | None):
        hint = "write it as in limit=Limit(concurrent=4, per_minute=60)"
        raise FlowError("`limit` must be a Limit", code="BAD_SETTING", hint=hint)


def concurrency_slot(limit: Limit | None) -> AbstractAsyncContextManager[None]:
    """Return a context manager that holds one of the limit's `concurrent` slots."""
    semaphore: _Semaphore | None = getattr(limit, "_semaphore", None)
    return semaphore.acquired() if semaphore else nullcontext()


async def wait_for_rate_limit(limit: Limit | None) -> None:
    """Wait until the limit's `per_minute` allows another request."""
    if pacer := getattr(limit, "_pacer", None):
        await pacer.wait()


class Throttle:
    """Holds back all requests to an endpoint after it answers one with HTTP 429.

    When the hold ends, the waiting requests are released one by one. If they went all at once,
    most would be rejected again.
    """

    def __init__(self) -> None:
        self._pacer = _Pacer()
        self._in_flight = 0
        self._last_success_at = self._last_backoff_at = self._held_until = -math.inf
        self._last_429 = HttpFailure("")

    @property
    def is_holding(self) -> bool:
        return time.monotonic() < self._held_until

    async def wait(self, deadline: float) -> None:
        """Wait until a request may be sent, or raise if `Retry-After` is past the deadline."""
        if self._held_until >= deadline and self._last_429.retry_after:
            raise self._hold_error()
        if time.monotonic() < self._held_until + WINDOW_SECONDS:
            await self._pacer.wait()
            self._pacer.gap *= GAP_DECAY

    @contextmanager
    def tracking(self) -> Iterator[None]:
        """Track one request, and start a hold if it gets a 429."""
        sent_at = time.monotonic()
        self._in_flight += 1
        try:
            yield
            self._last_success_at = time.monotonic()
        except HttpFailure as failure:
            if failure.is_rate_limit:
                self._hold(failure, is_new=sent_at > self._last_backoff_at)
            raise
        finally:
            self._in_flight -= 1

    def _hold(self, failure: HttpFailure, *, is_new: bool) -> None:
        """Start or extend a hold.

        `is_new` is false for a request that was already in flight when the gap last doubled. Its
        429 does not double the gap again.
        """
        now, pacer = time.monotonic(), self._pacer
        if is_new:
            gap = pacer.gap if now < self._held_until + WINDOW_SECONDS else 0
            pacer.gap = min(max(gap * 2, MIN_GAP_SECONDS), MAX_GAP_SECONDS)
            self._last_backoff_at = now
        hold = min(failure.retry_after, MAX_HOLD_SECONDS) or pacer.gap
        self._last_429, self._held_until = failure, max(self._held_until, now + hold)
        pacer.not_before = max(pacer.not_before, self._held_until)
        # A server that shows no sign of accepting any request gets only the usual few retries.
        is_serving = self._in_flight > 1 or now < self._last_success_at + WINDOW_SECONDS
        failure.retries_until_deadline = bool(failure.retry_after or is_serving)

    def _hold_error(self) -> HttpFailure:
        wait = self._held_until - time.monotonic()
        hint = f"it accepts no requests for another {wait:.0f} s, which is past this call's timeout"
        failure = HttpFailure(str(self._last_429), hint=hint, status=429)
        failure.is_retryable = False
        return failure


@lru_cache(maxsize=4096)
def throttle_of(endpoint: Hashable) -> Throttle:
    """Return the process's Throttle for a `Request.endpoint`."""
    return Throttle()


class _Semaphore:
    """A first-in, first-out semaphore that works across threads and event loops."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: deque[Future[None]] = deque()
        self._lock = threading.Lock()

    @asynccontextmanager
    async def acquired(self) -> AsyncIterator[None]:
        granted: Future[None] = Future()
        with self._lock:
            self._waiting.append(granted)
            self._grant()
        try:
            if not granted.done():
                await asyncio.wrap_future(granted)
            yield
        finally:
            with self._lock:
                self._free += not granted.cancel()
                self._grant()

    def _grant(self) -> None:
        while self._free and self._waiting:
            if (granted := self._waiting.popleft()).set_running_or_notify_cancel():
                self._free -= 1
                granted.set_result(None)


class _Pacer:
    """Releases waiters in order, at least `gap` seconds apart, and none before `not_before`."""

    def __init__(self, gap: float = 0) -> None:
        self.gap = gap
        self.not_before = 0.0
        self._head_of_queue = _Semaphore(1)

    async def wait(self) -> None:
        async with self._head_of_queue.acquired():
            # A 429 may postpone `not_before` during the sleep.
            while (delay := self.not_before - time.monotonic()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(delay)
            self.not_before = max(self.not_before, time.monotonic() + self.gap)
