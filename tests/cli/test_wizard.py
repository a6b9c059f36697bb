"""The wizard, on a real pseudo-terminal."""

import io
import os
import re
import shlex
from contextlib import contextmanager

import pexpect
import pytest

from fanflow.cli.wizard import OWN_PROJECT
from fanflow.scaffold.catalog import TEMPLATES
from fanflow.scaffold.record import read_record
from tests.support.commands import FLOW
from tests.support.projects import SPEC, commit, create, files_without_id, flow_here

ENTER, DOWN, CTRL_C, CTRL_D = "\r", "\x1b[B", "\x03", "\x04"


class Terminal:
    def __init__(self, process):
        self._process = process
        self._screen = process.logfile_read = io.StringIO()

    def answer(self, question, keys=ENTER):
        self._process.expect_exact(question)
        self._process.send(keys)

    def finish(self):
        self._process.expect(pexpect.EOF)
        self._process.wait()
        return self._process.exitstatus

    @property
    def shown(self):
        return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]|\r", "", self._screen.getvalue())


@contextmanager
def wizard(*args, cwd):
    env = {**os.environ, "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    options = {"encoding": "utf-8", "timeout": 90, "dimensions": (40, 120)}
    with pexpect.spawn(FLOW, list(args), cwd=cwd, env=env, **options) as process:
        yield Terminal(process)


def test_enter_alone_makes_the_default_project(tmp_path):
    (tmp_path / "my-flow").mkdir()
    with wizard(cwd=tmp_path) as terminal:
        for question in (
            "Project name",
            "Template",
            "Runtime source",
            "Merge",
            "Branches",
            "Create it?",
        ):
            terminal.answer(question)
        assert terminal.finish() == 0

    assert "START ─┬─ agent_a ─┬─ merge" in terminal.shown
    assert "agent_b asks demo:keywords" in terminal.shown
    assert "cd my-flow-2\n  uv run flow run" in terminal.shown
    assert read_record(tmp_path / "my-flow-2").answers.template == "flow-parallel"


@pytest.mark.slow
def test_wrong_answers_are_asked_again_and_the_command_shown_makes_the_same(tmp_path):
    (tmp_path / "used/a").mkdir(parents=True)
    with wizard("--description", "It's mine", cwd=tmp_path) as terminal:
        terminal.answer("Project name", f"used{ENTER}")
        terminal.answer("already has files", "")
        terminal.answer("Project name", f"My Flow{ENTER}")
        terminal.answer("Template", DOWN + ENTER)
        terminal.answer("Runtime source", DOWN + ENTER)
        terminal.answer("Provider", DOWN + ENTER)
        terminal.answer("Model", f"tiny{ENTER}")
        terminal.answer("Branches", f"web Web{ENTER}")
        terminal.answer("help: choose another name", "")
        terminal.answer("Branches", f"draft, check=demo:stats{ENTER}")
        terminal.answer("Create it?", f"y{ENTER}")
        assert terminal.finish() == 0

    answers = read_record(tmp_path / "My Flow").answers
    assert answers.template == "flow-sequential"
    assert [each.callee for each in answers.branches] == ["openai:tiny", "demo:stats"]
    flow_here(*shlex.split(terminal.shown.splitlines()[-1])[1:], cwd=tmp_path / "used")
    assert files_without_id(tmp_path / "used/My Flow") == files_without_id(tmp_path / "My Flow")


def test_it_asks_only_what_no_option_gave_and_no_makes_nothing(tmp_path):
    options = ["-t", "flow-map", "--runtime-source", "registry", "--branch", "each"]
    with wizard("p", *options, cwd=tmp_path) as terminal:
        terminal.answer("Create it?", f"n{ENTER}")
        assert terminal.finish() == 1

    assert set(re.findall(r"\? ([A-Z]\w+) ", terminal.shown)) <= {"Create", "No"}
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_template_that_does_not_fit_the_options_is_not_offered(tmp_path):
    with wizard("p", "--runtime-source", "registry", "--branch", "only", cwd=tmp_path) as terminal:
        terminal.answer(OWN_PROJECT, CTRL_C)
        terminal.finish()

    assert ("flow-map" in terminal.shown, "flow-research" in terminal.shown) == (True, False)


@pytest.mark.parametrize(
    ("answered", "question", "key"),
    [((), "Project name", CTRL_D), (("Project name", "Template"), "Runtime source", CTRL_C)],
)
@pytest.mark.slow
def test_an_interrupt_exits_with_130_and_leaves_nothing(answered, question, key, tmp_path):
    with wizard(cwd=tmp_path) as terminal:
        for each in answered:
            terminal.answer(each)
        terminal.answer(question, key)
        assert terminal.finish() == 130

    assert "Traceback" not in terminal.shown
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_it_asks_for_another_hosts_address_and_for_keys(tmp_path):
    (tmp_path / "again").mkdir()
    with wizard("p", "-t", "parallel", "--runtime-source", "local", cwd=tmp_path) as terminal:
        terminal.answer("Provider", DOWN * 3 + ENTER)
        terminal.answer("Base URL of the model", f"https://groq.example/v1{ENTER}")
        terminal.answer("key of the model", f"sk-pasted{ENTER}")
        terminal.answer("help: give a name", "")
        terminal.answer("key of the model", f"GROQ_KEY{ENTER}")
        terminal.answer("Model", f"big{ENTER}")
        terminal.answer("Merge")
        terminal.answer("Branches", f"fast web=https://web.example docs=docs{ENTER}")
        terminal.answer("key of web", f"WEB_KEY{ENTER}")
        terminal.answer("key of docs")
        terminal.answer("Create it?", f"y{ENTER}")
        assert terminal.finish() == 0

    branches = read_record(tmp_path / "p").answers.branches
    assert [each.key_env for each in branches] == ["GROQ_KEY", "WEB_KEY", None]
    assert branches[0].base_url == "https://groq.example/v1"
    example = (tmp_path / "p/.env.example").read_text()
    assert re.findall(r"# (\w+)=\n", example)[-2:] == ["GROQ_KEY", "WEB_KEY"]
    flow_here(*shlex.split(terminal.shown.splitlines()[-1])[1:], cwd=tmp_path / "again")
    assert files_without_id(tmp_path / "again/p") == files_without_id(tmp_path / "p")


@pytest.mark.slow
def test_it_asks_for_an_mcp_branchs_server_and_tool_in_a_new_or_a_growing_project(tmp_path):
    (tmp_path / "again").mkdir()
    given = ["-t", "sequential", "--runtime-source", "registry", "--package", "own", "--no-git"]
    with wizard("p", *given, cwd=tmp_path) as terminal:
        terminal.answer("=python, =mcp", f"rules=python docs=mcp{ENTER}")
        terminal.answer("MCP server of docs", f"tools --token s3cret{ENTER}")
        terminal.answer("help: leave it out", "")
        terminal.answer("MCP server of docs", f"npx -y 'my tools'{ENTER}")
        terminal.answer("Its tool", f"find{ENTER}")
        terminal.answer("key of docs", f"DOCS_KEY{ENTER}")
        terminal.answer("Create it?")
        assert terminal.finish() == 0

    flow_here(*shlex.split(terminal.shown.splitlines()[-1])[1:], cwd=tmp_path / "again")
    assert files_without_id(tmp_path / "again/p") == files_without_id(tmp_path / "p")
    assert not (tmp_path / "again/p/.git").exists()

    with wizard("branch", "add", "web", cwd=tmp_path / "p") as terminal:
        terminal.answer("python or mcp", f"mcp{ENTER}")
        terminal.answer("MCP server of web", f"https://tools.example/mcp{ENTER}")
        terminal.answer("Its tool")
        terminal.answer("key of web")
        assert terminal.finish() == 0

    assert (tmp_path / "p/own/config.py").read_text().splitlines()[-2:] == [
        'DOCS_MCP = Mcp(["npx", "-y", "my tools"], key_env="DOCS_KEY")',
        'WEB_MCP = Mcp("https://tools.example/mcp")',
    ]


@pytest.mark.slow
def test_it_says_when_each_merge_suits_and_asks_who_writes(tmp_path):
    with wizard("p", "-t", "parallel", "--runtime-source", "registry", cwd=tmp_path) as terminal:
        terminal.answer("Lists every answer", DOWN)
        terminal.answer("about as good", DOWN * 3 + ENTER)
        terminal.answer("Who writes", f"ollama:big{ENTER}")
        terminal.answer("Branches")
        terminal.answer("Create it?")
        assert terminal.finish() == 0

    assert "--merge synthesize --merge-with ollama:big" in terminal.shown
    assert read_record(tmp_path / "p").answers.merge_with.callee == "ollama:big"


@pytest.mark.slow
def test_a_vote_is_asked_for_its_choices_and_instructions(tmp_path):
    given = ["new", "p", "-t", "parallel", "--model", "openai:tiny", "--merge", "vote"]
    with wizard(*given, cwd=tmp_path) as terminal:
        terminal.answer("Branches")
        terminal.answer("The labels to choose among", f"refund{ENTER}")
        terminal.answer("needs two or more", "")
        terminal.answer("The labels to choose among", f"refund, bug{ENTER}")
        terminal.answer("Instructions for the models", f"Sort it.{ENTER}")
        terminal.answer("Create it?")
        assert terminal.finish() == 0

    made = read_record(tmp_path / "p").answers
    assert (made.choices, made.instructions) == (("refund", "bug"), "Sort it.")
    assert "--choices 'refund, bug' --instructions 'Sort it.'" in terminal.shown


@pytest.mark.slow
def test_a_project_may_be_the_template(tmp_path):
    house = create(tmp_path / "house", "--merge=vote", f"--runtime-spec={SPEC}")
    (house / "own.txt").write_text("Ours.")
    commit(house)
    with wizard("new", "billing", f"--runtime-spec={SPEC}", cwd=tmp_path) as terminal:
        terminal.answer("Template", DOWN * len(TEMPLATES) + ENTER)
        terminal.answer("Its folder or git URL", f"hose{ENTER}")
        terminal.answer("there is no such folder", "")
        terminal.answer("Its folder or git URL", f"house{ENTER}")
        terminal.answer("Create it?")
        assert terminal.finish() == 0

    made = read_record(tmp_path / "billing")
    assert (made.answers.merge, made.source.location) == ("vote", "../house")
    assert (tmp_path / "billing/own.txt").read_text() == "Ours."
    assert "--template house" in terminal.shown
