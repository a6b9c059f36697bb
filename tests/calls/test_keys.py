"""Each Agent and Remote has its own key, which goes to it and nowhere else."""

import asyncio
import logging

import pytest
from langchain.chat_models import init_chat_model

from fanflow import Agent, AgentError, FlowError, InputRequired, Remote, call_agent, call_llm
from tests.support.flows import Stage
from tests.support.models import CHAT, PATHS, says, whole_reply
from tests.support.scripted import Response, ScriptedServer
from tests.support.servers import served
from tests.support.wire import CARD, STREAM, card, message, task

KEY = "key+of/the-door"


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("OWN_KEY", f"{KEY}\n")
    for provider in PATHS:
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", "the-usual-key")


@pytest.mark.parametrize("provider", PATHS)
async def test_a_model_gets_its_own_key_or_none(server, provider, monkeypatch):
    server.on(PATHS[provider], whole_reply(provider, "ok"), Response({"error": KEY}, 403))
    agent = Agent("tiny", provider=provider, base_url=server.url, key_env="OWN_KEY")
    await call_llm(agent, "?")
    headers = str(server.seen[PATHS[provider]][0].headers)
    assert (KEY in headers, "the-usual-key" in headers) == (True, False)
    with pytest.raises(AgentError) as raised:
        await call_llm(agent, "?")
    assert "OWN_KEY" in raised.value.hint
    assert KEY not in str(raised.value.problems)

    monkeypatch.delenv("OWN_KEY")
    with pytest.raises(AgentError, match="needs OWN_KEY"):
        await call_llm(agent, "?")
    assert len(server.seen[PATHS[provider]]) == 2


@pytest.mark.parametrize("key_env", [None, "ANTHROPIC_AUTH_TOKEN"])
async def test_anthropics_auth_token_is_sent(server, monkeypatch, key_env):
    if not key_env:
        monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    server.on(PATHS["anthropic"], whole_reply("anthropic", "ok"))
    await call_llm(Agent("tiny", provider="anthropic", base_url=server.url, key_env=key_env), "?")
    headers = server.seen[PATHS["anthropic"]][0].headers
    assert (headers["authorization"], "none" in headers.values()) == (f"Bearer {KEY}", False)


@pytest.mark.parametrize("is_own", [False, True])
async def test_only_the_calls_timeout_ends_a_silence(server, attempt, monkeypatch, is_own):
    async def after_thought(request):
        await asyncio.sleep(0.1)
        return says("ok")(request)

    monkeypatch.setenv("LANGCHAIN_OPENAI_STREAM_CHUNK_TIMEOUT_S", "0.001")  # For its 120 s.
    server.on(CHAT, after_thought)
    own = Agent(init_chat_model("openai:tiny", base_url=server.url))
    agent = own if is_own else Agent("tiny", provider="openai", base_url=server.url)
    assert await call_llm(agent, "?") == {"output_text": "ok"}


@pytest.mark.parametrize(
    ("scheme", "header", "value"),
    [
        (None, "authorization", f"Bearer {KEY}"),
        ({"type": "oauth2"}, "authorization", f"Bearer {KEY}"),
        ({"httpAuthSecurityScheme": {"scheme": "token"}}, "authorization", f"Token {KEY}"),
        ({"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}}, "x-key", KEY),
        ({"type": "apiKey", "in": "header", "name": "X-Key"}, "x-key", KEY),
        ({"type": "apiKey", "in": "cookie", "name": "door"}, "cookie", f"door={KEY}"),
    ],
)
async def test_an_agent_gets_its_key_as_its_card_asks(agent, scheme, header, value):
    offered = {"unused": {"type": "apiKey", "in": "header", "name": "X-Old"}, "it": scheme}
    asked = {"securitySchemes": offered, "securityRequirements": [{"schemes": {"it": {}}}]}
    agent.on(CARD, card(agent.url) | (asked if scheme else {}))
    agent.on(STREAM, Response({"error": f"not {KEY}"}, 401))
    with pytest.raises(AgentError, match=r"not \*\*\*") as raised:
        await call_agent(Remote(agent.url, key_env="OWN_KEY"), "?")
    assert "set OWN_KEY" in raised.value.hint
    headers = agent.seen[STREAM][0].headers
    assert {name: each for name, each in headers.items() if KEY in each} == {header: value}


async def test_a_key_that_an_agent_repeats_in_its_question_is_hidden(agent):
    agent.on(STREAM, task("input_required", words=f"Is {KEY} yours?"))
    with pytest.raises(InputRequired) as raised:
        await call_agent(Remote(agent.url, key_env="OWN_KEY"), "?")
    assert raised.value.question == "Is *** yours?"


async def test_a_basic_login_is_encoded(agent, monkeypatch):
    monkeypatch.setenv("OWN_KEY", "ann:sesame")
    agent.on(
        CARD, card(agent.url) | {"securitySchemes": {"b": {"type": "http", "scheme": "basic"}}}
    )
    agent.on(STREAM, message("ok"))
    await call_agent(Remote(agent.url, key_env="OWN_KEY"), "?")
    assert agent.seen[STREAM][0].headers["authorization"] == "Basic YW5uOnNlc2FtZQ=="


async def test_a_key_in_the_query_is_not_logged_or_taken_elsewhere(agent, caplog):
    caplog.set_level(logging.DEBUG)
    scheme = {"type": "apiKey", "in": "query", "name": "door"}
    agent.on(CARD, card(agent.url) | {"securitySchemes": {"it": scheme}})
    async with ScriptedServer() as other:
        other.on(STREAM, message("ok"))
        agent.on(STREAM, Response(status=307, headers={"Location": other.url}))
        await call_agent(Remote(agent.url, key_env="OWN_KEY"), "?")
    assert agent.seen[STREAM][0].path == "/?door=key%2Bof%2Fthe-door"
    assert "HTTP Request: POST" in caplog.text
    assert "the-door" not in f"{caplog.text} {other.seen[STREAM]}"


async def test_a_served_flow_takes_a_remotes_key(tmp_path, monkeypatch):
    with served(Stage(tmp_path).build_graph, api_keys=KEY) as caller:
        assert (
            "a: hi"
            in (await call_agent(Remote(caller.url, key_env="OWN_KEY"), "hi"))["output_text"]
        )
        with pytest.raises(AgentError, match="denied access") as raised:
            await call_agent(caller.url, "hi")
        assert "key_env=" in raised.value.hint
        with pytest.raises(AgentError, match="needs NO_KEY"):
            await call_agent(Remote(caller.url, key_env="NO_KEY"), "hi")


@pytest.mark.parametrize("make", [Agent, Remote])
@pytest.mark.parametrize(
    "pasted",
    [
        "sk-abc-123",
        "gsk_4fT9x2LmQ8rZ0aB7cD1eF3gH",
        "AIzaSyD_k3Jx9_aB7cD1eF3_gH4fT9x2Lm",
        "$KEY",
        "",
    ],
)
def test_a_key_in_the_place_of_its_name_is_refused_and_not_shown(make, pasted):
    with pytest.raises(FlowError, match=r"^`key_env` is not a variable's name"):
        make("tiny", key_env=pasted)
