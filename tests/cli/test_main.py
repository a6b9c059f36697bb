import re
from importlib.metadata import version

import pytest

from tests.support.commands import flow
from tests.support.projects import flow_here


def imported_by(*args, cwd):
    done = flow(*args, cwd=cwd, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0, done.stderr
    return set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.M))


def test_creating_a_project_imports_no_runtime(tmp_path):
    imported = imported_by("my-flow", "--template", "flow-parallel", "--yes", cwd=tmp_path)
    assert (tmp_path / "my-flow/app/graph.py").is_file()
    assert "copier" in imported
    assert not imported & {"langgraph", "langchain_core", "a2a", "libcst", "tomlkit"}


def test_help_imports_nothing_slow(tmp_path):
    imported = imported_by("--help", cwd=tmp_path)
    assert "typer" in imported
    assert not imported & {"langgraph", "langchain_core", "a2a", "libcst", "copier", "questionary"}
    assert not imported & {"tomlkit", "numpy", "scipy"}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("serv", "serve"),
        ("Serve", "serve"),
        ("rnu", "run"),
        ("template", "templates"),
        ("udpate", "update"),
        ("help", "--help"),
        ("validate", "graph validate"),
        ("init", "new"),
    ],
)
def test_a_mistyped_command_does_not_become_a_project(typed, meant, tmp_path):
    done = flow_here(typed, "--yes", cwd=tmp_path)
    assert done.returncode == 2
    assert f"did you mean `flow {meant}`?" in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("args", [("new", "serv"), ("serv", "--template", "flow-parallel")])
def test_a_name_near_a_command_can_still_be_meant(args, tmp_path):
    assert flow_here(*args, "--yes", cwd=tmp_path).returncode == 0
    assert (tmp_path / "serv/main.py").is_file()


def test_version(tmp_path):
    assert flow_here("--version", cwd=tmp_path).stdout == f"fanflow {version('fanflow')}\n"
