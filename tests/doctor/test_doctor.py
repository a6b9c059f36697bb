import asyncio
import os
import re
import sys
from contextlib import closing

import pytest
import typer

from fanflow.cli.commands import doctor as command
from tests.support.agents import nobody_listening
from tests.support.commands import flow
from tests.support.mcp_server import over_http
from tests.support.scripted import Response, ScriptedServer, Stream
from tests.support.servers import Project
from tests.support.wire import CARD, GET, card, error

NODES = """
import fanflow
from app import config

async def web_node(state):
    await fanflow.call_agent(config.SEARCH_ID, "?")
    await fanflow.call_agent("demo:echo", config.TENANT_ID)
    await fanflow.call_agent(state["chosen"], "?")

def build_graph(settings):
    return fanflow.GraphBuilder().node("wrapped", web_node)
"""
GRAPH_FILE = """
id: g
nodes: [{id: from_yaml, kind: agent, agent: "demo:stats"}]
edges: [{from: from_yaml, to: finalize}]
"""


@pytest.fixture
async def server():
    async with ScriptedServer() as server:
        server.on(CARD, card(server.url))
        yield server


@pytest.fixture
def doctor(tmp_path, monkeypatch, capsys):
    """Write a project, run the command in this process, and give its status and lines by name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(os, "environ", os.environ.copy())
    (tmp_path / "app").mkdir()

    def run(config, env="", files=None):
        usual = {"app/__init__.py": "", "app/graph.py": "", ".env": env}
        usual["app/config.py"] = f"from fanflow import Agent\n{config}"
        for name, text in (usual | (files or {})).items():
            (tmp_path / name).write_text(text)
        try:
            command.doctor()
        except typer.Exit as stopped:
            return stopped.exit_code, lines_of(capsys.readouterr().out)
        return 0, lines_of(capsys.readouterr().out)

    forget_the_project()
    yield lambda *args: asyncio.to_thread(run, *args)
    forget_the_project()


def forget_the_project():
    for name in [name for name in sys.modules if name.partition(".")[0] == "app"]:
        del sys.modules[name]


def lines_of(output):
    rows = (line.split(maxsplit=2) for line in output.splitlines())
    return {name: f"{verdict} {words}" for verdict, name, words in rows}


@pytest.mark.slow
def test_a_new_project_passes_with_a_warning_for_each_demo(tmp_path):
    assert flow("new", "fresh", "--yes", cwd=tmp_path).returncode == 0
    done = flow("doctor", cwd=tmp_path / "fresh" / "app")
    assert (done.returncode, done.stderr) == (0, "")
    lines = lines_of(done.stdout)
    assert list(lines) == ["AGENT_A_ID", "AGENT_B_ID", "database"]
    assert re.match(r"warn demo:\w+ is a demo agent; put in a real", lines["AGENT_A_ID"])
    assert lines["database"].startswith("ok ")


@pytest.mark.slow
async def test_everything_in_a_lived_in_project_is_found_and_nothing_is_sent(doctor, server):
    server.on("/a2a/search", {"endpointUrl": server.url})
    server.on("/a2a/hidden", {"endpointUrl": f"{server.url}/old"})
    server.on(f"/old{CARD}", {"name": "two\nlines", "url": server.url, "protocolVersion": "0.3.0"})
    server.on("/api/show", {"model_info": {}})
    server.on("/models", {"data": [{"id": "gpt"}]})
    server.on("/v1/models/claude", {"id": "claude"})
    config = f"""
SEARCH_ID = "search"
WRAPPED_ID = "hidden"
TENANT_ID = "acme"
PLAIN_ID = URL = "{server.url}"
LOCAL = Agent("tiny", base_url=URL)
GPT = Agent("gpt", provider="openai", base_url=URL)
CLAUDE = Agent("claude", provider="anthropic", base_url=URL)
"""
    files = {"app/graph.py": NODES, "app/graph.yaml": GRAPH_FILE}
    status, lines = await doctor(config, f"FLOW_REGISTRY_HOST={server.url}", files)
    assert lines.pop("database").startswith("ok ")
    assert lines == {
        "SEARCH_ID": "ok search: scripted (A2A 1.0, JSONRPC)",
        "WRAPPED_ID": "ok hidden: two lines (A2A 0.3, JSONRPC)",
        "PLAIN_ID": f"ok {server.url}: scripted (A2A 1.0, JSONRPC)",
        "LOCAL": "ok the ollama model tiny",
        "GPT": "ok the openai model gpt",
        "CLAUDE": "ok the anthropic model claude",
        "from_yaml": "warn demo:stats is a demo agent; put in a real agent's URL or id",
        "app/graph.py:7": "warn demo:echo is a demo agent; put in a real agent's URL or id",
        "registry": f"ok {server.url}",
    }
    assert status == 0
    assert [key for key in server.seen if re.search("(?i)message|chat", key)] == []


async def test_each_failure_has_its_fix_and_no_secret(doctor, server):
    server.on("/a2a/fanflow-doctor", Response({"detail": "bad secret-token"}, 401))
    server.on(f"/locked{CARD}", Response(status=401))
    server.on("/models", Response({"error": {"message": "bad secret-key"}}, 401))
    with nobody_listening() as gone:
        server.on(f"/astray{CARD}", card(f"{gone}/secret"))
        config = f"""
DOWN_ID = "{gone.replace("//", "//ann:secret@")}/secret/?key=secret"
ASTRAY_ID = "{server.url}/astray"
LOCKED_ID = "{server.url}/locked"
ABSENT = Agent("tiny", base_url="{server.url}")
GPT = Agent("gpt", provider="openai", base_url="{server.url}")
"""
        env = f"""
FLOW_REGISTRY_HOST={server.url}
FLOW_REGISTRY_TOKEN=secret-token
OPENAI_API_KEY=secret-key
FLOW_DATABASE_URL={gone.replace("http://", "postgresql://ann:secret@")}/flow
"""
        status, lines = await doctor(config, env)
    expected = {
        "DOWN_ID": "FAIL .* is unreachable; start the agent",
        "ASTRAY_ID": f"FAIL .* names {gone}, which is down; correct the URL",
        "LOCKED_ID": "warn .* headers=",
        "ABSENT": "FAIL .* `ollama pull tiny`",
        "GPT": "FAIL .* has no `key_env`",
        "registry": "FAIL .* set FLOW_REGISTRY_TOKEN",
        "database": "FAIL .*FLOW_DATABASE_URL",
    }
    assert list(lines) == list(expected)
    for name, pattern in expected.items():
        assert re.match(pattern, lines[name]), lines[name]
    assert status == 1
    assert "secret" not in str(lines)
    assert "secret-key" not in str(server.seen["/models"])


async def test_a_card_that_names_another_address_is_a_warning_that_says_where_calls_go(
    doctor, server
):
    async with ScriptedServer() as other:
        for each in (server, other):
            each.on(CARD, card(server.url))
        server.on(f"/mapped{CARD}", card(other.url))
        server.on(GET, error(-32001, "no such task"))
        status, lines = await doctor(f'MAPPED_ID = "{server.url}/mapped"\nAPART_ID = "{other.url}"')
    assert status == 0
    assert re.match(
        f"warn .* names {other.url}; calls go to {server.url}, where", lines["MAPPED_ID"]
    )
    assert re.match(f"warn .* calls go to {server.url}, as no agent answers", lines["APART_ID"])


async def test_a_branch_that_leads_back_to_the_flow_is_a_warning(doctor, server):
    named = f"from fanflow import Card\nCARD = Card({card(server.url)['name']!r}, 'Does.')"
    _, lines = await doctor(f'TWIN_ID = "{server.url}"', "", {"app/agent_card.py": named})
    assert re.match("warn .* has this flow's name: a flow that calls itself", lines["TWIN_ID"])


@pytest.mark.slow
def test_a_branch_at_the_address_of_flow_serve_is_a_warning(tmp_path):
    with nobody_listening() as url, closing(Project(tmp_path)) as project:
        project.write("app/config.py", f'OWN_ID = "{url}"')
        said = project.flow("doctor", FLOW_PORT=url.rpartition(":")[2]).out
    assert re.search("warn +OWN_ID +`flow serve` listens at this address, and a flow that", said)


async def test_a_model_that_cannot_be_tried_is_not_passed_over_in_silence(doctor, server):
    graph = f"import fanflow\ndef build_graph(_): fanflow.Agent('m', base_url='{server.url}')"
    config = f"MODELS = [Agent('m', base_url='{server.url}')]"
    status, lines = await doctor(config, "", {"app/graph.py": graph})
    warning = "warn the callee created here was not checked; "
    warning += "make its Agent, Remote or Mcp a constant in app/config.py"
    assert (status, lines["app/config.py:2"], lines["app/graph.py:2"]) == (0, warning, warning)


async def test_the_checks_run_at_once(doctor, server):
    both = asyncio.Barrier(2)

    async def when_both_have_asked(request):
        await both.wait()
        return card(server.url)

    for name in "ab":
        server.on(f"/{name}{CARD}", when_both_have_asked)
    status, lines = await doctor(f'A_ID = "{server.url}/a"\nB_ID = "{server.url}/b"')
    assert (status, list(lines)) == (0, ["A_ID", "B_ID", "database"])


async def test_a_silent_agent_fails_at_the_time_limit(doctor, server, monkeypatch):
    monkeypatch.setattr(command, "TIME_LIMIT", 0.2)
    server.on(f"/silent{CARD}", Stream(asyncio.Event()))
    status, lines = await doctor(f'SILENT_ID = "{server.url}/silent"')
    assert status == 1
    assert lines["SILENT_ID"].startswith("FAIL the check timed out after 0.2 s; check its address")


@pytest.mark.services
async def test_a_real_model_server_is_asked_what_it_has(doctor, service):
    config = f"""
URL = "{service("ollama")}"
THERE = Agent("smollm2", base_url=URL)
THERE_TOO = Agent("smollm2", provider="openai", base_url=URL + "/v1")
ABSENT = Agent("absent", base_url=URL)
ABSENT_TOO = Agent("absent", provider="openai", base_url=URL + "/v1")
"""
    _, lines = await doctor(config)
    assert [line.split()[0] for line in lines.values()] == ["ok", "ok", "FAIL", "FAIL", "ok"]
    assert "ollama pull absent" in lines["ABSENT"]


async def test_each_key_is_tried_where_the_card_alone_would_pass(doctor, server):
    def to_the_right_key(reply):
        return lambda r: (
            reply if "right" in r.headers.get("authorization", "") else Response({}, 401)
        )

    server.on(CARD, card(server.url) | {"security": [{"bearer": []}]})
    server.on(GET, to_the_right_key(error(-32001, "no such task")))
    server.on("/models", to_the_right_key({"data": [{"id": "tiny"}]}))
    keys = ("RIGHT", "WRONG", "UNSET")
    config = f"from fanflow import Remote\nBARE_ID = '{server.url}'\n"
    config += "".join(f"{key} = Remote(BARE_ID, key_env='{key}')\n" for key in keys)
    own = f"provider: openai, model: tiny, base_url: '{server.url}'"
    nodes = ", ".join(f"{{id: {key.lower()}, {own}, key_env: {key}}}" for key in keys)
    edges = "[{from: right, to: wrong}, {from: wrong, to: unset}, {from: unset, to: finalize}]"
    graph = {"app/graph.yaml": f"id: g\nnodes: [{nodes}]\nedges: {edges}"}

    status, lines = await doctor(config, "RIGHT=right-key\nWRONG=wrong-key", graph)

    assert status == 1
    assert re.match(r"warn .* its card asks for a key; .*key_env=", lines["BARE_ID"])
    for spelt in (str.upper, str.lower):
        assert lines[spelt("RIGHT")].startswith("ok")
        assert re.match(r"FAIL .* denied access .* set WRONG to", lines[spelt("WRONG")])
        assert re.match(r"FAIL .* needs UNSET", lines[spelt("UNSET")])
    assert "-key" not in str(lines)


MCP_NODES = """
from fanflow import Mcp, call_tool
from app import config

async def node(state):
    await call_tool(config.TOOLS, "shout", "?")
    await call_tool(config.MISSPELT, "shuot", "?")
    await call_tool(Mcp(["made-in-a-node"]), "shout", "?")
"""


@pytest.mark.slow
async def test_mcp_servers_are_asked_for_the_tools_that_the_project_calls(doctor):
    with over_http() as url, nobody_listening() as nowhere:
        config = f"""from fanflow import Mcp
TOOLS, MISSPELT = Mcp("{url}"), Mcp("{url}?other")
DOWN = Mcp("{nowhere}")
MODEL = Agent("tiny", base_url="{nowhere}", tools=[Mcp(["no-such-program"])])
"""
        status, lines = await doctor(config, "", {"app/nodes.py": MCP_NODES})

    assert (status, lines["TOOLS"]) == (
        1,
        f"ok the MCP server {url.removesuffix('/mcp')} (11 tools)",
    )
    assert lines["MISSPELT"].endswith('has no tool "shuot"; did you mean "shout"?')
    assert re.match(r"FAIL .* is unreachable; check its URL", lines["DOWN"])
    assert re.match(r"FAIL .* no such program", lines["MODEL.tools"])
    assert lines["app/nodes.py:8"].startswith("warn the callee created here was not checked")
