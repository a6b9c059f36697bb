"""A batch against a model server that takes 20 requests a second, and refuses the rest."""

import asyncio
import time
from collections.abc import Iterator
from statistics import median

import httpx

from benchmarks.figures import Figure
from benchmarks.servers import PER_SECOND, running
from fanflow import Agent, Limit, call_llm

CALLS = 200
ROUNDS = 3


def measure() -> Iterator[Figure]:
    cases = [
        ("200 calls at once to a server that takes 20 a second", None, 2),
        ("The same with a matching `Limit`", Limit(per_minute=PER_SECOND * 60), 0.05),
    ]
    for work, limit, target in cases:
        refused, seconds = map(median, zip(*(_batch(limit) for _ in range(ROUNDS)), strict=True))
        yield Figure(f"{work}, refused", "requests", refused, CALLS, "sent at first", target)
        yield Figure("The same, wall time", "s", seconds, CALLS / PER_SECOND, "at its full rate")


def _batch(limit: Limit | None) -> tuple[int, float]:
    async def ask_all(model: Agent) -> None:
        await asyncio.gather(*(call_llm(model, f"row {row}") for row in range(CALLS)))

    with running("limited") as (url, _):
        start = time.monotonic()
        asyncio.run(ask_all(Agent("tiny", provider="openai", base_url=url, limit=limit)))
        return httpx.get(f"{url}/refused").json(), time.monotonic() - start
