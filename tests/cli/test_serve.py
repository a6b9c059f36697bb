import os
import re
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.agents import ROOT, listening
from tests.support.callers import Caller, answer_of, state_of
from tests.support.commands import child_process
from tests.support.flows import answer_to
from tests.support.servers import Project

MAIN = """\
from fanflow import create_app, serve

from app.agent_card import CARD
from app.graph import build_graph

app = create_app(build_graph, CARD)

if __name__ == "__main__":
    serve(app)
"""
FROZEN_OBJECTS = """\
import gc
from tests.support.graphs import wired

before = gc.get_freeze_count(), gc.get_threshold()

def only(state):
    return {"output": str(gc.get_freeze_count() > before[0] or gc.get_threshold() != before[1])}

def build_graph(settings):
    return wired("START only END", only=only).build()
"""


@pytest.fixture
def project(tmp_path):
    with closing(Project(tmp_path)) as project:
        project.write("main.py", MAIN)
        yield project


def python(project, *args):
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    return child_process(
        [sys.executable, *args], cwd=project.folder, env=env, stderr=subprocess.PIPE, text=True
    )


def test_it_serves_and_logs_until_ctrl_c(project):
    server = project.serve(FLOW_API_KEY="misspelt")
    task = server.caller().send("hello")
    assert answer_of(task) == answer_to("hello")
    server.signal(signal.SIGINT)
    assert (server.status, server.out) == (130, "")
    assert f"INFO run {task['id']} completed in" in server.err
    assert "did you mean FLOW_API_KEYS?" in server.err
    assert "Traceback" not in server.err


@pytest.mark.slow
def test_only_a_server_that_owns_its_process_tunes_the_garbage_collector(project):
    project.write("app/graph.py", FROZEN_OBJECTS)
    assert answer_of(project.serve().caller().send("?")) == "True"
    with python(project, "-m", "uvicorn", "main:app", "--port", "0") as server:
        url = next(filter(None, (re.search(r"http://[\d.:]+", line) for line in server.stderr)))
        assert answer_of(Caller(url[0]).send("?")) == "False"


def test_what_flow_run_was_asked_is_not_served(project):
    project.flow("run", "--thread", "mine", "private")
    caller = project.serve().caller()
    assert caller.call("ListTasks")["tasks"] == []
    assert answer_of(caller.send("recall", context="mine")) == "recall"


@pytest.mark.parametrize("args", [["main.py"], ["-m", "uvicorn", "main:app", "--port", "0"]])
@pytest.mark.slow
def test_main_honours_dot_env_and_stops_in_bounded_time(project, args):
    project.write(".env", "FLOW_PORT=0\nFLOW_API_KEYS=key\nFLOW_DRAIN_SECONDS=0\n")
    with python(project, *args) as server:
        url = next(filter(None, (re.search(r"http://[\d.:]+", line) for line in server.stderr)))
        assert Caller(url[0]).post("ListTasks", {}).status_code == 401
        with Caller(url[0], "key").stream("hold:a") as events:
            assert state_of(next(events)["task"]) == "submitted"
            project.stage.reached("hold:a", "a")
            server.terminate()
            assert server.wait(120) == -signal.SIGTERM
        assert "cut:a" in project.stage.record("hold:a")


@pytest.mark.slow
def test_a_bad_setting_stops_main_with_its_name_and_no_traceback(project):
    project.write(".env", "FLOW_MAX_RUNS=many\n")
    with python(project, "main.py") as server:
        assert server.stderr.read().startswith("error BAD_SETTING: FLOW_MAX_RUNS: ")
        assert server.wait(120) == 1


def test_a_port_in_use_is_explained_before_any_run_is_touched(project):
    with listening() as taken:
        done = project.flow("serve", "--port", str(taken.getsockname()[1]))
    assert done.status == 1
    assert "already in use" in done.err
    assert "--port" in done.err
    assert not (project.folder / ".flow").exists()


def test_a_graph_that_cannot_be_built_stops_it_with_the_users_line(project):
    project.write("app/graph.py", "def build_graph(settings):\n    return settings.nothing\n")
    done = project.flow("serve", "--port", "0")
    assert done.status == 1
    assert "at app/graph.py:2\n" in done.err
