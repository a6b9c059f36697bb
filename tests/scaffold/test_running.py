"""New projects, run as their users run them."""

import asyncio
import json
import sys

import httpx
import pytest

from fanflow import call_agent
from tests.support.agents import agent_process, listening, nobody_listening, url_of
from tests.support.commands import flow
from tests.support.models import relay_to
from tests.support.projects import create, edit


def answer(project, question, **env):
    done = flow("run", question, "--json", cwd=project, env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_it_merges_agents_in_other_processes_and_goes_on_while_any_is_up(tmp_path):
    with agent_process("a") as a, agent_process("b") as b:
        project = create(tmp_path, "--branch", f"web={a.url}", "--branch", f"docs={b.url}")
        both = flow("run", "hello", cwd=project)
        a.stop()
        one = flow("run", "hello", cwd=project)
        b.stop()
        none = flow("run", "hello", cwd=project)

    assert (both.returncode, both.stdout) == (0, "[web]\na: hello\n\n---\n\n[docs]\nb: hello\n")
    assert one.returncode == 0
    assert one.stdout.startswith("[web]\n(no answer: ")
    assert one.stdout.endswith("[docs]\nb: hello\n")
    assert "warning" in one.stderr
    assert "web" in one.stderr
    assert (none.returncode, none.stdout) == (1, "")
    assert "Traceback" not in none.stderr


@pytest.mark.slow
def test_an_unreachable_model_or_registry_names_the_setting(tmp_path):
    project = create(tmp_path, "--branch=a=team/web", "--branch=b=ollama:tiny", "--branch=stats")
    with nobody_listening() as url:
        done = flow("run", "hi", cwd=project, env={"OLLAMA_HOST": url, "FLOW_REGISTRY_HOST": url})

    assert "[stats]\nStats: " in done.stdout
    assert "FLOW_REGISTRY_HOST" in done.stderr
    assert "OLLAMA_HOST" in done.stderr


@pytest.mark.slow
def test_an_error_in_the_users_code_shows_their_file_and_line(tmp_path):
    nodes = create(tmp_path) / "app/nodes.py"
    edit(nodes, 'state["output"]', "1 / 0")

    done = flow("run", "hi", cwd=tmp_path)

    assert done.returncode == 1
    assert f"app/nodes.py:{len(nodes.read_text().splitlines())}" in done.stderr
    assert "ZeroDivisionError" in done.stderr


@pytest.mark.slow
async def test_main_py_is_an_a2a_agent_that_routes(tmp_path):
    project = create(tmp_path, "--template", "flow-route")
    with listening() as listener:
        command = [sys.executable, "-m", "uvicorn", "main:app", "--fd", str(listener.fileno())]
        server = await asyncio.create_subprocess_exec(
            *command, cwd=project, pass_fds=[listener.fileno()]
        )
        try:
            questions = ("STATS of this", "keywords and a summary", "anything")
            replies = [await call_agent(url_of(listener), each) for each in questions]
        finally:
            server.kill()
            await server.wait()

    assert [set(reply["output_data"]["results"]) for reply in replies] == [
        {"stats"},
        {"summary", "keywords"},
        {"summary", "keywords", "stats"},
    ]


@pytest.mark.slow
def test_each_worker_of_a_map_gets_every_item_in_order(tmp_path):
    options = ["--template", "flow-map", "--branch", "echo", "--branch", "stats"]
    results = answer(create(tmp_path, *options), "one; two words\r\n\n three ")["output_data"]

    assert [(source, each["output_text"]) for source, each in results["results"].items()] == [
        ("echo[0]", "one"),
        ("echo[1]", "two words"),
        ("echo[2]", "three"),
        ("stats[0]", "Stats: 1 sentence, 1 word, 3 characters"),
        ("stats[1]", "Stats: 1 sentence, 2 words, 9 characters"),
        ("stats[2]", "Stats: 1 sentence, 1 word, 5 characters"),
    ]


@pytest.fixture(scope="module")
def brief_model(service):
    """It ends with its first sentence, well short of its token limit."""
    parameters = {"stop": [".", "\n", "<|im_end|>"]}
    request = {"model": "brief", "from": "smollm2", "parameters": parameters}
    httpx.post(f"{service('ollama')}/api/create", json=request, timeout=60).raise_for_status()
    return "brief"


@pytest.mark.services
@pytest.mark.parametrize("template", ["flow-parallel", "flow-sequential", "flow-route", "flow-map"])
def test_a_local_flow_answers_through_ollama(template, brief_model, tmp_path, service):
    project = create(tmp_path, "-t", template, "--runtime-source", "local", "--model", brief_model)

    with relay_to(service("ollama")) as relay:
        output = answer(project, "What is the capital of France?", OLLAMA_HOST=relay.url)

    assert not output["output_data"].get("errors")
    if template == "flow-sequential":
        assert output["output_text"] == relay.said[-1]
    else:
        answers = [each["output_text"] for each in output["output_data"]["results"].values()]
        assert sorted(answers) == sorted(relay.said)
    assert "Paris" in "".join(relay.said)
