"""A flow whose every call uses 1,000 tokens in and 100 out, and costs $0.003.

Its branch `b` calls, then pauses or waits if the question says so, and calls again.
"""

import asyncio
import os
from pathlib import Path

from langgraph.types import interrupt

from fanflow import END, START, Agent, GraphBuilder, branch_results, call_llm, extract_query, tagged
from fanflow.usage import as_fields

TOKENS = (1000, 100)
GRAPH = "from tests.support.paid import build_graph\n"


def paid(calls):
    return {
        "calls": calls,
        "input_tokens": 1000 * calls,
        "output_tokens": 100 * calls,
        "cost": round(0.003 * calls, 3),
    }


async def call():
    url, key = os.environ["MODEL_URL"], "MODEL_KEY" if "MODEL_KEY" in os.environ else None
    agent = Agent("tiny", provider="openai", base_url=url, price=(2, 10), key_env=key)
    return await call_llm(agent, "?")


async def a(state):
    return tagged("a", await call())


async def b(state):
    await call()
    match extract_query(state).split():
        case ["pause"]:
            interrupt("Go on?")
        case ["wait", "for", file]:
            while not Path(file).exists():  # noqa: ASYNC110, ASYNC240
                await asyncio.sleep(0.02)
        case ["fail"]:
            raise ValueError("no good")
    return tagged("b", await call())


def merge(state):
    return {"output": {each.source: as_fields(each.usage) for each in branch_results(state)}}


def build_graph(settings):
    builder = GraphBuilder().node("a", a).node("b", b).node("merge", merge, node_kind="merge")
    return (
        builder.edge(START, "a")
        .edge(START, "b")
        .edge(["a", "b"], "merge")
        .edge("merge", END)
        .build()
    )
