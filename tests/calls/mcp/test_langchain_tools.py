"""An Mcp among an Agent's tools."""

from contextlib import closing

import pytest

from fanflow import Agent, AgentError, Mcp, call_llm
from fanflow.testing import Fake, fake_agents, recorded
from fanflow.usage import Meter
from tests.support import models
from tests.support.callers import answer_of
from tests.support.graph_files import Conversation, calling, one_node
from tests.support.mcp_server import COMMAND, over_http
from tests.support.projects import create, edit
from tests.support.scripted import ScriptedServer, scripted_in_thread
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
