from pathlib import Path

import pytest

from fanflow import AgentError, RegistryClient, call_agent
from tests.support.agents import nobody_listening
from tests.support.scripted import Response
from tests.support.wire import CARD, STREAM, card, message

# What ContextForge 1.0.7 replied, without its null and audit fields.
FORGE_ID = "98fac888b0f8467fbc48f45368646982"
FORGE_ENTRY = {
    "id": FORGE_ID,
    "name": "weather",
    "slug": "weather",
    "description": "Forecasts",
    "endpointUrl": "http://127.0.0.1:34995",
    "agentType": "jsonrpc",
    "protocolVersion": "1.0",
    "capabilities": {},
    "config": {},
    "enabled": True,
    "reachable": True,
    "tags": [],
    "version": 1,
    "visibility": "public",
}
FORGE_UNKNOWN = Response({"detail": "A2A Agent not found with ID: weather"}, 404)
FORGE_NO_TOKEN = Response({"detail": "Authorization token required"}, 401)


@pytest.fixture
def registry(server, monkeypatch):
    monkeypatch.setenv("FLOW_REGISTRY_HOST", f"{server.url}/")
    monkeypatch.setenv("FLOW_REGISTRY_TOKEN", "registry-secret")
    return server


def save(content, name="agents.yaml"):
    Path(name).write_bytes(content)


async def problem_with(agent_id, **options):
    with pytest.raises(AgentError) as raised:
        await RegistryClient(**options).resolve_url(agent_id)
    return str(raised.value.problems[0])


async def test_the_defaults_suit_contextforge(registry):
    registry.on(f"/a2a/{FORGE_ID}", FORGE_NO_TOKEN, FORGE_ENTRY)
    registry.on("/a2a/weather", FORGE_UNKNOWN)
    assert "FLOW_REGISTRY_TOKEN" in await problem_with(FORGE_ID)
    assert await RegistryClient().resolve_url(FORGE_ID) == "http://127.0.0.1:34995"
    assert 'has no agent "weather"' in await problem_with("weather")


async def test_the_registry_and_the_agent_each_get_only_their_own_headers(registry, agent):
    registry.on("/a2a/web", {"endpointUrl": agent.url})
    agent.on(STREAM, message("found"))
    assert await call_agent("web", "?", headers={"X-Key": "1"}) == {"output_text": "found"}
    looked_up, sent = registry.seen["/a2a/web"][0].headers, agent.seen[STREAM][0].headers
    assert (looked_up["authorization"], looked_up.get("x-key")) == ("Bearer registry-secret", None)
    assert (sent.get("authorization"), sent["x-key"]) == (None, "1")


async def test_the_token_in_the_settings_goes_to_no_other_registry(registry, agent):
    await problem_with("web", host=agent.url)
    assert "authorization" not in agent.seen["/a2a/web"][0].headers


async def test_a_look_up_is_cached_and_refreshed_when_the_agent_has_gone(registry, agent):
    agent.on(STREAM, message("found"))
    with nobody_listening() as gone:
        registry.on("/a2a/web", {"endpointUrl": gone}, {"endpointUrl": agent.url})
        for _ in range(3):
            assert await call_agent("web", "?") == {"output_text": "found"}
    assert len(registry.seen["/a2a/web"]) == 2


async def test_a_reply_that_is_a_card_is_used_as_the_card(registry, agent):
    registry.on("/a2a/web", card(f"{agent.url}/rpc"))
    agent.on(STREAM, message("found"))
    assert await RegistryClient().resolve_url("web") == f"{agent.url}/rpc"
    assert await call_agent("web", "?") == {"output_text": "found"}
    assert not agent.seen[CARD]


@pytest.mark.parametrize(
    ("agent_id", "escaped"),
    [
        ("a/../b?c=1#d", "a%2F..%2Fb%3Fc%3D1%23d"),
        ("..", "%2E%2E"),
        ("날 {x}", "%EB%82%A0%20%7Bx%7D"),
    ],
)
async def test_an_id_is_escaped(registry, agent_id, escaped):
    await problem_with(agent_id)
    assert list(registry.seen) == [f"/a2a/{escaped}"]


async def test_the_path_and_the_field_can_be_changed(registry):
    registry.on("/find?name=web", {"agent": {"address": "http://web.example"}})
    path = "find?name={id}"
    assert "FLOW_REGISTRY_URL_FIELD" in await problem_with("web", path=path)
    client = RegistryClient(path=path, url_field="agent.address")
    assert await client.resolve_url("web") == "http://web.example"
    assert "FLOW_REGISTRY_PATH" in await problem_with("web", path="/agents")


async def test_a_busy_registry_is_tried_four_times_and_not_sixteen(registry):
    registry.on("/a2a/web", Response(status=503))
    with pytest.raises(AgentError, match="HTTP 503"):
        await call_agent("web", "?")
    assert len(registry.seen["/a2a/web"]) == 4


async def test_a_missing_registry_names_the_setting():
    with nobody_listening() as url:
        for host in (None, "agents.yaml", url.replace("//", "//ann:secret@")):
            problem = await problem_with("web", host=host)
            assert "FLOW_REGISTRY_HOST" in problem
            assert "secret" not in problem


@pytest.mark.parametrize(
    "text",
    [
        "no:\xa0http://a.example\n007: http://b.example\n",
        "\ufeff# 에이전트\r\n\r\nno: 'http://a.example'  # 날씨\r\n\"007\": http://b.example",
        "---\n{no: &a 'http://a.example', again: *a, 007: 'http://b.example'}\n",
    ],
)
async def test_a_file_is_read_as_people_write_it(text):
    save(text.encode())
    client = RegistryClient("agents.yaml")
    assert await client.resolve_url("no") == "http://a.example"
    assert await client.resolve_url("007") == "http://b.example"


async def test_a_file_in_dot_env_is_used_and_its_edits_are_seen_at_once():
    save(b"FLOW_REGISTRY_HOST=agents.yaml", ".env")
    for demo, start in (("echo", "Hi"), ("stats", "Stats")):
        save(f"web: demo:{demo}".encode())
        assert (await call_agent("web", "Hi"))["output_text"].startswith(start)


BAD_FILES = {
    "a near id": (b"webb: http://a.example", 'did you mean "webb"'),
    "empty": (b"", "add it to agents.yaml"),
    "twice": (b"web: http://a.example\nweb: http://b.example", "twice\n  at agents.yaml:2"),
    "no scheme": (b"a: http://a.example\nweb: b.example", "with http\n  at agents.yaml:2"),
    "nested": (b"agents:\n  web: http://a.example", "a URL\n  at agents.yaml:1"),
    "a tab": (b"a: http://a.example\n\tweb: x", "not YAML\n  at agents.yaml:2"),
    "a list": (b"- http://a.example", "not a mapping"),
    "deep": (b"[" * 600, "not YAML"),
    "UTF-16": ("web: http://a.example".encode("utf-16"), "save it as UTF-8"),
    "huge": (b"#" * (2**20 + 1), "over 1 MiB"),
}


@pytest.mark.parametrize(("content", "problem"), BAD_FILES.values(), ids=BAD_FILES)
async def test_a_bad_file_gets_the_cause_and_the_line(content, problem):
    save(content)
    assert problem in await problem_with("web", host="agents.yaml")
