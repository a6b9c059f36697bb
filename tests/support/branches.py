"""Growing projects in tests, and seeing what they then do."""

import sys
from contextlib import chdir
from functools import cache
from importlib import import_module
from unittest.mock import patch

import fanflow
from fanflow.scaffold.changes import apply
from fanflow.scaffold.create import plan_project
from tests.support.projects import answers, files_in, flow_here

GRAPH, NODES, CONFIG, YAML = "app/graph.py", "app/nodes.py", "app/config.py", "app/graph.yaml"


@cache
def _planned(template, branches):
    return plan_project(answers(template=template, branches=branches))


def new_project(folder, template="parallel", *branches):
    apply(folder, _planned(template, branches))
    return folder


def branch(project, *args):
    """What a `flow branch` command that succeeds prints."""
    done = flow_here("branch", *args, cwd=project)
    assert done.returncode == 0, done.stderr
    return done.stdout


def add(project, name, *options):
    return branch(project, "add", name, "--yes", *options)


def remove(project, name):
    return branch(project, "remove", name, "--yes")


def listed(project):
    return [line.split()[0] for line in branch(project, "list").splitlines()]


def refusal(project, *args, status=1):
    """What a `flow branch` command that fails prints. It must have changed nothing."""
    before = files_in(project)
    done = flow_here("branch", *args, cwd=project)
    assert done.returncode == status, done.stdout + done.stderr
    assert files_in(project) == before
    return done.stderr


def text_of(project, path):
    return (project / path).read_bytes().decode()


def rewrite(project, path, change):
    before = text_of(project, path)
    after = change(before)
    assert after != before
    (project / path).write_bytes(after.encode())


def run(project, replies=None, default="an answer"):
    """The flow's output, and the nodes that asked an agent or a model, in order."""
    from fanflow.testing import fake_agents

    with (
        chdir(project),
        patch.multiple(sys, path=[str(project), *sys.path], dont_write_bytecode=True),
        fake_agents(replies, default=default) as calls,
    ):
        try:
            graph = import_module("app.graph").build_graph(fanflow.Settings())
            state = graph.invoke({"messages": [fanflow.HumanMessage("???")]})
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "app"]:
                del sys.modules[name]
    return state["output"], list(dict.fromkeys(call.node for call in calls))


def merged(project):
    """The branches whose answers reach the output, in order."""
    output, _ = run(project)
    assert output["output_data"]["errors"] == {}
    return [source.removesuffix("[0]") for source in output["output_data"]["results"]]
