"""Tokens, whether streamed or not, and the price of the host that was really asked."""

import asyncio
from types import SimpleNamespace

import genai_prices
import pytest
from langchain.chat_models import init_chat_model

from fanflow import Agent, AgentError, AIMessage, FlowError, Usage, call_llm
from fanflow.testing import fake_agents
from fanflow.usage import Meter
from tests.support.models import CHAT, PATHS, claude_stream, says, whole_reply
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


def with_usage(usage, **fields):
    """A reply in OpenAI's API, whose usage and `fields` come last."""

    def reply(request):
        said = says("{}", tokens=(1, 1))(request)
        (said.events[-2] if request.body.get("stream") else said).update(usage=usage, **fields)
        return said

    return reply


@pytest.mark.parametrize("is_own", [False, True])
async def test_usage_that_each_chunk_repeats_is_counted_once(server, attempt, is_own):
    def running(request):
        first, *chunks, ending, done = says(*"x" * 20)(request).events
        for number, chunk in enumerate(chunks, 1):
            chunk["usage"] = {"prompt_tokens": 100, "completion_tokens": number}
        return Stream(first, *chunks, ending, done)

    server.on(CHAT, running)
    own = init_chat_model("openai:tiny", base_url=server.url, api_key="unused")
    agent = Agent(own) if is_own else Agent("tiny", provider="openai", base_url=server.url)
    assert await used_by(agent) == Usage(1, 100, 20)


@pytest.mark.parametrize("streams", [False, True])
async def test_reasoning_that_only_the_total_shows_is_output(server, attempt, streams):
    attempt.send_chunk = attempt.send_chunk if streams else None
    server.on(CHAT, with_usage({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 1015}))
    agent = Agent("tiny", provider="openai", base_url=server.url, price=(1, 10))
    assert await used_by(agent) == Usage(1, 10, 1005, 0.01006)


@pytest.fixture
def at_list_price(monkeypatch, attempt, request):
    """Prices a loopback server as the provider itself. Calls stream if the parameter says so."""
    monkeypatch.setattr("fanflow.calls.models.prices.address_of", lambda agent: None)
    attempt.send_chunk = attempt.send_chunk if request.param else None
    return SimpleNamespace(streams=request.param)


def listed_in(context, model, host, **more):
    used = genai_prices.Usage(input_tokens=1000, output_tokens=100, **more)
    price = genai_prices.calc_price(used, model, provider_id=host, price_context=context)
    return pytest.approx(float(price.total_price))


@pytest.mark.parametrize("at_list_price", [False, True], indirect=True)
@pytest.mark.parametrize(
    ("asked", "served", "billed"),
    [
        (None, "priority", "priority"),
        (None, "flex", "flex"),
        ("flex", None, "flex"),
        ("priority", "default", "default"),
    ],
)
async def test_a_reply_costs_what_its_tier_does(server, at_list_price, asked, served, billed):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    usage["prompt_tokens_details"] = {"cached_tokens": 900}
    server.on(CHAT, with_usage(usage, service_tier=served))
    options = {"service_tier": asked}
    agent = Agent("gpt-5.4", provider="openai", base_url=server.url, options=options)
    cost = (await used_by(agent)).cost
    assert cost == listed_in({"service_tier": billed}, "gpt-5.4", "openai", cache_read_tokens=900)
    assert (cost == listed_in({}, "gpt-5.4", "openai", cache_read_tokens=900)) is (
        billed == "default"
    )


@pytest.mark.parametrize("at_list_price", [False, True], indirect=True)
async def test_anthropics_long_cache_and_searches_are_priced(server, at_list_price):
    counts = {"input_tokens": 200, "cache_creation_input_tokens": 800}
    lifetimes = {"ephemeral_5m_input_tokens": 300, "ephemeral_1h_input_tokens": 500}
    start = {**counts, "output_tokens": 1, "cache_creation": lifetimes}
    searches = {"web_search_requests": 2, "web_fetch_requests": 0}
    end = {**counts, "output_tokens": 100, "server_tool_use": searches}
    whole = whole_reply("anthropic", "ok") | {"usage": start | end}
    stream = claude_stream("ok", start=start, end=end)
    server.on(PATHS["anthropic"], stream if at_list_price.streams else whole)
    name = "claude-haiku-4-5"
    used = await used_by(Agent(name, provider="anthropic", base_url=server.url))
    # In dollars for a million: 1 in, 1.25 and 2 for the two caches, 5 out, and 10,000 for searches.
    cost = (200 + 300 * 1.25 + 500 * 2 + 100 * 5 + 2 * 10_000) / 1e6
    assert used == Usage(1, 1000, 100, pytest.approx(cost))


async def test_input_that_only_a_streams_first_event_gives_is_counted(server, attempt):
    start, end = {"input_tokens": 100, "output_tokens": 1}, {"output_tokens": 20}
    server.on(PATHS["anthropic"], claude_stream("ok", start=start, end=end))
    agent = Agent("tiny", provider="anthropic", base_url=server.url)
    assert await used_by(agent) == Usage(1, 100, 20)
