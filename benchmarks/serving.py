"""A served two-branch flow on SQLite under load, beside the same by hand, and a bare agent.

Any error or mixed-up answer stops the benchmark.
"""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from statistics import median, quantiles

import httpx
import psutil

from benchmarks.figures import Figure, medians
from benchmarks.servers import running

CLIENTS = 200
EARLY, TOTAL = 1_000, 5_000
ROUNDS = 3
MERGED = "[a]\n{0}\n\n---\n\n[b]\n{0}"
ANSWERS = {"flow": MERGED, "bare": "{0}"}

_numbers = count()  # Each request differs, as a repeated one would be taken as a retry.


@dataclass(frozen=True)
class Load:
    rate: float
    p99_ms: float
    early_megabytes: float
    final_megabytes: float


def measure_cpu() -> Iterator[Figure]:
    for clients in (50, 200):
        with running("flow") as flow, running("by hand") as peer:
            ours, theirs = medians(
                5, *(partial(served_cpu_ms, *each, clients) for each in (flow, peer))
            )
        work = f"Served flow, {clients} clients, CPU per request"
        yield Figure(work, "ms", ours, theirs, "by hand", 0.7)


def served_cpu_ms(url: str, pid: int, clients: int, requests: int = 600) -> float:
    server = psutil.Process(pid)
    before = sum(server.cpu_times()[:2])
    asyncio.run(_send_all(url, requests, MERGED, clients))
    return (sum(server.cpu_times()[:2]) - before) * 1000 / requests


def measure_load() -> Iterator[Figure]:
    rounds = [(_load("flow"), _load("bare")) for _ in range(ROUNDS)]
    flow, bare = (_median(loads) for loads in zip(*rounds, strict=True))
    yield Figure(
        "Served flow, memory after 5,000 requests",
        "MB",
        flow.final_megabytes,
        flow.early_megabytes,
        "after 1,000",
        1.15,
    )
    yield Figure("The same, throughput", "a second", flow.rate, bare.rate, "bare agent")
    yield Figure("The same, p99 latency", "ms", flow.p99_ms, bare.p99_ms, "bare agent")


def _median(loads: tuple[Load, ...]) -> Load:
    return Load(*map(median, zip(*(vars(load).values() for load in loads), strict=True)))


def _load(kind: str) -> Load:
    with running(kind) as (url, pid):
        start = time.perf_counter()
        latencies = asyncio.run(_send_all(url, EARLY, ANSWERS[kind]))
        early = _resident_megabytes(pid)
        latencies += asyncio.run(_send_all(url, TOTAL - EARLY, ANSWERS[kind]))
        rate = TOTAL / (time.perf_counter() - start)
        return Load(rate, quantiles(latencies, n=100)[98] * 1000, early, _resident_megabytes(pid))


async def _send_all(url: str, requests: int, answer: str, clients: int = CLIENTS) -> list[float]:
    queue, tls = islice(_numbers, requests), httpx.create_ssl_context()

    async def client() -> list[float]:
        async with httpx.AsyncClient(verify=tls, timeout=120) as http:
            return [await _send(http, url, f"request {number}", answer) for number in queue]

    each = await asyncio.gather(*(client() for _ in range(clients)))
    return [latency for latencies in each for latency in latencies]


async def _send(http: httpx.AsyncClient, url: str, text: str, answer: str) -> float:
    message = {"messageId": text, "role": "ROLE_USER", "parts": [{"text": text}]}
    request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    start = time.perf_counter()
    reply = await http.post(url, json=request, headers={"A2A-Version": "1.0"})
    task = reply.raise_for_status().json()["result"]["task"]
    assert task["artifacts"][0]["parts"][0]["text"] == answer.format(text.upper()), task
    return time.perf_counter() - start


def _resident_megabytes(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 1e6
