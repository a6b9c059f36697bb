"""The caller's CPU for 64 A2A calls at once, against the SDK's client on one shared httpx pool."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import httpx

from benchmarks.figures import Figure, medians
from benchmarks.servers import running
from fanflow import call_agent

AT_ONCE = 64
BATCHES = 3


def measure() -> Iterator[Figure]:
    kept = httpx.AsyncClient(timeout=60, limits=httpx.Limits(max_keepalive_connections=AT_ONCE))
    default = httpx.AsyncClient(timeout=60)  # This keeps 20 connections, and reopens the rest.
    with running("bare") as (url, _), asyncio.Runner() as runner:
        asks = [partial(_ask_with_fanflow, url)]
        asks += [runner.run(_sdk_asker(url, pool)) for pool in (kept, default)]
        costs = medians(9, *(partial(lambda a: runner.run(_cpu_per_call(a)), a) for a in asks))
        for pool in (kept, default):
            runner.run(pool.aclose())
    work = "64 A2A calls at once, CPU per call"
    yield Figure(work, "ms", costs[0], costs[1], "a2a-sdk, one pool of 64", 0.25)
    yield Figure("The same", "ms", costs[0], costs[2], "a2a-sdk, httpx's default pool")


async def _cpu_per_call(ask: Callable[[str], Awaitable[str]]) -> float:
    questions = [f"call {number}" for number in range(AT_ONCE)]
    start = time.process_time()
    for _ in range(BATCHES):
        answers = await asyncio.gather(*map(ask, questions))
        assert answers == [question.upper() for question in questions]
    return (time.process_time() - start) * 1000 / (AT_ONCE * BATCHES)


async def _ask_with_fanflow(url: str, text: str) -> str:
    return (await call_agent(url, text))["output_text"]


async def _sdk_asker(url: str, http: httpx.AsyncClient) -> Callable[[str], Awaitable[str]]:
    from a2a.client import ClientConfig, create_client
    from a2a.types import Message, Part, Role, SendMessageRequest

    client = await create_client(url, client_config=ClientConfig(httpx_client=http))

    async def ask(text: str) -> str:
        message = Message(
            message_id=str(uuid.uuid4()), role=Role.ROLE_USER, parts=[Part(text=text)]
        )
        events = [each async for each in client.send_message(SendMessageRequest(message=message))]
        return "".join(part.text for each in events for part in each.artifact_update.artifact.parts)

    return ask
