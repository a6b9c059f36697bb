"""The calls in `tool_loop_1b372c0.jsonl`, which commit 1b372c0 wrote by running this file."""

import asyncio
import os
import sys

from fanflow import Agent, AIMessage, call_agent, call_llm
from fanflow.testing import Fake, fake_agents, recorded

REFUNDED = []


def refund(order: int) -> str:
    """Refund an order."""
    REFUNDED.append(order)
    return f"Refunded {order}."


def model(*tools, **options):
    return Agent("tiny", provider="openai", base_url="http://127.0.0.1:9", tools=tools, **options)


async def think(budget, key="sk-first"):
    extra = {"extra_body": {"thinking_token_budget": budget}} if budget else {}
    reply = await call_llm(model(options={"seed": 1, "api_key": key, **extra}), "Think.")
    return reply["output_text"]


async def use_a_tool():
    return (await call_llm(model(refund), "Refund order 7."))["output_text"]


async def ask_an_agent(key="sk-first"):
    url = f"http://user:{key}@127.0.0.1:9/a2a?token={key}"
    return (await call_agent(url, "Hi.", headers={"X-Api-Key": key, "X-Team": "a"}))["output_text"]


async def record(path):
    os.environ["FLOW_RECORD"] = "1"
    call = AIMessage("", tool_calls=[{"name": "refund", "args": {"order": 7}, "id": "1"}])
    with fake_agents(default=Fake("Briefly.", "At length.", call, str.upper)), recorded(path):
        print(await think(100), await think(9000), await use_a_tool(), await ask_an_agent())


if __name__ == "__main__":
    asyncio.run(record(sys.argv[1]))
