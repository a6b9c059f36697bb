"""Each Agent and Remote has its own key, which goes to it and nowhere else."""

import asyncio
import json
import logging

import pytest
from langchain.chat_models import init_chat_model

from fanflow import (
    Agent,
    AgentError,
    FlowError,
    InputRequired,
    Remote,
    call_agent,
    call_llm,
    load_graph,
)
from fanflow.doctor.probes import probe_model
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


ADDRESS_VARIABLES = [
    ("ollama", "OLLAMA_HOST"),
    ("openai", "OPENAI_BASE_URL"),
    ("openai", "OPENAI_API_BASE"),
    ("anthropic", "ANTHROPIC_BASE_URL"),
    ("anthropic", "ANTHROPIC_API_URL"),
]


@pytest.fixture
def models(server, monkeypatch):
    """A server for every provider, and each variable that their packages send, as `the-usual-…`."""
    for name in ("ORG_ID", "ORGANIZATION", "PROJECT_ID", "ADMIN_KEY"):
        monkeypatch.setenv(f"OPENAI_{name}", f"the-usual-{name}")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "the-usual-token")
    custom = "authorization: Bearer the-usual-login\nX-Api-Key: the-usual-x\nX-Team: the-usual-team"
    for provider, path in PATHS.items():
        monkeypatch.setenv(f"{provider.upper()}_CUSTOM_HEADERS", custom)
        server.on(path, whole_reply(provider, "ok"))
    server.on("/api/show", {"model_info": {}})
    server.on("/models", {"data": [{"id": "tiny"}]})
    server.on("/v1/models/tiny", {"id": "tiny"})
    return server


def headers_seen_by(server):
    return [request.headers for requests in server.seen.values() for request in requests]


@pytest.mark.parametrize(
    ("provider", "option"),
    [
        *((provider, option) for provider in PATHS for option in (None, "base_url")),
        ("openai", "openai_api_base"),
        ("anthropic", "anthropic_api_url"),
    ],
)
async def test_another_address_gets_nothing_from_the_providers_variables(
    models, monkeypatch, provider, option
):
    for _, variable in ADDRESS_VARIABLES:
        monkeypatch.setenv(variable, f"{models.url}/another-path")
    address = {"options": {option: models.url}} if option else {"base_url": models.url}
    agent = Agent("tiny", provider=provider, **address)
    await call_llm(agent, "?")
    await probe_model(agent)
    assert ["the-usual" in str(each) for each in headers_seen_by(models)] == [False, False]


@pytest.mark.parametrize(("provider", "variable"), ADDRESS_VARIABLES)
async def test_the_usual_address_gets_them_and_key_env_replaces_only_the_key(
    models, monkeypatch, provider, variable
):
    monkeypatch.setenv(variable, models.url)
    for settings in ({}, {"base_url": f"{models.url}/"}, {"key_env": "OWN_KEY"}):
        await call_llm(Agent("tiny", provider=provider, **settings), "?")
    plain, spelt_out, own = headers_seen_by(models)
    assert "the-usual" in plain["authorization"] == spelt_out["authorization"]
    assert (own["authorization"], own.get("x-api-key")) == (f"Bearer {KEY}", None)
    team = None if provider == "ollama" else "the-usual-team"
    assert [each.get("x-team") for each in (plain, spelt_out, own)] == [team] * 3


@pytest.mark.parametrize("provider", PATHS)
async def test_key_env_sends_the_usual_key_to_another_address_and_nothing_more(models, provider):
    variable = f"{provider.upper()}_API_KEY"
    await call_llm(Agent("tiny", provider=provider, base_url=models.url, key_env=variable), "?")
    (headers,) = headers_seen_by(models)
    assert [each for each in headers.values() if "the-usual" in each] == ["Bearer the-usual-key"]


async def test_no_token_is_sent_in_place_of_a_key_that_key_env_names(models, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    agent = Agent("tiny", provider="anthropic", base_url=models.url, key_env="ANTHROPIC_API_KEY")
    with pytest.raises(AgentError, match="needs ANTHROPIC_API_KEY"):
        await call_llm(agent, "?")


@pytest.mark.parametrize(
    ("provider", "options", "header"),
    [
        ("openai", {"openai_api_key": KEY}, "authorization"),
        ("openai", {"organization": KEY}, "openai-organization"),
        ("openai", {"default_headers": {"x-team": KEY}}, "x-team"),
        ("anthropic", {"auth_token": KEY}, "authorization"),
        ("anthropic", {"anthropic_api_key": "", "default_headers": {"X-Team": KEY}}, "x-team"),
        ("ollama", {"async_client_kwargs": {"headers": {"X-Team": KEY}}}, "x-team"),
    ],
)
async def test_another_address_gets_what_the_options_give(models, provider, options, header):
    await call_llm(Agent("tiny", provider=provider, base_url=models.url, options=options), "?")
    (headers,) = headers_seen_by(models)
    assert (KEY in headers[header], "the-usual" in str(headers)) == (True, False)


async def test_langchains_gateway_is_another_address(models, monkeypatch):
    monkeypatch.setenv("LANGSMITH_GATEWAY", models.url)
    models.on(f"/openai/v1{CHAT}", Response(status=401))
    with pytest.raises(AgentError, match="has no `key_env`, and the LangSmith gateway denied"):
        await call_llm(Agent("behind-a-gateway", provider="openai"), "?")
    assert ["the-usual" in str(each) for each in headers_seen_by(models)] == [False]


@pytest.mark.parametrize("in_options", [False, True])
async def test_a_files_node_with_its_own_address_gets_no_key(models, tmp_path, in_options):
    address = {"base_url": models.url}
    node = {"id": "a", **({"options": address} if in_options else address)}
    graph = {"id": "g", "nodes": [node], "edges": [{"from": "a", "to": "finalize"}]}
    (tmp_path / "graph.yaml").write_text(json.dumps(graph))
    default = Agent("tiny", provider="openai", base_url=f"{models.url}/own", key_env="OWN_KEY")
    await load_graph(tmp_path / "graph.yaml", agent=default).ask("?")
    (headers,) = headers_seen_by(models)
    assert (KEY in str(headers), "the-usual" in str(headers)) == (False, False)


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("provider", PATHS)
async def test_a_denial_from_another_address_points_to_key_env(server, provider, status):
    server.on(PATHS[provider], Response(status=status))
    with pytest.raises(AgentError) as raised:
        await call_llm(Agent("tiny", provider=provider, base_url=server.url), "?")
    assert f"has no `key_env`, and {server.url} denied access (HTTP {status})" in str(raised.value)
    assert f'key_env="{provider.upper()}_API_KEY"' in raised.value.hint


@pytest.mark.parametrize("key_env", [None, "ANTHROPIC_AUTH_TOKEN"])
async def test_anthropics_auth_token_is_sent(server, monkeypatch, key_env):
    if not key_env:
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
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
