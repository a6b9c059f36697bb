"""Retrying failed requests: which are sent again, when, and for how long.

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

BACKOFF_SECONDS = (0.1, 0.2, 0.4)
RETRY_COUNT = "x-stainless-retry-count"  # The header with which the openai package marks a retry.

# Matches the body of a 429 that waiting will not cure. The word "quota" is not enough, because
# Gemini uses it for its per-minute limits too.
_QUOTA_EXHAUSTED = re.compile(
    r"insufficient[_ ](quota|balance|credits?|funds)|exceeded_current_quota|billing_(hard|not)"
    r"|spend(ing)?[_ ](limit|cap)|credit[_ ]balance|(?-i:PerDay)|(weekly|monthly) (usage )?limit",
    re.IGNORECASE,
)
# OpenAI's 429 for a single request that has more tokens than the per-minute limit.
REQUEST_TOO_LARGE = "Request too large"
_SECONDS_IN = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
}
_NUMBER = r"\d+(?:\.\d+)?"
_DURATION = rf"({_NUMBER}) ?({'|'.join(_SECONDS_IN)})(?![a-z])"
# A wait in an error's body, as in `"retryDelay": "17s"`, "try again in 1m30s" or "retry after 6
# seconds". Only a JSON field's number may lack a unit, as in prose it could be part of a date.
_WAIT_IN_BODY = re.compile(
    r"(?:retry|try again)(?: in|[ _]?after|_?delay)"
    rf"(?:\W{{1,4}}(?:{_DURATION} ?)+|['\"]: ?(?P<seconds>{_NUMBER}))"
)

T = TypeVar("T")


class HttpFailure(AgentError):
    """A request that got an HTTP error status, or no response (`status` is then 0).

    `is_wrong_address` means that something other than an agent answered, such as a web site.
    """

    def __init__(
        self,
        message: str,
        *,
        hint: str | None = None,
        connected: bool = True,
        status: int = 0,
        retry_after: str = "",
        body: str = "",
        is_wrong_address: bool = False,
    ) -> None:
        is_out_of_quota = status == 429 and _QUOTA_EXHAUSTED.search(body)
        self.is_rate_limit = status == 429 and not (is_out_of_quota or REQUEST_TOO_LARGE in body)
        if is_out_of_quota:
            hint = "its quota or credit is spent, so waiting will not help: check the account"
        super().__init__(message, hint=hint)
        self.status = status
        self.retry_after = _parse_retry_after(retry_after)
        if not retry_after and status in (429, 503):
            self.retry_after = _wait_in(body)
        self.is_wrong_address = is_wrong_address
        self.is_retryable = not connected or self.is_rate_limit or status == 503
        self.retries_until_deadline = False
        """Whether to retry until the deadline, and not just a few times. `Throttle` sets this."""
        self.is_permanent = is_wrong_address or (400 <= status < 500 and not self.is_retryable)
        self.is_access_denied = status in (401, 403)
        self.may_be_accepted = not (self.is_retryable or self.is_permanent)


def may_be_accepted(failure: BaseException) -> bool:
    """Return whether the callee may have accepted a request that failed.

    Transports mark their errors. If there is no mark, an exception counts as not accepted, and a
    cancellation as possibly accepted.
    """
    return getattr(failure, "may_be_accepted", not isinstance(failure, Exception))


def usage_of_failure(failure: BaseException) -> Usage:
    """Return the usage to count for a request that failed."""
    assumed = UNKNOWN_CALL if may_be_accepted(failure) else NO_USAGE
    return getattr(failure, "usage", None) or assumed


async def with_retries(request: Callable[[], Awaitable[T]], deadline: float | None) -> T:
    """Await `request()`, and retry it with backoff after a retryable failure, until `deadline`."""
    loop = asyncio.get_running_loop()
    backoffs = iter(BACKOFF_SECONDS)
    while True:
        try:
            return await request()
        except HttpFailure as failure:
            backoff = 0 if failure.retries_until_deadline else next(backoffs, math.inf)
            delay = max(backoff * random.uniform(1, 1.5), failure.retry_after)
            if not failure.is_retryable or loop.time() + delay >= (deadline or math.inf):
                raise
        await asyncio.sleep(delay)


@asynccontextmanager
async def time_limit(
    seconds: float | None, name: str, hint: str, *, spent: float = 0
) -> AsyncIterator[float | None]:
    """Raise AgentTimeout if the block runs for longer than `seconds`, less those already `spent`.

    Yields the deadline, on the event loop's clock.
    """
    try:
        async with asyncio.timeout(seconds and seconds - spent) as limit:
            yield limit.when()
    except TimeoutError:
        if not limit.expired():
            raise
        raise AgentTimeout(f"{name} timed out after {seconds:g} s", hint=hint) from None


def _parse_retry_after(retry_after: str) -> float:
    """Return the seconds to wait. The header is either a number of seconds or a date."""
    with suppress(ValueError):
        return max(0, float(retry_after))
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0


def _wait_in(body: str) -> float:
    """Return the seconds that an error's body says to wait, or 0."""
    if not (wait := _WAIT_IN_BODY.search(body.lower())):
        return 0
    parts = re.findall(_DURATION, wait[0]) or [(wait["seconds"], "s")]
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in parts)
