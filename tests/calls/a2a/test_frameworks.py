"""Agents written with the frameworks that people use, each in an environment of its own."""

import json
import subprocess
from contextlib import ExitStack, nullcontext
from pathlib import Path

import pytest

from fanflow import AgentError, InputRequired, call_agent
from tests.support.agents import agent_process, sdk_agent
from tests.support.callers import Caller, answer_of
from tests.support.commands import FLOW, child_process, flow
from tests.support.flows import Stage
from tests.support.models import CHAT, calls, says
from tests.support.projects import create, edit
from tests.support.scripted import Response, scripted_in_thread
from tests.support.servers import served

pytestmark = pytest.mark.services

WORDS = {
    "agno": ["High ", "tide ", "is at ", "noon."],
    "strands": ["The wind ", "is ", "light."],
    "fasta2a": ["The moon ", "is ", "full 🌕"],
}
ANSWERS = {
    "agno": "High tide is at noon.",
    "adk": "The water is 18 °C.\nBring a towel.",
    "strands": "The wind is light.\n",  # Strands ends each text with a line break.
    "fasta2a": "The moon is full 🌕",
    "model": "The harbour is 12 m deep.",
}
DEPTH = '''

def depth(harbour: str) -> int:
    """Look up a harbour's depth in metres."""
    return {"Faro": 12}[harbour]


'''
FASTA2A_CLIENT = """
import json, sys
from fasta2a.client import A2AClient

print(json.dumps(A2AClient(sys.argv[1], fetch_card=True).agent_card["skills"]))
"""


def model_reply(request):
    name, last = request.body["model"], request.body["messages"][-1]
    if "fail" in json.dumps(last):
        return Response({"error": {"message": "the model is down"}}, 400)
    if name in WORDS:
        return says(*WORDS[name])(request)
    if last["role"] == "tool":
        return says("<think>Metres.</think>\n\n", f"The harbour is {last['content']} m deep.")(
            request
        )
    return calls("depth", '{"harbour": "Faro"}')(request)


@pytest.fixture(scope="module")
def python(service):
    return lambda name: Path(service("frameworks"), name, "bin/python")


@pytest.fixture(scope="module")
def urls(python):
    """ADK's card names the port of another agent, as it does behind a port mapping."""
    with ExitStack() as stack:
        model = stack.enter_context(scripted_in_thread())
        model.on(CHAT, model_reply)
        stranger = stack.enter_context(sdk_agent("stranger"))
        urls = {"model": model.url}
        for name in ("agno", "adk", "strands", "fasta2a"):
            module, port = f"tests.support.frameworks.{name}_agent", stranger.url.rpartition(":")[2]
            agent = agent_process(model.url, python=python(name), module=module, CARD_PORT=port)
            urls[name] = stack.enter_context(agent).url
        yield urls | {"agno": f"{urls['agno']}/a2a/agents/tides"}
        assert not stranger.received


@pytest.fixture
def project(urls, tmp_path, monkeypatch):
    branches = [f"--branch={name}={urls[name]}" for name in ANSWERS if name != "model"]
    create(tmp_path, *branches, "--branch=model=openai:tiny")
    edit(tmp_path / "app/config.py", "\nAGNO_ID", f"{DEPTH}AGNO_ID")
    edit(
        tmp_path / "app/config.py", '    model="tiny",\n', '    model="tiny",\n    tools=[depth],\n'
    )
    monkeypatch.setenv("OPENAI_BASE_URL", urls["model"])
    return tmp_path


def assert_is_right(text, data):
    assert data == {"results": {n: {"output_text": a} for n, a in ANSWERS.items()}, "errors": {}}
    assert text == "\n\n---\n\n".join(f"[{name}]\n{answer}" for name, answer in ANSWERS.items())


def test_each_branch_is_right_under_flow_run(project):
    for question in ("How is the sea?", "And tomorrow?"):
        done = flow("run", question, "--json", "--thread", "sea", cwd=project)
        assert (done.returncode, done.stderr) == (0, "")
        output = json.loads(done.stdout)
        assert_is_right(output["output_text"], output["output_data"])


def test_each_branch_is_right_under_flow_serve(project):
    command = [FLOW, "serve", "--port", "0"]
    with child_process(command, cwd=project, stderr=subprocess.PIPE, text=True) as server:
        caller = Caller(next(line for line in server.stderr if "serving" in line).split()[-1])
        for question in ("How is the sea?", "And tomorrow?"):
            task = caller.send(question, context="sea")
            assert_is_right(answer_of(task), task["artifacts"][0]["parts"][1]["data"])


def test_doctor_warns_of_the_card_that_names_another_port(project, urls):
    lines = flow("doctor", cwd=project).stdout.splitlines()
    assert [line.split()[0] for line in lines[:4]] == ["ok", "warn", "ok", "ok"]
    assert f"calls go to {urls['adk']}" in lines[1]


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("agno", "fail", "completed its task without an answer"),
        ("adk", "fail", "failed: Agent execution failed"),
        ("adk", "silent", "completed its task without an answer"),
        ("strands", "fail", "failed: Agent execution failed"),
        ("fasta2a", "fail", "failed"),
    ],
)
async def test_an_agent_whose_model_gave_nothing_is_an_error(urls, name, text, reason):
    with pytest.raises(AgentError, match=reason):
        await call_agent(urls[name], text)


@pytest.mark.parametrize(
    ("text", "question"),
    [
        ("ask", "Which harbour?"),
        ("choose", "Choose one of: Faro, Porto"),
        ("confirm", 'Allow book {"berth": 7}?'),
    ],
)
async def test_adks_question_is_put_in_words(urls, text, question):
    with pytest.raises(InputRequired) as raised:
        await call_agent(urls["adk"], text)
    assert raised.value.question == question


async def test_adks_question_can_be_answered(urls):
    with pytest.raises(InputRequired) as raised:
        await call_agent(urls["adk"], "ask")
    ids = {"task_id": raised.value.task_id, "context_id": raised.value.context_id}
    assert await call_agent(urls["adk"], "Faro", **ids) == {"output_text": ANSWERS["adk"]}


def test_adks_question_is_relayed_across_two_commands(urls, tmp_path):
    branches = ("--branch", f"adk={urls['adk']}", "--branch", "stats")
    project = create(tmp_path / "relay", *branches)
    edit(project / "app/nodes.py", "config.ADK_ID, ", "config.ADK_ID, relay=True, text=")
    assert "Which harbour?" in flow("run", "ask", "--thread", "t", cwd=project).stderr
    assert ANSWERS["adk"] in flow("run", "Faro", "--thread", "t", cwd=project).stdout


@pytest.mark.parametrize(
    ("name", "takes"),
    [
        ("agno", ["data"]),
        ("adk", ["data", "files"]),
        ("strands", ["data", "files"]),
        ("fasta2a", ["files"]),
    ],
)
async def test_data_and_files_are_taken_as_the_manual_says(urls, name, takes, tmp_path):
    (tmp_path / "tides.unlisted").write_text("high")
    for kind, value in {"data": {"town": "Faro"}, "files": [tmp_path / "tides.unlisted"]}.items():
        with nullcontext() if kind in takes else pytest.raises(AgentError):
            reply = await call_agent(urls[name], "How is the sea?", **{kind: value})
            assert reply["output_text"] == ANSWERS[name]


def test_fasta2as_client_reads_our_card(python, tmp_path):
    with served(Stage(tmp_path).build_graph) as caller:
        said = subprocess.check_output([python("fasta2a"), "-c", FASTA2A_CLIENT, caller.url])
    assert json.loads(said)[0]["input_modes"] == ["text/plain", "application/json"]
