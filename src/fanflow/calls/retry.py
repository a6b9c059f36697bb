"""Requests that went wrong: which can be made again, when, and how to speak of them."""

import asyncio
import random
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import TypeVar

from fanflow.errors import AgentError, AgentTimeout

PAUSES = (0.1, 0.2, 0.4)
LONGEST_QUOTE = 2000
SHORTEST_SECRET = 6  # A shorter value, such as a version number, would match ordinary text.

T = TypeVar("T")


class HttpFailure(AgentError):
    """A request got an error status, or none."""

    def __init__(
        self,
        message: str,
        *,
        hint: str | None = None,
        connected: bool = True,
        status: int = 0,
        retry_after: float = 0,
        is_absent: bool = False,
    ) -> None:
        super().__init__(message, hint=hint)
        self.status = status
        self.retry_after = retry_after
        self.worth_resending = not connected or status in (429, 503)
        self.is_final_refusal = 400 <= status < 500 and not self.worth_resending
        self.is_denial = status in (401, 403)
        self.is_absent = is_absent
        """Whether what answered was no agent: a missing route, or a web page."""
        self.may_be_accepted = not (self.worth_resending or self.is_final_refusal or is_absent)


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
async def time_limit(seconds: float | None, name: str, hint: str) -> AsyncIterator[float | None]:
    """Raise AgentTimeout when the time is up. Gives the deadline, on the loop's clock."""
    try:
        async with asyncio.timeout(seconds) as limit:
            yield limit.when()
    except TimeoutError:
        if not limit.expired():
            raise
        raise AgentTimeout(f"{name} timed out after {seconds:g} s", hint=hint) from None


def quoted(words: str, secrets: Iterable[str]) -> str:
    """Someone's own words, to follow ours after a colon: cut short, and without our secrets."""
    for secret in (word for each in secrets for word in each.split()[-1:]):
        if len(secret) >= SHORTEST_SECRET:
            words = words.replace(secret, "***")
    words = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", words).strip()  # They steer a terminal.
    if len(words) > LONGEST_QUOTE:
        words = f"{words[:LONGEST_QUOTE]}…"
    return f": {words}" if words else ""


def stated_reason(body: object) -> str:
    """The message in an error's JSON body, in any of the usual places."""
    while body and isinstance(body, dict | list):
        if isinstance(body, list):
            body = body[0]
        else:
            body = next(filter(None, map(body.get, ("message", "error", "detail", "msg"))), None)
    is_page = isinstance(body, str) and body.lstrip().startswith("<")
    return body if isinstance(body, str) and not is_page else ""
