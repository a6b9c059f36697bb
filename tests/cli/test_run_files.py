"""Files and data into `flow run`, and out of it."""

import asyncio
import json
import os
from base64 import b64encode
from contextlib import closing

import pexpect
import pytest

from tests.support.agents import ROOT, sdk_agent
from tests.support.commands import FLOW
from tests.support.models import CHAT, says
from tests.support.projects import create
from tests.support.scripted import Stream, scripted_in_thread
from tests.support.servers import Project

ONE_NODE = """\
import os

from fanflow import *
from langgraph.types import interrupt


async def only(state):
    {body}


def build_graph(settings):
    return GraphBuilder().node("only", only).edge(START, "only").edge("only", END).build()
"""
GIVES_BACK = 'return {"output": {"files": attachments(state)["data"]}}'


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    with closing(Project(tmp_path / "project")) as project:
        yield project


def file(name, content=b"hi", **more):
    return {"filename": name, "base64": b64encode(content).decode(), **more}


@pytest.mark.parametrize("template", ["parallel", "sequential", "route", "map", "research"])
@pytest.mark.slow
def test_a_new_project_passes_files_and_data_to_its_branches(project, tmp_path, template):
    def reply(request):
        notes = {"research_plan": "p", "m_notes": [], "reason": "", "suggestions": [], "score": 1}
        return says(json.dumps({**notes, "route": "finalize"}))(request)

    with sdk_agent() as agent, scripted_in_thread() as model:
        model.on(CHAT, reply)
        branches = ["--branch", f"zz={agent.url}", "--branch", "m", "--model", "openai:tiny"]
        root = create(tmp_path / "new", "-t", template, *branches, "--base-url", model.url)
        project.folder = root / "tests"
        project.write("notes.txt", "the notes")
        done = project.flow("run", "Look.", "--file", "notes.txt", "--data", '{"n": 7}')
    assert (done.status, "warning" in done.err) == (0, False), done.err
    _, data, sent = agent.received[0].parts
    assert (data.data.struct_value["n"], sent.filename, sent.raw) == (7, "notes.txt", b"the notes")
    prompt = model.seen[CHAT][-1].body["messages"][-1]["content"]
    assert '"n": 7' in prompt
    assert "the notes" in prompt


@pytest.mark.parametrize(
    ("args", "status", "reason"),
    [
        ([], 2, "the question is empty"),
        (["--data", "{'a': 1}"], 2, "--data is not JSON: Expecting property name"),
        (["--data", "[" * 9000 + "]" * 9000], 2, "nested too deeply"),
        (["--data", "[" * 300 + "]" * 300], 2, "nested too deeply"),
        (["--file", "gone.txt"], 1, "gone.txt: No such file"),
        (["--file", "app"], 1, "Is a directory"),
        (["hi", "--out", "app/graph.py/out"], 2, "graph.py is not a folder"),
    ],
)
def test_bad_input_is_named_before_anything_runs(project, args, status, reason):
    done = project.flow("run", *args)
    assert (done.status, reason in done.err) == (status, True), done.err
    assert not (project.folder / ".flow").exists()


def test_an_answer_of_only_data_or_only_files_is_shown(project):
    project.write("app/graph.py", ONE_NODE.format(body='return {"output": attachments(state)}'))
    assert json.loads(project.flow("run", "--data", "[1]").out) == {"data": [1]}
    project.write("app/graph.py", ONE_NODE.format(body=GIVES_BACK))
    done = project.flow("run", "--data", json.dumps([file("a.pdf"), {"url": "urn:map"}]))
    assert done.out == "(file: a.pdf)\n(file: urn:map)\n"
    assert done.err == "File: a.pdf, 2 bytes\nLink: urn:map\nTo save files, add --out DIR.\n"


def test_an_answers_data_does_not_take_the_requests_files_away(project):
    body = 'interrupt("?"); return {"output": attachments(state)}'
    project.write("app/graph.py", ONE_NODE.format(body=body))
    project.write("a.txt", "hi")
    project.flow("run", "--thread", "t", "--file", "a.txt", "--data", "1")
    done = json.loads(project.flow("run", "--thread", "t", "--data", "2", "--json").out)
    assert (done["data"], done["files"]) == (2, [file("a.txt", media_type="text/plain")])


def test_no_saved_file_leaves_the_folder_or_replaces_another(project, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "mine.txt").write_text("mine")
    (out / "link.txt").symlink_to(tmp_path / "outside.txt")
    names = {
        "../up.txt": "up.txt",
        str(tmp_path / "up.txt"): "up-2.txt",
        "C:\\a\\win.txt": "win.txt",
        "..": "file.png",
        ".bashrc": "bashrc",
        "mine.txt": "mine-2.txt",
        "link.txt": "link-2.txt",
        "nul.txt": "_nul.txt",
        "a\0\n\x1bb": "a___b",
        "시" * 300 + ".md": "시" * 50 + ".md",
    }
    project.write("app/graph.py", ONE_NODE.format(body=GIVES_BACK))
    files = [file(name, saved.encode(), media_type="image/png") for name, saved in names.items()]
    done = project.flow("run", "--data", json.dumps(files), "--out", str(out))
    assert done.err.splitlines() == [f"Saved: {out / name}" for name in names.values()]
    assert [(out / name).read_text("utf-8") for name in names.values()] == list(names.values())
    assert (out / "mine.txt").read_text() == "mine"
    assert sorted(each.name for each in tmp_path.iterdir()) == ["out", "project"]


@pytest.mark.parametrize(
    ("ending", "rest"), [("", "noon.\r\n"), (".upper()", "noon.\r\n\r\nAT NOON.\r\n")]
)
@pytest.mark.slow
def test_on_a_terminal_the_answer_streams(project, ending, rest):
    def in_two(request):
        model.loop, (*first, second, end, done) = asyncio.get_running_loop(), reply(request).events
        return Stream(*first, go_on, second, end, done)

    reply, go_on = says("At ", "noon."), asyncio.Event()
    call = 'await call_llm(Agent("m", provider="openai", base_url=os.environ["URL"]), "?")'
    body = f'return {{"output": ({call})["output_text"]{ending}}}'
    project.write("app/graph.py", ONE_NODE.format(body=body))
    with scripted_in_thread() as model:
        model.on(CHAT, in_two)
        env = {**os.environ, "PYTHONPATH": str(ROOT), "TERM": "xterm", "URL": model.url}
        options = {"cwd": project.folder, "env": env, "encoding": "utf-8", "timeout": 120}
        with pexpect.spawn(FLOW, ["run", "When?"], **options) as terminal:
            terminal.expect_exact("At ")
            model.loop.call_soon_threadsafe(go_on.set)
            terminal.expect(r"(\x1b\[2m)?Used: 1 call")
            assert terminal.before == rest
