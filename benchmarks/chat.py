"""The CPU of a flow that is served as a model, and of a call to a model, each beside its peer.

The model is a server in another process that answers at once. Every answer is checked.
"""

import asyncio
import json
import os
import secrets
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count, islice
from pathlib import Path

import httpx
import openai
import psutil

from benchmarks.figures import Figure, medians
from benchmarks.servers import REPLY, model_at, running, started
from fanflow import call_llm

CLIENTS = 50
REQUESTS = 200
CALLS = 192
KEY = f"sk-{secrets.token_hex(24)}"  # Both servers check it.

_numbers = count()


def measure_endpoint() -> Iterator[Figure]:
    if not (litellm := os.environ.get("FANFLOW_TEST_LITELLM")):
        print("Skipped `endpoint`, as FANFLOW_TEST_LITELLM names no Python.", file=sys.stderr)
        return
    with (
        running("model") as (model, _),
        running("cascade", MODEL_URL=model, FLOW_API_KEYS=KEY) as flow,
        _litellm_proxy(Path(litellm), model) as proxy,
    ):
        contenders = (partial(_server_cpu, *flow, "bug"), partial(_server_cpu, *proxy, REPLY))
        ours, theirs = medians(5, *contenders)
    work = "A stored cascade of two model calls as a model, CPU per request"
    yield Figure(work, "ms", ours, theirs, "LiteLLM's proxy, one call", 0.6)


def measure_calls() -> Iterator[Figure]:
    with running("model") as (url, _), asyncio.Runner() as runner:
        agent, client = model_at(url), openai.AsyncOpenAI(base_url=url, api_key="none")

        async def ours(text: str) -> str:
            return (await call_llm(agent, text))["output_text"]

        async def theirs(text: str) -> str | None:
            system = {"role": "system", "content": agent.instructions}
            messages = [system, {"role": "user", "content": text}]
            reply = await client.chat.completions.create(model="tiny", messages=messages)
            return reply.choices[0].message.content

        def cpu(ask: Callable[[str], Awaitable[object]], at_once: int) -> float:
            return runner.run(_caller_cpu(ask, at_once))

        for at_once in (1, 64):
            costs = medians(9, partial(cpu, ours, at_once), partial(cpu, theirs, at_once))
            work = f"`call_llm`, {at_once} at a time, CPU per call"
            yield Figure(work, "ms", *costs, "the openai package", 2)
        runner.run(client.close())


@contextmanager
def _litellm_proxy(python: Path, model: str) -> Iterator[tuple[str, int]]:
    def command(port: int, folder: Path) -> list[str]:
        params = {"model": "openai/tiny", "api_base": model, "api_key": "none"}
        config = {"model_list": [{"model_name": "tiny", "litellm_params": params}]}
        config["general_settings"] = {"master_key": KEY}
        (folder / "config.yaml").write_text(json.dumps(config))
        address = ["--host", "127.0.0.1", "--port", str(port)]
        return [str(python.with_name("litellm")), "--config", "config.yaml", *address]

    # Without this setting, LiteLLM downloads its prices.
    with started(command, "/health/liveliness", LITELLM_LOCAL_MODEL_COST_MAP="True") as proxy:
        yield proxy


def _server_cpu(url: str, pid: int, answer: str) -> float:
    server = psutil.Process(pid)
    before = sum(server.cpu_times()[:2])
    asyncio.run(_send_all(url, answer))
    return (sum(server.cpu_times()[:2]) - before) * 1000 / REQUESTS


async def _send_all(url: str, answer: str) -> None:
    queue, tls = islice(_numbers, REQUESTS), httpx.create_ssl_context()
    headers = {"Authorization": f"Bearer {KEY}"}

    async def client() -> None:
        async with httpx.AsyncClient(verify=tls, timeout=120, headers=headers) as http:
            for number in queue:
                body = {"model": "tiny", "messages": [{"role": "user", "content": f"#{number}"}]}
                reply = await http.post(f"{url}/v1/chat/completions", json=body)
                assert reply.json()["choices"][0]["message"]["content"] == answer, reply.text

    await asyncio.gather(*(client() for _ in range(CLIENTS)))


async def _caller_cpu(ask: Callable[[str], Awaitable[object]], at_once: int) -> float:
    start = time.process_time()
    for _ in range(CALLS // at_once):
        answers = await asyncio.gather(*(ask(f"#{number}") for number in range(at_once)))
        assert answers == [REPLY] * at_once
    return (time.process_time() - start) * 1000 / CALLS
