"""`call_tool`, against the `mcp` package's own server, and against scripted faults."""

import asyncio
import json
import subprocess
import sys

import pytest

from fanflow import END, START, AgentError, AgentTimeout, FlowError, GraphBuilder, Mcp, call_tool
from fanflow.testing import fake_agents, recorded
from fanflow.usage import Meter, Usage
from tests.support.agents import nobody_listening
from tests.support.mcp_server import over_http, result
from tests.support.scripted import DROP, Response


async def failure(*call, **options):
    with pytest.raises(AgentError) as raised:
        await call_tool(*call, **options)
    return f"{raised.value}; {raised.value.hint}"


async def test_a_reply_has_the_shape_of_any_other(url):
    with Meter() as meter:
        assert await call_tool(Mcp(url), "shout", {"words": "hi"}) == {"output_text": "HI"}
    added = await call_tool(Mcp(url), "add", {"a": 2**60, "b": 1})
    drawn = await call_tool(Mcp(url), "draw")

    assert meter.total == Usage(calls=1)
    assert added["output_data"] == json.loads(added["output_text"]) == {"total": 2**60 + 1}
    assert drawn["files"] == [{"base64": "cGljdHVyZQ==", "media_type": "image/png"}]


async def test_a_text_goes_to_the_one_argument_that_is_needed(url):
    assert await call_tool(Mcp(url), "shout", "안녕 hi") == {"output_text": "안녕 HI"}
    assert "does not take a text alone; give call_tool a dict of its arguments: a, b" in (
        await failure(Mcp(url), "add", "1 and 2")
    )


@pytest.mark.parametrize("arguments", ["a\ud83d", {"words": "a\ud83d"}])
async def test_half_a_character_is_sent_as_a_replacement(url, arguments):
    assert await call_tool(Mcp(url), "shout", arguments) == {"output_text": "A\ufffd"}


async def test_a_tool_that_fails_or_is_missing_is_an_error_that_says_so(url):
    assert "out of stock" in await failure(Mcp(url), "refuse", "out of stock")
    assert "Field required" in await failure(Mcp(url), "add", {"a": 1})
    assert 'no tool "shuot"; did you mean "shout"?' in await failure(Mcp(url), "shuot", "hi")


async def test_a_wrong_address_and_a_slow_tool_are_named(url):
    with nobody_listening() as nowhere:
        assert "is unreachable; check its URL" in await failure(Mcp(nowhere), "shout", "hi")
    assert "HTTP 404; check its URL" in await failure(Mcp(f"{url}/other"), "shout", "hi")
    with pytest.raises(AgentTimeout, match=r"the MCP server http\S+ timed out"):
        await call_tool(Mcp(url), "meet", {"count": 99}, timeout=0.3)


async def test_the_key_is_sent_and_shown_nowhere(monkeypatch):
    with over_http(key="open-sesame") as url:
        keyed = Mcp(url, key_env="TOOLS_KEY")
        assert "(HTTP 401); name the variable" in await failure(Mcp(url), "shout", "hi")
        assert "needs TOOLS_KEY" in await failure(keyed, "shout", "hi")
        monkeypatch.setenv("TOOLS_KEY", "not-the-key")
        assert "(HTTP 401); set TOOLS_KEY" in await failure(keyed, "shout", "hi")
        monkeypatch.setenv("TOOLS_KEY", "open-sesame")
        assert await call_tool(keyed, "shout", "hi") == {"output_text": "HI"}
        assert "sesame" not in await failure(keyed, "refuse", "open-sesame is wrong")


@pytest.mark.parametrize(
    ("server", "shown"),
    [
        ("https://me:s3cret@tools.example/s3cret/mcp?key=s3cret", "https://tools.example"),
        (["npx", "-y", "@acme/files", "s3cret"], "npx"),
        (["tools", "s3cret"], "tools"),
        (["tools --url https://tools.example/s3cret"], "tools"),
        (["/usr/bin/tools", "--token", "s3cret"], "tools"),
        (["env", "TOKEN=s3cret", "tools"], "env"),
        (["tools", "postgresql://me:s3cret@db/x"], "tools"),
    ],
)
def test_a_server_is_shown_without_its_secrets(server, shown):
    assert (str(Mcp(server)), repr(Mcp(server))) == (shown, f"Mcp({shown!r}, key_env=None)")


@pytest.mark.parametrize("server", ["python server.py", "localhost:9001", [], None, ["a", 1]])
def test_what_is_neither_a_url_nor_a_list_is_refused(server):
    with pytest.raises(FlowError, match="a command as a list"):
        Mcp(server)


SENT = result(content=[{"type": "text", "text": "sent"}])


@pytest.mark.parametrize("status", [429, 503])
async def test_a_call_that_is_turned_away_for_now_is_sent_again(older, status):
    older.on("tools/call", Response(status=status, headers={"Retry-After": "0"}), SENT)
    assert await call_tool(Mcp(older.url), "send") == {"output_text": "sent"}


@pytest.mark.parametrize(
    ("method", "fault", "calls"),
    [("tools/call", DROP, 1), ("tools/call", Response(status=500), 1), ("tools/list", DROP, 2)],
)
async def test_a_node_is_retried_only_if_the_tool_cannot_have_run(older, method, fault, calls):
    async def node(state):
        return {"output": await call_tool(Mcp(older.url), "send")}

    older.on(method, fault)
    graph = GraphBuilder().node("n", node, retries=1).edge(START, "n").edge("n", END).build()
    with pytest.raises(AgentError):
        await graph.ask("?")
    assert len(older.seen[method]) == calls


async def test_a_fake_stands_in_with_no_server():
    server = Mcp(["no-such-program"])
    with fake_agents({server: lambda text: f"got {text}"}) as calls:
        assert await call_tool(server, "shout", "hi") == {"output_text": "got hi"}
        await call_tool(server, "add", {"a": 1})
    assert [json.loads(calls[1].text), calls[1].agent] == [{"a": 1}, server]


async def test_a_recording_replays_each_tool_with_no_server(tmp_path, monkeypatch):
    async def ask(url):
        with recorded(tmp_path / "replies.jsonl"):
            return await asyncio.gather(
                *(call_tool(Mcp(url), t, "x") for t in ("shout", "variable"))
            )

    monkeypatch.setenv("FLOW_RECORD", "1")
    with over_http() as url:
        live = await ask(url)
    monkeypatch.delenv("FLOW_RECORD")
    assert await ask(url) == live == [{"output_text": "X"}, {"output_text": "unset"}]


WITHOUT_THE_EXTRA = """
import asyncio, importlib.metadata, sys
from fanflow import Mcp, call_tool
{}
asyncio.run(call_tool(Mcp(["server"]), "shout", "hi"))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "lack", ["sys.modules['mcp'] = None", "importlib.metadata.version = lambda _: '1.26.0'"]
)
def test_without_the_extra_or_with_an_older_mcp_it_says_what_to_install(lack):
    command = [sys.executable, "-c", WITHOUT_THE_EXTRA.format(lack)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "an Mcp needs fanflow's `mcp` extra" in done.stderr
