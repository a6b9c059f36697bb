"""Tokens, whether streamed or not, and the price of the host that was really asked."""

import asyncio

import genai_prices
import pytest
from langchain.chat_models import init_chat_model

from fanflow import Agent, AgentError, AIMessage, FlowError, Usage, call_llm
from fanflow.testing import fake_agents
from fanflow.usage import Meter
from tests.support.models import CHAT, PATHS, says, whole_reply
from tests.support.scripted import Response, Stream

GROQ = "https://api.groq.com/openai/v1"
LLAMA = "llama-3.3-70b-versatile"


async def used_by(agent):
    with Meter() as meter:
        await call_llm(agent, "?")
    return meter.total


async def faked_cost(agent, **details):
    tokens = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    said = AIMessage("ok", usage_metadata={**tokens, "input_token_details": details})
    with fake_agents(default=said):
        return (await used_by(agent)).cost


def listed(model, host, **more):
    used = genai_prices.Usage(input_tokens=1000, output_tokens=100, **more)
    return float(genai_prices.calc_price(used, model, provider_id=host).total_price)


@pytest.mark.parametrize("provider", PATHS)
async def test_each_providers_tokens_are_counted_at_the_users_price(server, provider):
    server.on(PATHS[provider], whole_reply(provider, "ok", tokens=(1000, 100)))
    agent = Agent("tiny", provider=provider, base_url=server.url, price=(2, 10))
    assert await used_by(agent) == Usage(1, 1000, 100, 0.003)


async def test_a_stream_is_asked_for_its_usage_unless_the_server_refuses(server, attempt):
    agent = Agent("tiny", provider="openai", base_url=server.url, price=(2, 10))
    server.on(CHAT, says("o", "k", tokens=(1000, 100)))
    assert await used_by(agent) == Usage(1, 1000, 100, 0.003)

    refusal = Response({"message": {"loc": ["body", "stream_options"]}}, 422)
    server.on(CHAT, lambda r: refusal if "stream_options" in r.body else says("ok")(r))
    assert await used_by(agent) == Usage(1, 0, 0, None)
    assert attempt.chunks == ["o", "k", "ok"]


async def test_a_listed_model_has_its_hosts_price():
    mini = Agent("gpt-5.4-mini", provider="openai")
    assert await faked_cost(mini) == listed("gpt-5.4-mini", "openai") > 0
    cached = listed("gpt-5.4-mini", "openai", cache_read_tokens=900)
    assert await faked_cost(mini, cache_read=900) == cached < await faked_cost(mini)
    assert await faked_cost(Agent(LLAMA, provider="openai", base_url=GROQ)) == listed(LLAMA, "groq")
    own = Agent(init_chat_model("anthropic:claude-haiku-5-5", api_key="unused"))
    assert await faked_cost(own) == listed("claude-haiku-5-5", "anthropic")


@pytest.mark.parametrize(
    ("agent", "variable"),
    [
        (Agent("gpt-oss-20b"), None),
        (Agent("no-such-model", provider="openai"), None),
        (Agent("gpt-oss-20b", provider="openai", base_url="https://gpu.example/v1"), None),
        (Agent("gpt-oss-20b", provider="openai", options={"base_url": "http://gpu/v1"}), None),
        (Agent("gpt-oss-20b", provider="openai"), "OPENAI_BASE_URL"),
        (Agent("gpt-oss-20b", provider="openai"), "OPENAI_API_BASE"),
        (Agent(init_chat_model("openai:gpt-oss-20b", base_url="http://gpu/v1", api_key="x")), None),
    ],
)
async def test_a_self_hosted_or_unknown_model_has_no_price(agent, variable, monkeypatch):
    if variable:
        monkeypatch.setenv(variable, "https://gpu.example/v1")
    assert await faked_cost(agent) is None


async def test_a_refused_request_is_no_call_and_a_cancelled_one_is(server):
    agent = Agent("tiny", provider="openai", base_url=server.url, price=(2, 10))
    server.on(CHAT, Response(status=500), says("ok", tokens=(1000, 100)), Stream(asyncio.Event()))
    with Meter() as meter:
        await call_llm(agent, "?")
        with pytest.raises(AgentError, match="timed out"):
            await call_llm(agent, "?", timeout=0.5)
    assert (
        str(meter.total) == "2 calls, 1,000 tokens in, 100 out, $0.0030 and 1 call of unknown cost"
    )


@pytest.mark.parametrize("price", [0.15, (1,), ("1", "2"), (-1, 1), (float("nan"), 1)])
def test_a_price_is_two_numbers(price):
    with pytest.raises(FlowError, match="`price` cannot be"):
        Agent("m", price=price)
