"""Requests that went wrong: which are made again, when, and for how long.

A node's own `retries` are in `engine/node.py`. They stop once an agent may have accepted a request.
"""

import asyncio
import math
import random
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar

from fanflow.errors import AgentError, AgentTimeout
from fanflow.usage import NO_USAGE, UNKNOWN_CALL, Usage

PAUSES = (0.1, 0.2, 0.4)

# In the body of a 429. Gemini speaks of a quota for its limits by the minute too.
_SPENT = re.compile(
    r"insufficient[_ ](quota|balance|credits?|funds)|exceeded_current_quota|billing_(hard|not)"
    r"|spend(ing)?[_ ](limit|cap)|credit[_ ]balance|(?-i:PerDay)|(weekly|monthly) (usage )?limit",
    re.IGNORECASE,
)
_NEVER_FITS = "Request too large"  # OpenAI's, for one that is over a whole minute's tokens.

T = TypeVar("T")


class HttpFailure(AgentError):
    """A request got an error status, or none. If it `is_absent`, what answered was no agent."""

    def __init__(
        self,
        message: str,
        *,
        hint: str | None = None,
        connected: bool = True,
        status: int = 0,
        retry_after: str = "",
        body: str = "",
        is_absent: bool = False,
    ) -> None:
        is_spent = status == 429 and _SPENT.search(body)
        self.is_rate_limit = status == 429 and not (is_spent or _NEVER_FITS in body)
        if is_spent:
            hint = "its quota or credit is spent, so waiting will not help: see its account"
        super().__init__(message, hint=hint)
        self.status = status
        self.retry_after = _seconds(retry_after)
        self.is_absent = is_absent
        self.worth_resending = not connected or self.is_rate_limit or status == 503
        self.is_worth_waiting = False
        """For as long as the deadline allows, and not only for a few tries: see `throttle`."""
        self.is_final_refusal = is_absent or (400 <= status < 500 and not self.worth_resending)
        self.is_denial = status in (401, 403)
        self.may_be_accepted = not (self.worth_resending or self.is_final_refusal)


def may_be_accepted(failure: BaseException) -> bool:
    """As its transport marked it. If unmarked, an error was not, and a cancellation may be."""
    return getattr(failure, "may_be_accepted", not isinstance(failure, Exception))


def usage_of_failure(failure: BaseException) -> Usage:
    unsaid = UNKNOWN_CALL if may_be_accepted(failure) else NO_USAGE
    return getattr(failure, "usage", None) or unsaid


async def resending(request: Callable[[], Awaitable[T]], deadline: float | None) -> T:
    """Make a request again while it is turned away, for as long as the deadline allows."""
    loop = asyncio.get_running_loop()
    pauses = iter(PAUSES)
    while True:
        try:
            return await request()
        except HttpFailure as failure:
            backoff = 0 if failure.is_worth_waiting else next(pauses, math.inf)
            pause = max(backoff * random.uniform(1, 1.5), failure.retry_after)
            if not failure.worth_resending or loop.time() + pause >= (deadline or math.inf):
                raise
        await asyncio.sleep(pause)


@asynccontextmanager
async def time_limit(
    seconds: float | None, name: str, hint: str, *, spent: float = 0
) -> AsyncIterator[float | None]:
    """Raise AgentTimeout when the time is up. Gives the deadline, on the loop's clock."""
    try:
        async with asyncio.timeout(seconds and seconds - spent) as limit:
            yield limit.when()
    except TimeoutError:
        if not limit.expired():
            raise
        raise AgentTimeout(f"{name} timed out after {seconds:g} s", hint=hint) from None


def _seconds(retry_after: str) -> float:
    """Retry-After is a number of seconds or a date."""
    with suppress(ValueError):
        return max(0, float(retry_after))
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0
