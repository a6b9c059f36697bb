"""The slowest runs of a flow whose calls are now and then very slow, with and without a hedge."""

import asyncio
import random
import time
from collections.abc import Iterator
from statistics import quantiles

from benchmarks.figures import Figure
from fanflow import END, START, FlowState, GraphBuilder, Join, Update, call_agent, tagged
from fanflow.testing import fake_agents

RUNS, AT_ONCE = 2000, 10
USUAL_SECONDS, SLOW_SHARE, SLOWDOWN = 0.1, 0.02, 50
HEDGE = 2 * USUAL_SECONDS


def measure() -> Iterator[Figure]:
    (plain_p99, plain_calls), (p99, calls) = (asyncio.run(_runs(each)) for each in (None, HEDGE))
    work = "2% of calls 50 times as slow, p99 with a hedge"
    yield Figure(work, "ms", p99, plain_p99, "without", 0.1)
    yield Figure("The same, calls", "calls", calls, plain_calls, "without", 1.05)


async def _runs(hedge: float | None) -> tuple[float, int]:
    """Run the flow many times, and return the p99 in milliseconds and the number of calls."""
    chance, slots = random.Random(0), asyncio.Semaphore(AT_ONCE)

    async def reply(text: str) -> str:
        await asyncio.sleep(USUAL_SECONDS * (SLOWDOWN if chance.random() < SLOW_SHARE else 1))
        return text

    async def ask(state: FlowState) -> Update:
        return tagged("answer", await call_agent("agent", "?"))

    async def timed() -> float:
        async with slots:
            start = time.perf_counter()
            assert "?" in (await graph.ask("?"))["output_text"]
            return (time.perf_counter() - start) * 1000

    builder = GraphBuilder().node("main", ask).node("spare", ask, standby=True)
    builder.node("merge", lambda state: None, join=Join(first=1, hedge=hedge))
    builder.edge(START, "main").edge(START, "spare").edge(["main", "spare"], "merge")
    graph = builder.edge("merge", END).build()
    with fake_agents(default=reply) as calls:
        times = await asyncio.gather(*(timed() for _ in range(RUNS)))
    return quantiles(times, n=100)[-1], len(calls)
