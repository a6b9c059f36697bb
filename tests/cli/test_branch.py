"""The options, questions and output of `flow branch`. Its edits are in tests/scaffold/branch."""

import os
import re
import shutil
from contextlib import contextmanager

import pexpect
import pytest

from tests.support.branches import CONFIG, NODES, add, branch, listed, new_project, refusal, rewrite
from tests.support.commands import FLOW, flow
from tests.support.projects import create, edit, files_in, flow_here


@pytest.fixture
def project(tmp_path):
    return new_project(tmp_path)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return create(tmp_path_factory.mktemp("local"), "--provider", "openai", "--model", "mine")


@contextmanager
def terminal(project, *args):
    env = {**os.environ, "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    options = {"cwd": project, "env": env, "encoding": "utf-8", "timeout": 90}
    with pexpect.spawn(FLOW, ["branch", *args], dimensions=(40, 200), **options) as process:
        yield process
        process.expect(pexpect.EOF)
        assert process.wait() == 0


def asks(project, name):
    return re.search(rf"(?m)^{name} +(.*?) +->", branch(project, "list"))[1]


@pytest.mark.slow
def test_add_works_from_a_subfolder_and_imports_neither_the_runtime_nor_the_project(project):
    rewrite(project, CONFIG, lambda text: f"{text}raise SystemExit(9)\n")
    env = {"PYTHONPROFILEIMPORTTIME": "1"}

    done = flow("branch", "add", "Web-Search", "--agent", "my-id", cwd=project / "tests", env=env)

    assert done.returncode == 0, done.stderr
    assert '+        .edge(START, "web_search")\n' in done.stdout
    assert "Added web_search, which asks my-id.\nnote: to look up my-id" in done.stdout
    assert "libcst" in done.stderr
    assert not re.search(r"\| +(langgraph|langchain|a2a|copier)", done.stderr)
    assert "Removed web_search." in branch(project, "remove", "Web-Search", "--yes")


def test_a_dry_run_only_prints(project):
    add(project, "web")
    before = files_in(project)

    assert '+DOCS_ID = "demo:echo"\n' in branch(project, "add", "docs", "--dry-run")
    assert '-WEB_ID = "demo:stats"\n' in branch(project, "remove", "web", "--dry-run")
    assert files_in(project) == before


@pytest.mark.parametrize(
    ("options", "callee"),
    [
        ([], "openai:mine"),
        (["--model", "other:8b"], "openai:other:8b"),
        (["--model", "ollama:other"], "ollama:other"),
        (["--provider", "OpenAI"], "openai:mine"),
        (["--provider", "ollama"], "ollama:llama3.2"),
        (["--agent", "http://127.0.0.1:9"], "http://127.0.0.1:9"),
    ],
)
def test_what_no_option_gives_comes_from_the_project(local, tmp_path, options, callee):
    project = shutil.copytree(local, tmp_path / "my-flow")
    add(project, "web", *options)
    assert asks(project, "web") == callee


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["add", "Agent-A", "-y"], "already a branch's name"),
        (["add", "merge", "-y"], "already a node's name"),
        (["add", "class", "-y"], "reserved word"),
        (["add", "시장", "-y"], "cannot name a branch"),
        (["add", "web"], "--yes to use demo:echo"),
        (["add", "web", "--agent", "a", "--model", "b"], "not both"),
        (["add", "web", "--agent", "http://me:secret@127.0.0.1:9"], "holds a login"),
        (["add", "web", "--provider", "opnai"], 'did you mean "openai"'),
        (["add", "web", "-y", "--weight", "nan"], "--weight cannot be nan"),
        (["remove", "doks", "-y"], 'did you mean "docs"'),
        (["remove", "merge", "-y"], 'there is no branch "merge"'),
        (["remove", "docs"], "add --yes"),
    ],
)
def test_wrong_usage_changes_nothing(tmp_path, args, message):
    project = new_project(tmp_path, "parallel", "agent_a", "agent_b", "docs")
    assert message in refusal(project, *args, status=2)


def test_outside_a_project_it_says_so(tmp_path):
    assert "NO_PROJECT" in refusal(tmp_path, "list")


def test_list_shows_what_the_code_says_now_and_no_secret(project):
    edit(project / CONFIG, '"demo:summary"', '"http://me:secret@127.0.0.1:9/a"')
    edit(project / CONFIG, '"demo:keywords"', 'os.getenv("B", "secret")')
    add(project, "web")
    edit(project / NODES, "config.WEB_ID", 'signed("secret")')

    assert branch(project, "list").splitlines() == [
        "agent_a  http://127.0.0.1:9/a  -> merge",
        "agent_b  config.AGENT_B_ID     -> merge",
        "web      chosen as it runs     -> merge",
    ]


def test_list_shows_a_graph_files_model_and_agents(tmp_path):
    project = new_project(tmp_path, "research", "a", "b=demo:echo")
    assert [asks(project, name) for name in "ab"] == ["ollama:llama3.2", "demo:echo"]


@pytest.mark.slow
def test_a_terminal_is_asked_for_the_agent_until_it_is_a_good_one(project):
    with terminal(project, "add", "web") as process:
        process.expect_exact("(demo:stats)")
        process.send("demo:ecko\r")
        process.expect_exact("demo:echo")
        process.send("\x15anthropic:small\r")

    assert asks(project, "web") == "anthropic:small"


@pytest.mark.slow
def test_a_terminal_confirms_a_removal(project):
    add(project, "web")
    with terminal(project, "remove", "web") as process:
        process.expect_exact("-WEB_ID")
        process.expect_exact("Remove it?")
        process.send("y\r")

    assert listed(project) == ["agent_a", "agent_b"]


@pytest.mark.parametrize(("agreed", "saved"), [(False, ""), (True, "# Mine.\n")])
def test_a_no_or_a_file_saved_meanwhile_stops_a_removal(project, monkeypatch, agreed, saved):
    def confirm(question):
        (project / NODES).write_text(nodes + saved)
        return agreed

    add(project, "web")
    nodes = (project / NODES).read_text()
    monkeypatch.setattr("fanflow.cli.review.on_terminal", lambda: True)
    monkeypatch.setattr("fanflow.cli.prompts.confirm", confirm)

    assert flow_here("branch", "remove", "web", cwd=project).returncode == 1
    assert "web" in listed(project)
    assert (project / NODES).read_text() == nodes + saved
