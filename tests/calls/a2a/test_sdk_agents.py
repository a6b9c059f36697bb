"""Against agents built on a2a-sdk: both bindings and versions, streamed and not."""

import asyncio
from itertools import product

import pytest

from fanflow import AgentError, AgentTimeout, InputRequired, call_agent
from fanflow.calls.a2a import delivery
from fanflow.calls.a2a.shielded_task import wait_for_shielded_tasks
from tests.support.agents import agent_process, sdk_agent

KINDS = list(product(["JSONRPC", "HTTP+JSON"], ["1.0", "0.3"], [True, False]))


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(delivery, "TASK_ID_WAIT", 30)


@pytest.fixture(params=["streaming", "polled"], scope="module")
def older(request, service):
    python = service("a2a_03")
    with agent_process(request.param, python=python, module="tests.support.agent_03") as agent:
        yield agent


async def fail_then_ask_and_answer(url):
    with pytest.raises(AgentError, match="failed: out of paper"):
        await call_agent(url, "fail")
    with pytest.raises(InputRequired, match="Which year") as raised:
        await call_agent(url, "ask")
    asked = raised.value
    return await call_agent(url, "1999", task_id=asked.task_id, context_id=asked.context_id)


@pytest.mark.parametrize(("binding", "version", "streaming"), KINDS)
async def test_an_sdk_agent_answers_fails_asks_and_is_cancelled(binding, version, streaming):
    with sdk_agent("sdk", binding=binding, version=version, streaming=streaming) as agent:
        assert await call_agent(agent.url, "안녕 \udcff") == {"output_text": "sdk: 안녕 ?"}
        assert await fail_then_ask_and_answer(agent.url) == {"output_text": "sdk: 1999"}

        call = asyncio.create_task(call_agent(agent.url, "hang"))
        await asyncio.to_thread(agent.working.wait, 60)
        call.cancel()
        await asyncio.wait([call])
        await wait_for_shielded_tasks()
        assert agent.cancelled.is_set()


async def test_many_calls_are_in_flight_at_once_and_keep_their_answers_apart():
    everyone = asyncio.Barrier(32)

    async def answer(text):
        await everyone.wait()
        return text

    with sdk_agent(answer=answer) as agent:
        replies = await asyncio.gather(*(call_agent(agent.url, str(n)) for n in range(32)))
    assert [each["output_text"] for each in replies] == [str(n) for n in range(32)]


@pytest.mark.services
async def test_an_agent_on_sdk_0_3_answers_fails_and_asks(older):
    assert (await call_agent(older.url, "hello"))["output_text"] == "older: hello"
    assert await fail_then_ask_and_answer(older.url) == {
        "output_text": "older: 1999",
        "output_data": {"pages": 3},
        "files": [{"filename": "hi.txt", "media_type": "text/plain", "base64": "aGk="}],
    }


@pytest.mark.services
async def test_an_agent_on_sdk_0_3_is_cancelled_on_a_timeout(older):
    assert await call_agent(older.url, "cancelled?") == {"output_text": "0"}
    with pytest.raises(AgentTimeout):
        await call_agent(older.url, "hang", timeout=1)
    await wait_for_shielded_tasks()
    assert await call_agent(older.url, "cancelled?") == {"output_text": "1"}
