"""Each kind of node gives the same answer to `ainvoke`, to `flow run` and to a server's caller."""

import asyncio
import json
from contextlib import closing

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from fanflow import HumanMessage, extract_latest_text
from tests.support.agents import sdk_agent
from tests.support.callers import answer_of, state_of, words_of
from tests.support.graphs import THREAD
from tests.support.models import CHAT
from tests.support.node_kinds import ANSWER, KINDS, QUESTION, build_graph, model_reply
from tests.support.scripted import scripted_in_thread
from tests.support.servers import Project, served


@pytest.fixture(scope="module")
def callees():
    with scripted_in_thread() as model, sdk_agent() as agent:
        model.on(CHAT, model_reply)
        yield {"MODEL_URL": model.url, "AGENT_URL": agent.url}


@pytest.fixture(params=KINDS)
def env(request, callees, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    env = {"KIND": request.param, **callees}
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    return env


@pytest.fixture
def kind(env):
    return KINDS[env["KIND"]]


def test_through_ainvoke(kind):
    graph = kind.build()
    graph = graph.copy({"checkpointer": InMemorySaver()}) if kind.asks else graph
    state = asyncio.run(graph.ainvoke({"messages": [HumanMessage(QUESTION)]}, THREAD))
    for question in kind.asks:
        assert [pause.value for pause in state["__interrupt__"]] == [question]
        state = asyncio.run(graph.ainvoke(Command(resume=ANSWER), THREAD))
    assert extract_latest_text(state) == kind.answer
    assert [each.text for each in state["messages"] if each.type == "human"] == [QUESTION]


@pytest.mark.slow
def test_through_flow_run(kind, env, tmp_path):
    with closing(Project(tmp_path, **env)) as project:
        project.write("app/graph.py", "from tests.support.node_kinds import build_graph\n")
        done = project.flow("run", QUESTION, "--json", "--thread", "t")
        for question in kind.asks:
            assert (done.status, json.loads(done.out)["question"]) == (1, question)
            done = project.flow("run", ANSWER, "--json", "--thread", "t")
    assert done.status == 0, done.err
    assert json.loads(done.out)["output_text"] == kind.answer


@pytest.mark.slow
def test_through_the_server(kind, tmp_path):
    with served(build_graph, database_url=f"sqlite:///{tmp_path}/flow.db") as caller:
        with caller.stream(QUESTION) as events:
            first, *_ = events
        for task in (caller.get(first["task"]), caller.send(QUESTION)):
            for question in kind.asks:
                assert (state_of(task), words_of(task)) == ("input_required", question)
                task = caller.send(ANSWER, task=task)
            assert answer_of(task) == kind.answer


@pytest.mark.parametrize("env", ["a typed model"], indirect=True)
@pytest.mark.slow
def test_a_typed_answer_is_data_in_json_and_in_an_a2a_part(env, tmp_path):
    with closing(Project(tmp_path, **env)) as project:
        project.write("app/graph.py", "from tests.support.node_kinds import build_graph\n")
        printed = json.loads(project.flow("run", QUESTION, "--json").out)["output_data"]
    with served(build_graph) as caller:
        sent = caller.send(QUESTION)["artifacts"][0]["parts"][1]["data"]
    assert [data["results"]["a"]["output_data"] for data in (printed, sent)] == [{"score": 1}] * 2
