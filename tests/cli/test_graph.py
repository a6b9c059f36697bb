import json
import subprocess
import sys

import pytest

from tests.support.callers import answer_of, state_of, words_of
from tests.support.graph_files import TRIP, edited, one_node
from tests.support.projects import flow_here
from tests.support.servers import Project

CHECKLIST = """\
trip is valid.
state:
  ideas (list, append_list): written by food, sights
  idea_count (integer, sum_int): written by food, sights
  plan (string, last_write): written by draft
groups:
  scouts: food, sights -> draft
"""
YAML_GRAPH = """\
from fanflow import Agent, load_graph

def build_graph(settings):
    print("building")
    return load_graph("app/graph.yaml", agent=Agent("m", base_url="http://127.0.0.1:1"))
"""
PYTHON_GRAPH = """\
from fanflow import END, START, GraphBuilder

def ask(state):
    raise AssertionError("a node was run")

async def build_graph(settings):
    return (
        GraphBuilder()
        .node("a", ask)
        .node("b", ask)
        .node("merge", ask, node_kind="merge")
        .edge(START, "a")
        .edge(START, "b")
        .edge(["a", "b"], "merge")
        .edge("merge", END)
        .build()
    )
"""
MISSPELT = ("{id: redo,", "{id: redo, promt: hi,")


@pytest.fixture
def graph(tmp_path):
    def run(command, text, *options):
        (tmp_path / "g.yaml").write_text(text, encoding="utf-8")
        return flow_here("graph", command, "g.yaml", *options, cwd=tmp_path)

    return run


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    project.close()


def test_a_valid_file_gets_a_checklist_and_its_warnings(graph):
    result = graph("validate", edited(TRIP, MISSPELT))
    assert (result.returncode, result.stdout) == (0, CHECKLIST)
    assert result.stderr == (
        'warning UNKNOWN_FIELD: node "redo" has the unknown field "promt", which is ignored\n'
        '  at g.yaml:16\n  help: did you mean "prompt"?\n'
    )


@pytest.mark.parametrize("command", [["validate"], ["show"], ["compile", "--out", "g.json"]])
def test_an_invalid_file_gets_its_problems_and_status_1(graph, tmp_path, command):
    result = graph(command[0], edited(TRIP, ("to: redo", "to: rdo")), *command[1:])
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == (
        'error UNKNOWN_NODE: an edge leads to "rdo", and there is no such node\n'
        '  at g.yaml:24\n  help: did you mean "redo"?\n'
    )
    assert not (tmp_path / "g.json").exists()


@pytest.mark.parametrize(
    ("text", "valid", "found"),
    [
        (TRIP, True, []),
        (edited(TRIP, MISSPELT), True, [("UNKNOWN_FIELD", "warning", "g.yaml:16")]),
        ("id: [", False, [("INVALID_FILE", "error", "g.yaml:1")]),
    ],
    ids=["clean", "warning", "error"],
)
def test_json_gives_every_problem_as_data(graph, text, valid, found):
    result = graph("validate", text, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["valid"], result.stderr) == (int(not valid), valid, "")
    assert [(each["code"], each["severity"], each["at"]) for each in report["problems"]] == found
    assert all(each["message"] and each["hint"] for each in report["problems"])


def test_a_compiled_file_validates_and_draws_as_its_source(graph, tmp_path):
    assert graph("compile", TRIP, "--out", "build/g.json").returncode == 0
    compiled = (tmp_path / "build" / "g.json").read_text(encoding="utf-8")
    assert graph("validate", compiled).stdout == CHECKLIST
    drawn = graph("show", TRIP).stdout
    assert "brief ─┬─ food ───┬─ draft" in drawn
    assert graph("show", compiled).stdout == drawn
    mermaid = graph("show", compiled, "--format", "mermaid").stdout
    assert mermaid.startswith("flowchart")
    assert "again" in mermaid


@pytest.mark.parametrize(("target", "status"), [("./g.yaml", 2), (".", 1)])
def test_compile_overwrites_neither_its_source_nor_a_folder(graph, tmp_path, target, status):
    result = graph("compile", TRIP, "--out", target)
    assert (result.returncode, "--out" in result.stderr) == (status, True)
    assert (tmp_path / "g.yaml").read_text(encoding="utf-8") == TRIP


def test_a_file_is_checked_without_the_runtime_or_the_code_that_it_names(tmp_path):
    (tmp_path / "steps.py").write_text("raise SystemExit('imported')")
    (tmp_path / "g.yaml").write_text(one_node("kind: python, call: 'steps:f'"))
    script = """if True:
        import sys
        from fanflow.cli.commands.graph import graph
        for args in ("validate g.yaml", "show g.yaml", "compile g.yaml --out g.json"):
            graph(args.split(), standalone_mode=False)
        assert not {"langgraph", "langchain_core", "a2a", "steps"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=120)


def test_outside_a_project_the_error_says_that_a_file_will_do(tmp_path):
    result = flow_here("graph", "validate", cwd=tmp_path)
    assert (result.returncode, "NO_PROJECT" in result.stderr) == (1, True)
    assert "name a graph file" in result.stderr


@pytest.mark.slow
def test_a_python_project_is_checked_and_drawn_without_being_run(project):
    project.write("app/graph.py", PYTHON_GRAPH)
    assert project.flow("graph", "validate").out == (
        "The graph is valid.\nfan-outs:\n  from START: a, b -> merge\n"
    )
    assert "START ─┬─ a ─┬─ merge ── END" in project.flow("graph", "show").out


@pytest.mark.slow
def test_a_python_projects_problems_are_placed_in_its_code(project):
    changes = [('"b", ask', '"b", lambda state: {"output": {}}'), ('"merge", END', '"merg", END')]
    project.write("app/graph.py", edited(PYTHON_GRAPH, *changes))
    command = project.flow("graph", "validate", "--json")
    found = [(each["code"], each["at"]) for each in json.loads(command.out)["problems"]]
    assert found == [
        ("UNKNOWN_NODE", "app/graph.py:15"),
        ("PARALLEL_OUTPUT_WRITE", "app/graph.py:10"),
    ]
    assert command.status == 1


@pytest.mark.slow
def test_a_project_that_builds_no_graph_is_told_so(project):
    project.write("app/graph.py", edited(PYTHON_GRAPH, ("        .build()\n", "")))
    assert "build_graph returned a GraphBuilder" in project.flow("graph", "show").err


@pytest.mark.slow
def test_a_yaml_project_gets_its_files_checklist_and_each_warning_once(project):
    project.write("app/graph.py", YAML_GRAPH)
    project.write("app/graph.yaml", edited(TRIP, MISSPELT))
    command = project.flow("graph", "validate")
    assert (command.status, command.out) == (0, CHECKLIST)
    assert command.err.count("promt") == 1
    assert "at app/graph.yaml:16" in command.err


@pytest.mark.slow
def test_a_pause_is_answered_through_flow_run_and_through_a2a(project):
    node = "kind: agent, agent: 'demo:echo', interrupt_after: true"
    project.write("app/graph.py", YAML_GRAPH)
    project.write("app/graph.yaml", one_node(node, "finalize: {artifact: echo.md}"))

    paused = project.flow("run", "hello", "--thread", "t")
    assert (paused.status, '"solo" has finished:\n\nhello' in paused.err) == (1, True)
    assert project.flow("run", "yes", "--thread", "t").out == "hello\n"

    caller = project.serve().caller()
    task = caller.send("bonjour")
    assert (state_of(task), words_of(task).endswith("Go on? (yes/no)")) == ("input_required", True)
    assert answer_of(caller.send("yes", task=task)) == "bonjour"
    saved = project.folder.glob(".flow/artifacts/*/echo.md")
    assert sorted(path.read_text() for path in saved) == ["bonjour", "hello"]


def test_a_python_file_is_not_read_as_yaml(tmp_path):
    (tmp_path / "graph.py").write_text(PYTHON_GRAPH)
    done = flow_here("graph", "validate", "graph.py", cwd=tmp_path)
    assert done.returncode == 2
    assert "leave the file out" in done.stderr
