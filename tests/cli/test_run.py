import json
import os
import re
import signal
import subprocess
import sys
from contextlib import closing

import pexpect
import pytest

from tests.support.agents import ROOT
from tests.support.commands import FLOW
from tests.support.flows import SECRET, answer_to
from tests.support.servers import Project

ONE_NODE = """\
from fanflow import END, START, GraphBuilder


def only(state):
    {body}


def build_graph(settings):
    return GraphBuilder().node("only", only).edge(START, "only").edge("only", END).build()
"""


@pytest.fixture
def project(tmp_path):
    with closing(Project(tmp_path)) as project:
        yield project


def test_the_answer_alone_goes_to_standard_output(project):
    done = project.flow("run", "[bold]a\tb[/] :smile: 시장")
    assert (done.status, done.err) == (0, "")
    assert done.out == answer_to("[bold]a\tb[/] :smile: 시장") + "\n"


def test_json_is_the_output_with_a_thread_that_goes_on(project):
    first = json.loads(project.flow("run", "--json", "one").out)
    assert list(first) == ["output_text", "output_data", "thread_id", "usage"]
    assert first["output_data"]["results"]["a"] == {"output_text": "a: one"}
    assert project.flow("run", "--thread", first["thread_id"], "recall").out == "one | recall\n"


def test_a_dash_reads_standard_input(project):
    done = project.flow("run", "-", stdin="\ufeff첫째\r\nsecond\r\n".encode())
    assert done.out == answer_to("첫째\nsecond") + "\n"


@pytest.mark.parametrize(
    ("args", "stdin", "reason"),
    [
        ([" "], b"", "the question is empty"),
        (["-"], b"\xff\xfeh\0", "not UTF-8"),
        (["hi", "--thread", ""], b"", "--thread takes"),
    ],
)
def test_wrong_usage_is_exit_2(project, args, stdin, reason):
    done = project.flow("run", *args, stdin=stdin)
    assert (done.status, done.out) == (2, "")
    assert reason in done.err


def test_standard_input_past_the_limit_is_refused(project):
    assert project.flow("run", "-", stdin=b"x" * 100, FLOW_MAX_BODY_BYTES="100").status == 0
    done = project.flow("run", "-", stdin=b"x" * 101, FLOW_MAX_BODY_BYTES="100")
    assert done.status == 2
    assert "standard input has more than 100 bytes" in done.err


def test_a_run_that_waits_for_its_turn_says_so(project):
    project.start("run", "--thread", "t", "hold:a")
    project.stage.reached("hold:a", "a")
    second = project.start("run", "--thread", "t", "recall")
    second.says(r"waiting for run \S+, which is earlier in the conversation")
    project.stage.release("hold:a")
    assert (second.status, second.out) == (0, "hold:a | recall\n")


def test_a_missing_branch_is_a_warning_with_its_hint(project):
    done = project.flow("run", "down:a")
    assert done.status == 0
    assert "[a]\n(no answer: a is unreachable)" in done.out
    assert done.err == (
        'warning BRANCH_FAILED: no answer from "a": a is unreachable\n  help: start it\n'
    )


def test_with_every_branch_down_it_is_exit_1_and_shows_everything(project):
    done = project.flow("run", "down:a down:b1 fail:c")
    assert (done.status, done.out) == (1, "")
    assert done.err.startswith("error JOIN_FAILED")
    assert SECRET in done.err


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return 1 / 0", "ZeroDivisionError: division by zero"),
        ("return (", "SyntaxError"),
    ],
)
def test_an_error_in_the_users_code_shows_their_line(project, body, reason):
    project.write("app/graph.py", ONE_NODE.format(body=body))
    done = project.flow("run", "hi")
    assert done.status == 1
    assert reason in done.err
    assert "at app/graph.py:5\n" in done.err


def test_an_error_in_a_branch_is_a_warning_with_the_users_line(project):
    subclass = (
        "from tests.support.flows import Stage\n"
        "class Broken(Stage):\n"
        "    async def _first_half(self, state):\n"
        "        return state['nothing']\n"
        "build_graph = Broken('stage').build_graph\n"
    )
    project.write("app/graph.py", subclass)
    done = project.flow("run", "hi")
    assert done.status == 0
    assert "no answer from \"b\": KeyError: 'nothing'\n  at app/graph.py:4\n" in done.err


def test_a_state_that_cannot_be_stored_says_so(project):
    project.write("app/graph.py", ONE_NODE.format(body="return {'metadata': {'a': object()}}"))
    assert "help: the state is stored" in project.flow("run", "hi").err


def test_what_a_node_prints_stays_out_of_the_result(project):
    project.write("app/graph.py", ONE_NODE.format(body="print('noise'); return {'output': 'ok'}"))
    done = project.flow("run", "--json", "hi")
    assert (json.loads(done.out)["output_text"], done.err) == ("ok", "noise\n")


def test_a_warning_from_the_runtime_is_shown_as_one(project):
    body = "import logging; logging.getLogger('fanflow').warning('the loop ran out')"
    project.write("app/graph.py", ONE_NODE.format(body=body))
    assert project.flow("run", "hi").err == "warning: the loop ran out\n"


def test_with_no_terminal_a_pause_says_how_to_answer_it(project):
    paused = project.flow("run", "--json", "--thread", "my thread", "ask:a")
    assert paused.status == 1
    nothing = {"calls": 0, "input_tokens": 0, "output_tokens": 0, "cost": None, "nodes": {}}
    asked = {"question": "What should a say?", "thread_id": "my thread", "usage": nothing}
    assert json.loads(paused.out) == asked
    assert "flow run --thread 'my thread' \"ANSWER\"" in paused.err
    assert "a: yes" in project.flow("run", "--thread", "my thread", "yes").out
    assert project.stage.record("ask:a").count("c") == 1


def test_the_artifact_folder_is_mentioned_and_exists_only_if_written_to(project):
    project.flow("run", "nothing written")
    assert not (project.folder / ".flow/artifacts").exists()
    done = project.flow("run", "write:end")
    [folder] = project.folder.glob(".flow/artifacts/*")
    assert done.err == f"Files: {folder}\n"
    project.flow("run", "later", FLOW_RETENTION_DAYS="1e-12")
    assert not folder.exists()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_is_dropped_and_its_conversation_goes_on(project, number, status):
    command = project.start("run", "--thread", "t", "hold:a")
    project.stage.reached("hold:a", "a")
    command.signal(number)
    assert (command.status, command.err) == (status, "")
    assert ("cut:a" in project.stage.record("hold:a")) == (number == signal.SIGINT)
    assert project.flow("run", "--thread", "t", "recall").out == "hold:a | recall\n"


@pytest.mark.slow
def test_on_a_terminal_it_shows_progress_and_asks(project):
    env = {**os.environ, "PYTHONPATH": str(ROOT), "TERM": "xterm", "NO_COLOR": "1"}
    question = "hold:a ask:end twice:end"
    options = {"cwd": project.folder, "env": env, "encoding": "utf-8", "timeout": 120}
    with pexpect.spawn(FLOW, ["run", question], **options) as terminal:
        terminal.expect(r"ok +b +\S* +\d+\.\d\d s")
        terminal.expect(r"running +a ")
        project.stage.release(question)
        for line in (r"ok +a ", r"ok +merge +\S* +\d+\.\d\d s", r"What should end say\?", "> "):
            terminal.expect(line)
        terminal.sendline("yes")
        terminal.expect(r'"choices"(.|\n)*> ')
        terminal.sendintr()
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 130
    assert "Traceback" not in terminal.before


@pytest.mark.slow
def test_it_loads_no_server_and_its_json_survives_an_ascii_console(project):
    env = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONIOENCODING": "ascii"}
    command = [sys.executable, "-X", "importtime", FLOW, "run", "--json", "é🙂"]
    done = subprocess.run(command, cwd=project.folder, env=env, capture_output=True, text=True)
    assert json.loads(done.stdout)["output_text"] == answer_to("é🙂")
    assert "fanflow.runs.runner" in done.stderr
    assert not re.search(r"\| +(uvicorn|a2a\.server|temporalio|psycopg|copier)\b", done.stderr)
