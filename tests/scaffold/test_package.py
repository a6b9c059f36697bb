"""A project whose package is not `app`, and its `.env`, however it is started."""

import os
import re
import subprocess
import sys
from contextlib import closing

import pytest

from fanflow.scaffold.catalog import TEMPLATES
from fanflow.scaffold.render import render
from tests.support.branches import add, refusal
from tests.support.callers import Caller, answer_of
from tests.support.commands import child_process
from tests.support.dev import flow_dev
from tests.support.project_tests import assert_lints, run_tests_of
from tests.support.projects import answers, edit, flow_here, write
from tests.support.servers import Project

FROM_ENV = 'import os\n\nAGENT_A_ID = os.environ["FIRST_AGENT"]'


@pytest.fixture
def folder(tmp_path):
    project = write(tmp_path / "p", answers(package="billing"))
    edit(project / "billing/config.py", 'AGENT_A_ID = "demo:summary"', FROM_ENV)
    (project / ".env").write_text('\ufeffFIRST_AGENT="demo:echo"\r\nFLOW_PORT=0\r\n', "utf-8")
    return project


@pytest.mark.parametrize("template", TEMPLATES)
def test_no_file_speaks_of_the_default_package(template):
    branches = ("a", "b=python:", "c=mcp:t@tools")
    files = render(answers(template=template, package="billing", branches=branches))
    text = "\n".join([*files, *files.values()])
    assert re.findall(r"\bapp[/.]\w*|from app\b|\"app\"", text) == []


def test_steps_by_hand_name_the_package(folder):
    edit(folder / "billing/graph.py", '(START, "agent_b")', "(START, settings.second)")
    said = refusal(folder, "add", "web", "--yes")
    assert ("from billing import config" in said, "app/" in said) == (True, False)


@pytest.mark.slow
def test_every_command_follows_it(folder, tmp_path):
    (folder / "cases.csv").write_text("input,expected\nhi,hi\n")
    add(folder, "stats")
    with closing(Project(tmp_path)) as project:
        project.folder = folder
        assert project.flow("run", "hi").out.startswith("[agent_a]\nhi\n")
        assert answer_of(project.serve().caller().send("hi")).startswith("[agent_a]\nhi\n")
        assert "stats" in project.flow("graph", "show").out
        assert "STATS_ID" in project.flow("doctor").out
        assert "billing.scores:is_right" in project.flow("eval", "cases.csv", "--score", "x").err
        edit(folder / "billing/graph.py", "def build_graph", "def make")
        worker = project.flow(
            "worker", FLOW_TEMPORAL_ADDRESS="127.0.0.1:1", FLOW_DATABASE_URL="postgresql://"
        )
        assert "billing/graph.py has no `build_graph`" in worker.err
    assert flow_here("update", "--force", cwd=folder).returncode == 0
    assert not (folder / "app").exists()


@pytest.mark.slow
def test_the_reloader_follows_it(folder):
    (folder / "billing/prompt.txt").write_text("one")
    with flow_dev(folder) as dev:
        before = dev.flow()
        (folder / "billing/prompt.txt").write_text("two")
        assert dev.flow_once(lambda flow: flow["version"] != before["version"])["problems"] == []


LIBRARY = """
import asyncio
from fanflow import Settings
from billing.graph import build_graph
print(asyncio.run(build_graph(Settings()).ask("hi"))["output_text"])
"""


@pytest.mark.slow
def test_env_is_in_force_for_main_py_a_library_and_the_tests(folder, tmp_path):
    elsewhere = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(folder)}, "text": True}
    assert subprocess.check_output([sys.executable, "-c", LIBRARY], **elsewhere).startswith(
        "[agent_a]\nhi\n"
    )
    command = [sys.executable, folder / "main.py"]
    with child_process(command, stderr=subprocess.PIPE, **elsewhere) as server:
        url = re.search(r"serving A2A at (\S+)", server.stderr.readline())[1]
        assert answer_of(Caller(url).send("hi")).startswith("[agent_a]\nhi\n")
    assert_lints(folder)
    [(status, report)] = run_tests_of([folder])
    assert status == 0, report


@pytest.mark.slow
def test_an_env_that_cannot_be_read_stops_main_py_with_no_traceback(tmp_path):
    (write(tmp_path, answers()) / ".env").write_text("FLOW_API_KEYS=k", encoding="utf-16")
    command = [sys.executable, "main.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "save it as UTF-8" in done.stderr
