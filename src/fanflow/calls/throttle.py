"""Holding back every request to an endpoint and model, once it has answered one with HTTP 429.

Those that waited are then let out one by one. All at once, most would only be refused again.
"""

import math
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache

from fanflow.calls.rate_limits import Pace
from fanflow.calls.retry import HttpFailure

# All in seconds.
FIRST_GAP, WIDEST_GAP = 0.02, 1.0
LONGEST_HOLD = 3600.0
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
        hold = min(refusal.retry_after, LONGEST_HOLD) or pace.gap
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
