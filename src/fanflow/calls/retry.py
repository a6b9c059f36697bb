"""Requests that went wrong: which are made again, when, and for how long.

A node's own `retries` are in `engine/node.py`. They stop once an agent may have accepted a request.
"""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar

from fanflow.errors import AgentError, AgentTimeout

PAUSES = (0.1, 0.2, 0.4)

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
        is_absent: bool = False,
    ) -> None:
        super().__init__(message, hint=hint)
        self.status = status
        self.retry_after = _seconds(retry_after)
        self.is_absent = is_absent
        self.worth_resending = not connected or status in (429, 503)
        self.is_final_refusal = is_absent or (400 <= status < 500 and not self.worth_resending)
        self.is_denial = status in (401, 403)
        self.may_be_accepted = not (self.worth_resending or self.is_final_refusal)


def may_be_accepted(failure: BaseException) -> bool:
    """As its transport marked it. If unmarked, an error was not, and a cancellation may be."""
    return getattr(failure, "may_be_accepted", not isinstance(failure, Exception))


async def resending(request: Callable[[], Awaitable[T]], deadline: float | None) -> T:
    """Make a request again while it is turned away, for as long as the deadline allows."""
    loop = asyncio.get_running_loop()
    for backoff in PAUSES:
        try:
            return await request()
        except HttpFailure as failure:
            pause = max(backoff * random.uniform(1, 1.5), failure.retry_after)
            if not failure.worth_resending or (deadline and loop.time() + pause >= deadline):
                raise
        await asyncio.sleep(pause)
    return await request()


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
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0
