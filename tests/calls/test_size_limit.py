"""Models and MCP servers that send too much, or never stop."""

import gzip
import json
from itertools import repeat

import pytest
from langchain.chat_models import init_chat_model

from fanflow import Agent, AgentError, Mcp, call_llm, call_tool
from tests.support.mcp_server import COMMAND
from tests.support.models import CHAT, PATHS, named_event, says, whole_reply
from tests.support.scripted import Response, Stream

MIB = "x" * 2**20
TOO_MUCH = "sent a reply of over 32 MiB"
PIECES = {
    "openai": {"choices": [{"index": 0, "delta": {"role": "assistant", "content": MIB}}]},
    "anthropic": named_event(
        "content_block_delta", index=0, delta={"type": "text_delta", "text": MIB}
    ),
    "ollama": json.dumps({"message": {"role": "assistant", "content": MIB}}).encode() + b"\n",
}


def endless(event):
    stream = Stream()
    stream.events = repeat(event)
    return stream


@pytest.mark.parametrize("provider", PATHS)
async def test_a_models_endless_stream_is_cut_off_and_not_asked_for_again(
    server, attempt, provider
):
    attempt.send_chunk, attempt.new_draft = None, lambda: len
    server.on(PATHS[provider], endless(PIECES[provider]))
    with pytest.raises(AgentError, match=f"the model tiny {TOO_MUCH}"):
        await call_llm(Agent("tiny", provider=provider, base_url=server.url), "?")
    assert len(server.seen[PATHS[provider]]) == 1


@pytest.mark.parametrize("provider", PATHS)
async def test_so_is_a_whole_reply_whatever_its_status(server, provider):
    packed = gzip.compress(MIB.encode() * 33, 1)
    for status in (200, 500):
        server.on(PATHS[provider], Response(packed, status, {"Content-Encoding": "gzip"}))
        with pytest.raises(AgentError, match=TOO_MUCH):
            await call_llm(Agent("tiny", provider=provider, base_url=server.url), "?")


async def test_a_compressed_reply_under_the_limit_is_read(server):
    packed = gzip.compress(json.dumps(whole_reply("anthropic", "ok")).encode())
    server.on(PATHS["anthropic"], Response(packed, headers={"Content-Encoding": "gzip"}))
    agent = Agent("tiny", provider="anthropic", base_url=server.url)
    assert await call_llm(agent, "?") == {"output_text": "ok"}


async def test_a_model_of_ones_own_has_the_limit_too(server):
    server.on(CHAT, endless(MIB.encode()))
    with pytest.raises(AgentError, match=TOO_MUCH):
        await call_llm(Agent(init_chat_model("openai:m", base_url=server.url, api_key="x")), "?")


@pytest.mark.parametrize(
    "reply",
    [Response(MIB.encode() * 33), endless(MIB.encode()), endless(f": {MIB}\n\n".encode())],
    ids=["whole", "one event", "many events"],
)
async def test_an_mcp_server_at_a_url_is_cut_off(older, reply):
    older.on("tools/call", reply)
    with pytest.raises(AgentError, match=TOO_MUCH):
        await call_tool(Mcp(older.url), "send")
    assert len(older.seen["tools/call"]) == 1


@pytest.mark.slow
async def test_an_mcp_command_is_ended_and_starts_again():
    with pytest.raises(AgentError, match=TOO_MUCH):
        await call_tool(Mcp(COMMAND), "flood")
    assert await call_tool(Mcp(COMMAND), "shout", "hi") == {"output_text": "HI"}


async def test_very_many_chunks_are_batched_and_none_is_lost(server, attempt, monkeypatch):
    monkeypatch.setattr("fanflow.calls.models.streams.CHUNKS_PER_STEP", 5)
    words = [f"{number} " for number in range(200)]
    server.on(CHAT, says(*words))
    reply = await call_llm(Agent("m", provider="openai", base_url=server.url), "?")
    assert reply["output_text"] == "".join(attempt.chunks) == "".join(words)
    assert (attempt.chunks[:3], len(attempt.chunks) < 25) == (words[:3], True)
