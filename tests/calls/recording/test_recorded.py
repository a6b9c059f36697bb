"""`fanflow.testing.recorded`, against real servers that are gone by the time of the replay."""

import asyncio
import os
import shutil
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
from pydantic import BaseModel, SecretStr

from fanflow import Agent, AgentError, FlowError, Join, Limit, Remote, call_agent, call_llm
from fanflow.testing import Fake, fake_agents, recorded
from fanflow.usage import Meter
from tests.calls.recording import released
from tests.support.agents import sdk_agent
from tests.support.evals import flow_of
from tests.support.models import CHAT, PATHS, calls, says, whole_reply
from tests.support.scripted import Response, ScriptedServer

KEY = "sk-not-for-any-file"
NOWHERE = Agent("tiny", provider="openai", base_url="http://127.0.0.1:9", options={"seed": 1})


class Label(BaseModel):
    label: str


@pytest.fixture
def path(tmp_path):
    return tmp_path / "replies" / "test.jsonl"


@contextmanager
def recording(path):
    with patch.dict("os.environ", FLOW_RECORD="1", MY_KEY=KEY), recorded(path):
        yield


@pytest.mark.parametrize("provider", PATHS)
async def test_a_models_reply_comes_back_with_no_server_and_no_key(path, provider):
    async with ScriptedServer() as server:
        server.on(PATHS[provider], whole_reply(provider, "Tea. ☕"))
        model = Agent("tiny", provider=provider, base_url=server.url, key_env="MY_KEY")
        with recording(path):
            assert await call_llm(model, "A private question?") == {"output_text": "Tea. ☕"}

    with recorded(path), Meter() as meter:
        reply = await call_llm(replace(model, price=(2, 10)), "A private question?")

    assert (reply, meter.total.cost) == ({"output_text": "Tea. ☕"}, 0.0014)
    assert KEY not in path.read_text("utf-8")
    assert "private" not in path.read_text("utf-8")


async def test_an_agents_reply_comes_back_whatever_its_token(path):
    with sdk_agent("web") as agent, recording(path):
        live = await call_agent(Remote(agent.url, key_env="MY_KEY"), "hi", headers={"X-Key": KEY})

    with recorded(path):
        assert await call_agent(agent.url, "hi") == live == {"output_text": "web: hi"}
    assert KEY not in path.read_text("utf-8")


async def test_a_typed_answer_is_found_whichever_way_the_server_took(path, monkeypatch):
    async with ScriptedServer() as server:
        refusal = Response({"error": {"message": "no response_format"}}, 400)
        server.on(CHAT, refusal, calls("final_answer", '{"label": "spam"}'))
        model = Agent("tiny", provider="openai", base_url=server.url, output=Label)
        with recording(path):
            await call_llm(model, "?")
    monkeypatch.setattr("fanflow.calls.models.ask._known_to_work", {})

    with recorded(path):
        assert (await call_llm(model, "?"))["output_data"] == {"label": "spam"}


@pytest.mark.parametrize(
    ("model", "more"),
    [
        (replace(NOWHERE, model="other"), {}),
        (replace(NOWHERE, base_url="http://127.0.0.1:9/v2"), {}),
        (replace(NOWHERE, options={"seed": 2}), {}),
        (replace(NOWHERE, options={"seed": 1, "max_tokens": 5}), {}),
        (replace(NOWHERE, instructions="Be brief."), {}),
        (replace(NOWHERE, output=Label), {}),
        (NOWHERE, {"data": {"n": 1}}),
        (NOWHERE, {"files": [{"filename": "a.txt", "base64": "YQ=="}]}),
    ],
)
async def test_a_changed_request_has_no_reply_and_says_how_to_get_one(path, model, more):
    with fake_agents(default="Yes."), recording(path):
        await call_llm(NOWHERE, "?")

    with (
        pytest.warns(UserWarning, match="FLOW_RECORD=1"),
        recorded(path),
        pytest.raises(AgentError) as raised,
    ):
        await call_llm(model, "?", **more)
    assert raised.value.code == "NOT_RECORDED"


class Thinking(BaseModel):
    budget: int


@pytest.mark.parametrize(
    ("before", "after", "is_replayed"),
    [
        ({"thinking_token_budget": 1}, {"thinking_token_budget": 2}, False),
        ({}, {"thinking_token_budget": 2}, False),
        ({"extra_body": {"author": "a"}}, {"extra_body": {"author": "b"}}, False),
        ({"stop_token": "a"}, {"stop_token": "b"}, False),
        ({"page": "http://a/?code=1"}, {"page": "http://a/?code=2"}, False),
        ({"thinking": Thinking(budget=1)}, {"thinking": Thinking(budget=2)}, False),
        ({"response_format": Label}, {"response_format": Thinking}, False),
        ({"stop": {"a"}}, {"stop": {"b"}}, False),
        ({"default_headers": {"X-Token-Budget": "1"}}, {"default_headers": {}}, False),
        ({"api_key": KEY, "timeout": 1, "max_retries": 1}, {}, True),
        ({"own": SecretStr(KEY)}, {"own": SecretStr("other")}, True),
        ({"default_headers": {"X-Auth-Token": KEY}}, {"default_headers": {}}, True),
        ({"openai_proxy": f"http://a:{KEY}@proxy"}, {"openai_proxy": "http://a:b@proxy"}, True),
        ({"odd_name": KEY}, {"odd_name": KEY}, True),
    ],
)
async def test_every_option_counts_but_credentials_and_timeouts(path, before, after, is_replayed):
    for options in (before, after):
        with fake_agents(default="Yes.") as made, recording(path):
            await call_llm(replace(NOWHERE, options=options), "?")

    assert len(made) == (0 if is_replayed else 1)
    assert KEY not in path.read_text("utf-8")


async def test_each_repeat_has_its_own_reply_a_failure_has_none_and_no_limit_holds(path):
    script = Fake("one", AgentError("down"), "two\ud800")
    with fake_agents(default=script), recording(path):
        for _ in range(3):
            await asyncio.gather(call_llm(NOWHERE, "?"), return_exceptions=True)

    slow = replace(NOWHERE, limit=Limit(per_minute=0.001))
    with recorded(path):
        texts = [(await call_llm(slow, "?", timeout=5))["output_text"] for _ in range(2)]
    assert texts == ["one", "two\ud800"]


async def test_the_loser_of_a_race_loses_again(path, recwarn):
    graph = flow_of("ab", join=Join(first=1))
    with fake_agents({"a": Fake("slow", delay=60), "b": Fake("quick", delay=0.2)}), recording(path):
        live = await graph.ask("?")

    with recorded(path):
        assert await graph.ask("?") == live
    assert not recwarn


async def test_a_torn_line_and_gits_line_ends_lose_nothing_else(path):
    with fake_agents(default=str.upper), recording(path):
        await call_llm(NOWHERE, "a")
        await call_llm(NOWHERE, "b")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n")[:-20])

    with fake_agents(default=str.upper) as made, recording(path):
        await call_llm(NOWHERE, "a")
        await call_llm(NOWHERE, "b")

    with recorded(path):
        assert await call_llm(NOWHERE, "b") == {"output_text": "B"}
    assert [each.text for each in made] == ["b"]


@pytest.mark.parametrize(
    ("content", "problem"),
    [("my notes\n", "not a recording"), ('{"fanflow_recording": 2}', "newer")],
)
def test_another_kind_of_file_is_left_alone(tmp_path, content, problem):
    (tmp_path / "file").write_text(content)
    with pytest.raises(FlowError, match=problem), recording(tmp_path / "file"):
        pass
    assert (tmp_path / "file").read_text() == content


async def test_the_key_may_be_in_the_env_file_and_does_not_stay(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text(f"FILED_KEY={KEY}\n")
    monkeypatch.setenv("FLOW_RECORD", "1")
    async with ScriptedServer() as server:
        server.on(CHAT, says("Hi."))
        with recorded(path):
            await call_llm(replace(NOWHERE, base_url=server.url, key_env="FILED_KEY"), "?")

    assert server.seen[CHAT][0].headers["authorization"] == f"Bearer {KEY}"
    assert "FILED_KEY" not in os.environ


async def test_the_first_format_and_its_keys_still_serve(tmp_path):
    path = shutil.copy(Path(__file__).with_name("format_1.jsonl"), tmp_path)

    with recorded(path):
        typed = await call_llm(replace(NOWHERE, output=Label), "Cheap pills")
        listed = await flow_of("ab").ask("Why?")
        echoed = await call_agent("demo:echo", "hi", data={"n": 1})

    assert typed["output_data"] == {"label": "spam"}
    assert listed["output_text"] == "[a]\nBecause.\n\n---\n\n[b]\nBecause."
    assert echoed == {"output_text": "hi"}


@pytest.fixture
def from_0_1(tmp_path):
    released.REFUNDED.clear()
    return Path(shutil.copy(Path(__file__).with_name("tool_loop_1b372c0.jsonl"), tmp_path))


async def test_a_released_recording_is_replayed_unchanged_and_its_tool_is_not_run(from_0_1):
    before = from_0_1.read_bytes()
    missing = 'no result is recorded for this call of the tool "refund"'

    with pytest.warns(UserWarning, match=f"{missing}; run .* FLOW_RECORD=1"), recorded(from_0_1):
        assert await released.think(100, key="sk-new") == "Briefly."
        assert await released.think(9000) == "At length."
        assert await released.ask_an_agent(key="sk-new") == "HI."
        with pytest.raises(AgentError, match=missing):
            await released.use_a_tool()

    assert (released.REFUNDED, from_0_1.read_bytes()) == ([], before)


async def test_recording_completes_a_released_one_with_no_call_and_its_options_then_count(from_0_1):
    with fake_agents(default="New.") as made, recording(from_0_1):
        await released.think(100), await released.think(9000), await released.use_a_tool()
    assert made == []

    with recorded(from_0_1):
        assert await released.think(9000) == "At length."
        assert await released.think(100) == "Briefly."
        assert await released.use_a_tool() == "REFUNDED 7."
    assert released.REFUNDED == [7]

    with fake_agents(default="New."), recording(from_0_1):
        assert [await released.think(budget) for budget in (5, None)] == ["New.", "New."]
