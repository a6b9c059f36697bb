"""An Mcp among an Agent's tools."""

import asyncio
from contextlib import closing
from itertools import count

import pytest

from fanflow import Agent, AgentError, Mcp, call_llm, call_tool
from fanflow.testing import Fake, fake_agents, recorded
from fanflow.usage import Meter
from tests.support import models
from tests.support.callers import answer_of
from tests.support.graph_files import Conversation, calling, one_node
from tests.support.mcp_server import COMMAND, over_http, result
from tests.support.projects import create, edit
from tests.support.scripted import DROP, Response, ScriptedServer, scripted_in_thread
from tests.support.servers import Project

CHAT = "/chat/completions"


@pytest.fixture
async def model():
    async with ScriptedServer() as server:
        yield server


def agent_at(model, *tools):
    return Agent("tiny", provider="openai", base_url=model.url, tools=tools)


def told(request):
    return [each["content"] for each in request.body["messages"] if each["role"] == "tool"]


async def test_the_model_is_offered_every_tool_and_told_what_each_gave(url, model):
    def clock() -> str:
        """Tell the time."""

    model.on(
        CHAT,
        models.calls("site_open", '{"config": "docs"}'),
        models.calls("refuse", '{"why": "out of stock"}'),
        models.calls("pid"),
        models.says("Done."),
    )
    with Meter() as meter:
        assert await call_llm(agent_at(model, clock, Mcp(url)), "?") == {"output_text": "Done."}

    offered = {
        each["function"]["name"]: each["function"] for each in model.seen[CHAT][0].body["tools"]
    }
    assert {"clock", "shout", "add", "site_open"} < offered.keys()
    assert offered["shout"]["description"] == "Say it loudly."
    assert offered["shout"]["parameters"]["required"] == ["words"]
    opened, refused, pid = told(model.seen[CHAT][-1])
    assert (opened, "out of stock" in refused, pid.isdigit()) == ("opened docs", True, True)
    assert meter.total.calls == 4


async def test_two_tools_of_one_name_are_refused(url, model):
    def shout() -> str:
        """Shout."""

    with pytest.raises(AgentError, match='has a tool "shout", and the Agent has another'):
        await call_llm(agent_at(model, shout, Mcp(url)), "?")


async def test_fakes_start_the_server_only_for_a_script_that_calls_tools(url):
    with fake_agents(default="Plain.") as calls:
        await call_llm(Agent("tiny", tools=[Mcp(["no-such-program"])]), "?")
    assert len(calls) == 1

    with fake_agents(default=Fake(calling(("shout", {"words": "hi"})), lambda text: text)):
        assert await call_llm(Agent("tiny", tools=[Mcp(url)]), "?") == {"output_text": "HI"}


async def test_a_recording_replays_the_loop_with_no_server(model, tmp_path, monkeypatch):
    async def ask(url):
        with recorded(tmp_path / "replies.jsonl"):
            return await call_llm(agent_at(model, Mcp(url)), "?")

    model.on(CHAT, models.calls("refuse", '{"why": "no"}'), models.says("It would not."))
    monkeypatch.setenv("FLOW_RECORD", "1")
    with over_http() as url:
        await ask(url)
    monkeypatch.delenv("FLOW_RECORD")

    assert await ask(url) == {"output_text": "It would not."}
    assert len(model.seen[CHAT]) == 2


async def test_a_graph_files_rules_apply_to_a_servers_tools(url, model, tmp_path):
    runner = "runner: {mode: plan, force_tool: site.open, exclude_tools: [shout]}"
    model.on(CHAT, models.calls("site_open", '{"config": "docs"}'), models.says("Done."))
    talk = Conversation(tmp_path, one_node(runner), agent=agent_at(model, Mcp(url)))

    await talk.ask("?")
    assert "site_open" in talk.questions[0]
    await talk.answer("yes")

    last = model.seen[CHAT][-1]
    offered = {each["function"]["name"] for each in last.body["tools"]}
    assert (talk.text, told(last)) == ("Done.", ["opened docs"])
    assert ("add" in offered, "shout" in offered) == (True, False)


@pytest.mark.slow
def test_the_loop_runs_through_flow_run_and_the_server(tmp_path):
    def reply(request):
        said = told(request)
        return (models.says(*said) if said else models.calls("shout", '{"words": "hi"}'))(request)

    with scripted_in_thread() as model, closing(Project(tmp_path)) as project:
        model.on(CHAT, reply)
        branches = [
            "--branch=echo",
            "--branch=helper=openai:tiny",
            f"--base-url=helper={model.url}",
        ]
        project.folder = create(tmp_path / "p", *branches)
        config = project.folder / "app/config.py"
        edit(config, "import Agent", "import Agent, Mcp")
        edit(config, 'model="tiny",', f'model="tiny", tools=[Mcp({COMMAND})],')

        assert project.flow("run", "?").out.endswith("[helper]\nHI\n")
        assert answer_of(project.serve().caller().send("?")).endswith("[helper]\nHI")


def text(words):
    return {"type": "text", "text": words}


async def told_of(model, older, *replies):
    older.on("tools/call", *replies)
    model.on(CHAT, models.calls("send"), models.says("Done."))
    assert await call_llm(agent_at(model, Mcp(older.url)), "?") == {"output_text": "Done."}
    return told(model.seen[CHAT][-1])[0]


PICTURE = {"type": "image", "data": "cGljdHVyZQ==", "mimeType": "image/png"}
NOTES = {"uri": "file:///a.txt", "blob": "aGVsbG8=", "mimeType": "text/plain"}
LINK = {"type": "resource_link", "uri": "https://a.example/b", "name": "b.csv"}


@pytest.mark.parametrize(
    ("content", "data", "seen"),
    [
        ([text("2 rows.")], {"n": [7, 8]}, '2 rows.\n\n{\n  "n": [\n    7,\n    8\n  ]\n}'),
        ([text('{"n":7}')], {"n": 7}, '{"n":7}'),
        ([text("7"), text("8")], {"result": [7, 8]}, "7\n8"),
        ([text("7")], {"result": -7}, '7\n\n{\n  "result": -7\n}'),
        ([text("a\nb")], {"result": "a\nb"}, "a\nb"),
        ([text("A."), PICTURE], None, "A.\n\n(file: unnamed, image/png, 7 bytes, which cannot"),
        ([{"type": "resource", "resource": NOTES}], None, '<file name="a.txt">\nhello\n</file>'),
        ([text("A."), LINK], None, "A.\n\n(link: https://a.example/b, b.csv, text/csv)"),
    ],
)
async def test_the_model_gets_all_of_a_result_once(model, older, content, data, seen):
    fields = {"structuredContent": data} if data else {}
    said = await told_of(model, older, result(content=content, **fields))
    assert said.removesuffix(" be shown to you)") == seen


async def test_the_files_of_an_error_are_described(model, older):
    said = await told_of(model, older, result(content=[text("No."), PICTURE], isError=True))
    assert said.startswith("No.\n\n(file: unnamed, image/png")


async def test_anthropic_is_shown_a_tools_picture(model, url):
    path, reply = models.PATHS["anthropic"], models.whole_reply
    model.on(path, reply("anthropic", {}, tool="draw"), reply("anthropic", "Nice."))
    await call_llm(Agent("tiny", provider="anthropic", base_url=model.url, tools=[Mcp(url)]), "?")
    (block,) = model.seen[path][-1].body["messages"][-1]["content"][0]["content"]
    assert block["source"] == {"type": "base64", "media_type": "image/png", "data": "cGljdHVyZQ=="}


def rpc_error(status):
    error = {"code": -32602, "message": "`to` is missing"}
    return lambda r: Response({"jsonrpc": "2.0", "id": r.body["id"], "error": error}, status)


@pytest.mark.parametrize("status", [200, 400])
async def test_the_model_is_told_of_a_json_rpc_error(model, older, status):
    assert await told_of(model, older, rpc_error(status)) == "Error -32602: `to` is missing"


@pytest.mark.parametrize("fault", [rpc_error(401), Response(status=500)])
async def test_but_a_fault_of_the_server_still_fails_the_call(model, older, fault):
    with pytest.raises(AgentError, match=r"HTTP (401|500)"):
        await told_of(model, older, fault)


def offered(request):
    return [each["function"]["name"] for each in request.body["tools"]]


async def test_a_tool_with_a_broken_schema_does_not_fail_the_others(model, older, caplog):
    schemas = {
        "send": {"type": "object"},
        "untyped": {"properties": {"a": {"type": "string"}}, "required": None},
        "listed": {"type": "object", "properties": []},
        "misspelt": {"type": "object", "properties": {"a": {"type": "text"}}},
        "dangling": {"type": "object", "properties": {"a": {"$ref": "#/$defs/gone"}}},
    }
    tools = [{"name": name, "inputSchema": schema} for name, schema in schemas.items()]
    tools[0]["outputSchema"] = {"type": "array"}
    older.on("tools/list", result(tools=[*tools, {"name": "bare"}, None]))

    assert await told_of(model, older, result(content=[text("sent")])) == "sent"
    assert offered(model.seen[CHAT][0]) == ["send", "untyped", "bare"]
    assert all(name in caplog.text for name in ("listed", "misspelt", "dangling"))
    assert await call_tool(Mcp(older.url), "misspelt", {"a": 1}) == {"output_text": "sent"}


@pytest.mark.parametrize(
    "words",
    [
        "Invalid schema for function 'other': array schema missing items.",
        "tools.0.custom.input_schema: oneOf is not supported at the top level",
        "tools[0].function_declarations[0].parameters.properties: should be non-empty",
    ],
)
async def test_nor_does_one_whose_schema_the_provider_refuses(model, older, words):
    older.on("tools/call", result(content=[text("sent")]))
    model.on(
        CHAT,
        Response({"error": {"message": words}}, 400),
        models.calls("send"),
        models.says("Done."),
    )
    assert await call_llm(agent_at(model, Mcp(older.url)), "?") == {"output_text": "Done."}
    assert [*map(offered, model.seen[CHAT])] == [["other", "send"], ["send"], ["send"]]


@pytest.fixture
def with_sessions(older):
    """A call answers with its session's id."""
    ids, about = count(1), {"name": "older", "version": "1"}
    hello = result(protocolVersion="2025-06-18", capabilities={}, serverInfo=about)
    older.on("initialize", lambda r: Response(hello(r), headers={"Mcp-Session-Id": next(ids)}))
    older.on("tools/call", lambda r: result(content=[text(r.headers["mcp-session-id"])])(r))
    older.on("/", Response(status=405))
    return older


def calls_twice(request):
    said = told(request)
    return (models.says(" ".join(said)) if said[1:] else models.calls("send"))(request)


async def test_a_call_has_one_session_of_its_own_and_ends_it(model, with_sessions):
    model.on(CHAT, calls_twice)
    agent = agent_at(model, Mcp(with_sessions.url))
    replies = await asyncio.gather(call_llm(agent, "?"), call_llm(agent, "?"))
    assert sorted(each["output_text"] for each in replies) == ["1 1", "2 2"]
    ends = [r for r in with_sessions.seen["/"] if r.method == "DELETE"]
    assert sorted(each.headers["mcp-session-id"] for each in ends) == ["1", "2"]


async def test_so_has_a_graph_files_node(model, with_sessions, tmp_path):
    model.on(CHAT, calls_twice)
    talk = Conversation(tmp_path, one_node(""), agent=agent_at(model, Mcp(with_sessions.url)))
    await talk.ask("?")
    assert talk.text == "1 1"


async def test_a_session_that_the_server_has_ended_is_opened_again(model, with_sessions):
    def call(request):
        session = request.headers["mcp-session-id"]
        is_ended = session == "1" and with_sessions.seen["tools/call"][1:]
        return Response(status=404) if is_ended else result(content=[text(session)])(request)

    with_sessions.on("tools/call", call)
    model.on(CHAT, calls_twice)
    reply = await call_llm(agent_at(model, Mcp(with_sessions.url)), "?")
    assert reply == {"output_text": "1 2"}


@pytest.mark.parametrize(
    ("fault", "sessions"), [(Response(status=404), "1 2"), (rpc_error(400), "1 2"), (DROP, "1 1")]
)
async def test_a_fault_between_two_tool_calls_loses_the_session_only_if_the_server_has(
    model, with_sessions, fault, sessions
):
    listing = result(tools=[{"name": "send", "inputSchema": {"type": "object"}}])
    with_sessions.on("tools/list", listing, listing, fault, listing)
    model.on(CHAT, calls_twice)
    reply = await call_llm(agent_at(model, Mcp(with_sessions.url)), "?")
    assert reply == {"output_text": sessions}
