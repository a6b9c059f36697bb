"""A key in a callee's URL or command reaches no message, log, span or file."""

import logging
import traceback
from contextlib import closing

import httpx
import pytest
from langchain.chat_models import init_chat_model

from fanflow import (
    Agent,
    AgentError,
    AIMessage,
    InputRequired,
    Mcp,
    RegistryClient,
    Remote,
    call_agent,
    call_llm,
    call_tool,
)
from fanflow.testing import Fake, fake_agents, recorded
from tests.support.mcp_server import COMMAND, over_http
from tests.support.models import PATHS
from tests.support.scripted import Response, scripted_in_thread
from tests.support.servers import Project
from tests.support.wire import CARD, STREAM, card, error, message, task

KEY = "sk-4fT9x2Lm"


@pytest.fixture
def failure(caplog):
    """The message of a call's error, once its traceback and the log are known to hold no key."""
    caplog.set_level(logging.INFO)

    async def message_of(call):
        with pytest.raises(AgentError) as raised:
            await call
        assert KEY not in "".join(traceback.format_exception(raised.value))
        of_servers = ("uvicorn", "mcp.server")  # Those that a test runs in this process.
        logged = str([e.getMessage() for e in caplog.records if not e.name.startswith(of_servers)])
        assert ("HTTP Request" in logged, KEY in logged) == (True, False)
        return str(raised.value)

    return message_of


def repeats_the_path(status):
    return lambda request: Response({"error": f"nothing at {request.path}"}, status)


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (repeats_the_path(500), "answered HTTP 500: nothing at /***"),
        (error(-32602, f"{KEY} is revoked"), "reported an error: *** is revoked"),
        (task("failed", words=f"no weather for {KEY}"), "failed: no weather for ***"),
        (Response(status=300), "answered HTTP 300"),
    ],
)
@pytest.mark.parametrize("given", ["", f"/weather/{KEY}"], ids=["in its card", "in its URL"])
async def test_an_agent_is_named_by_its_host(server, failure, given, reply, said):
    server.on(given + CARD, card(f"{server.url}/weather/{KEY}"))
    server.on(STREAM, reply)
    assert await failure(call_agent(server.url + given, "?")) == f"the agent {server.url} {said}"


async def test_the_path_of_a_redirect_is_not_shown(agent, server, failure):
    agent.on(STREAM, Response(status=307, headers={"Location": f"{server.url}/{KEY}"}))
    server.on(STREAM, repeats_the_path(500))
    assert (await failure(call_agent(agent.url, "?"))).endswith("nothing at /***")


async def test_a_bad_card_is_named_without_its_path(server, failure):
    server.on(f"/{KEY}{CARD}", Response(b"hello"))
    said = await failure(call_agent(f"{server.url}/{KEY}", "?"))
    assert said == f"the agent {server.url} has no agent card: {CARD} is not JSON"


async def test_an_agents_question_keeps_its_words_and_loses_the_key(server):
    server.on(f"/booking/{KEY}{CARD}", card(f"{server.url}/booking/{KEY}"))
    server.on(STREAM, task("input_required", words=f"Which booking, {KEY}?"))
    with pytest.raises(InputRequired) as raised:
        await call_agent(f"{server.url}/booking/{KEY}", "?")
    assert raised.value.question == "Which booking, ***?"


async def test_a_registry_is_named_by_its_host(server, failure):
    server.on(f"/{KEY}/a2a/web", repeats_the_path(400))
    said = await failure(RegistryClient(f"{server.url}/{KEY}").resolve_url("web"))
    assert said == f"the registry {server.url} answered HTTP 400: nothing at /***"


@pytest.mark.parametrize("provider", PATHS)
async def test_a_models_path_is_not_shown(server, failure, provider):
    server.on(f"/{KEY}{PATHS[provider]}", repeats_the_path(400))
    agent = Agent("tiny", provider=provider, base_url=f"{server.url}/{KEY}")
    assert (await failure(call_llm(agent, "?"))).endswith(f"nothing at /***{PATHS[provider]}")


async def test_the_path_of_a_langchain_model_is_not_shown(server, failure):
    server.on(f"/{KEY}{PATHS['openai']}", repeats_the_path(400))
    agent = Agent(init_chat_model("openai:tiny", base_url=f"{server.url}/{KEY}", api_key="x"))
    assert await failure(call_llm(agent, "?")) == "the model ChatOpenAI gave no answer"
    assert repr(agent) == "Agent('ChatOpenAI', provider='ollama', key_env=None)"


def test_a_remotes_repr_is_its_host():
    assert repr(Remote(f"https://a.example/{KEY}")) == "Remote('https://a.example', key_env=None)"


async def test_an_mcp_servers_redirect_is_named_by_its_host(agent, server, failure):
    for method in ("server/discover", "initialize"):
        server.on(method, Response(status=307, headers={"Location": f"{agent.url}/{KEY}-2/mcp"}))
    said = await failure(call_tool(Mcp(f"{server.url}/{KEY}/mcp"), "shout", "hi"))
    assert said == f"the MCP server {server.url} redirects to {agent.url}"


async def test_a_tools_error_is_masked_for_its_caller_and_for_a_model(failure):
    refuse = AIMessage("", tool_calls=[{"name": "refuse", "args": {"why": KEY}, "id": "1"}])
    with over_http() as url:
        tools = Mcp(f"{url}?key={KEY}")
        assert (await failure(call_tool(tools, "refuse", KEY))).endswith("***")
        with fake_agents(default=Fake(refuse, lambda told: told)):
            reply = await call_llm(Agent("tiny", tools=[tools]), "?")
    assert reply["output_text"].endswith("***")


@pytest.mark.slow
async def test_a_commands_arguments_are_masked():
    tools = Mcp(["env", f"TOKEN={KEY}", *COMMAND, "--pin", "open-sesame", "--db=pg://u:hunter2@db"])
    with pytest.raises(AgentError) as raised:
        await call_tool(tools, "refuse", f"TOKEN {KEY}, open-sesame or hunter2")
    assert str(raised.value).startswith('the tool "refuse" of the MCP server env failed')
    assert str(raised.value).endswith("TOKEN ***, *** or ***")


async def test_the_programs_own_requests_are_logged_in_full(agent, caplog):
    caplog.set_level(logging.INFO)
    agent.on(STREAM, message("ok"))
    await call_agent(agent.url, "?")
    async with httpx.AsyncClient() as http:
        await http.get(f"{agent.url}/own/path")
    assert f"{agent.url}/own/path" in caplog.text


async def test_a_recording_tells_two_agents_on_one_host_apart_without_their_paths(
    server, tmp_path, monkeypatch
):
    async def ask_each():
        with recorded(tmp_path / "replies.jsonl"):
            return [(await call_agent(server.url + path, "?"))["output_text"] for path in paths]

    paths = [f"/{KEY}/a", f"/{KEY}/b"]
    for path in paths:
        server.on(path + CARD, card(server.url + path))
    server.on(STREAM, lambda request: message(request.path[-1]))
    monkeypatch.setenv("FLOW_RECORD", "1")
    assert await ask_each() == ["a", "b"]
    monkeypatch.delenv("FLOW_RECORD")
    paths.reverse()
    assert (await ask_each(), len(server.seen[STREAM])) == (["b", "a"], 2)
    assert KEY not in (tmp_path / "replies.jsonl").read_text()


GRAPH = """
import os
from fanflow import *

URL = os.environ["KEYED_URL"]
GOOD, BAD = Remote(URL + "/good"), Remote(URL + "/bad")
MODEL, TOOLS = Agent("tiny", provider="openai", base_url=URL), Mcp(URL + "/mcp")

async def model(state):
    return tagged("model", await call_llm(MODEL, "?"))

async def tools(state):
    return tagged("tools", await call_tool(TOOLS, "search", "?"))

def merge(state):
    return merge_results(branch_results(state))

def build_graph(settings):
    builder = GraphBuilder().node("merge", merge, join=Join(require=1)).edge("merge", END)
    good, bad = create_registry_node(GOOD, source="good"), create_registry_node(BAD, source="bad")
    for name, node in {"good": good, "bad": bad, "model": model, "tools": tools}.items():
        builder.node(name, node).edge(START, name).edge(name, "merge")
    return builder.build()
"""


@pytest.mark.slow
def test_no_command_shows_or_stores_the_key(tmp_path):
    with scripted_in_thread() as server, closing(Project(tmp_path)) as project:
        project.env["KEYED_URL"] = url = f"{server.url}/{KEY}"
        project.write("app/graph.py", GRAPH)
        project.write("cases.csv", "input,expected\none,fine\ntwo,fine\n")
        for name in ("good", "bad"):
            server.on(f"/{KEY}/{name}{CARD}", card(f"{url}/{name}"))
        refuse = repeats_the_path(400)
        server.on(STREAM, lambda r: message("fine") if r.path.endswith("good") else refuse(r))
        for path in (PATHS["openai"], "/models"):
            server.on(f"/{KEY}{path}", refuse)

        ran = project.flow("run", "?", "--json")
        project.flow("doctor")
        project.flow("eval", "cases.csv", "--report", "report.html")
        serving = project.serve()
        with serving.caller().stream("?") as events:
            served = str(list(events))
        serving.says("completed in")

    for shown in (ran.out, served, serving.err, (tmp_path / "report.html").read_text()):
        assert f"the agent {server.url} answered HTTP 400" in shown
        assert f"the MCP server {server.url} answered HTTP 404" in shown
    assert "branch bad failed" in serving.err
    assert KEY not in served
    files = [each for each in tmp_path.rglob("*") if each.is_file()]  # Commands' output too.
    assert tmp_path / ".flow/flow.db" in files
    assert [each for each in files if KEY.encode() in each.read_bytes()] == []
