"""Branches that are a function of the user's, or an MCP tool."""

import json
import runpy
from contextlib import closing

import pytest

from fanflow.scaffold.catalog import MERGES, TEMPLATES
from tests.support.branches import (
    CONFIG,
    NODES,
    add,
    branch,
    new_project,
    refusal,
    remove,
    run,
    text_of,
)
from tests.support.callers import answer_of
from tests.support.mcp_server import over_http
from tests.support.project_tests import assert_lints, run_tests_of
from tests.support.projects import answers, edit, files_in, files_without_id, write
from tests.support.servers import Project

FIRST = ("a=demo:echo", "b=demo:stats")
COMMAND = "npx -y 'it\"s {{ mine }}'"


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.slow
def test_adding_gives_what_creation_would_and_removing_restores_every_byte(tmp_path, template):
    project = write(tmp_path / "grown", answers(template=template, branches=FIRST, package="own"))
    before = files_in(project)
    typed = (*FIRST, "rules=python:", f"docs=mcp:site.open@{COMMAND}")
    made = answers(template=template, branches=typed, package="own", key_envs=("docs=DOCS_KEY",))

    add(project, "rules", "--python")
    add(project, "docs", "--mcp", COMMAND, "--tool", "site.open", "--key-env", "DOCS_KEY")
    assert files_without_id(project) == files_without_id(write(tmp_path / "made", made))

    remove(project, "rules")
    remove(project, "docs")
    assert files_in(project) == before


def test_they_are_listed_and_a_function_that_was_filled_in_is_kept(tmp_path):
    project = new_project(tmp_path, "parallel", *FIRST, "rules=python:", "docs=mcp:t@tools --x y")
    edit(project / NODES, '} words"', '} WORDS"')

    assert branch(project, "list").splitlines()[2:] == [
        "rules  its own code  -> merge",
        "docs   mcp:tools     -> merge",
    ]
    assert "kept `rules_node`" in remove(project, "rules")
    assert 'Mcp(["tools", "--x", "y"])' in text_of(project, CONFIG)


def test_in_a_graph_file_their_notes_reach_the_merge(tmp_path):
    project = new_project(tmp_path, "research", *FIRST, "rules=python:", "docs=mcp:t@tools")
    passing = {"route": "finalize", "score": 1, "reason": "Good.", "suggestions": []}

    output, _ = run(project, {"plan": {"research_plan": "Go."}, "judge": passing, "docs": "found"})

    state = output["output_data"]["state"]
    assert (state["rules_notes"], state["docs_notes"]) == (["1 words"], ["found"])
    assert state["note_count"] == 4


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--python", "--agent", "demo:echo"], "not both"),
        (["--python", "--mcp", "tools", "--tool", "t"], "not both"),
        (["--python", "--key-env", "KEY"], "--key-env is not for"),
        (["--mcp", "tools"], "need each other"),
        (["--tool", "t"], "need each other"),
        (["--mcp", "tools", "--tool", 'a"b'], "not a tool's name"),
        (["--mcp", "tools", "--tool", "t", "--instructions", "Go."], "--instructions is not for"),
        (["--mcp", " ", "--tool", "t"], "neither a URL nor a command"),
        (["--mcp", "localhost:9001/mcp", "--tool", "t"], "neither a URL nor a command"),
        (["--mcp", "tools 'open", "--tool", "t"], "an open quote"),
        (["--mcp", "https://t.example/mcp?api_key=s3cret", "--tool", "t"], "would be committed"),
        (["--mcp", "tools --api-key s3cret", "--tool", "t"], "would be committed"),
        (["--mcp", "env GITHUB_TOKEN=s3cret tools", "--tool", "t"], "would be committed"),
        (["--mcp", "tools postgresql://me:s3cret@db/x", "--tool", "t"], "would be committed"),
        (["--mcp", "t --header 'Authorization: Bearer s3cret'", "--tool", "t"], "be committed"),
        (["--mcp", "tools sk-s3cret0123456789", "--tool", "t"], "would be committed"),
        (["--mcp", "tools.example/mcp", "--tool", "t"], "neither a URL nor a command"),
        (["--mcp", "cd x && tools", "--tool", "t"], "needs a shell"),
        (["--mcp", "DEBUG=1 tools", "--tool", "t"], "needs a shell"),
        (["--mcp", "tools --root ~/notes", "--tool", "t"], "needs a shell"),
        (["--agent", "mcp:https://me:s3cret@t.example"], "mcp:TOOL@SERVER"),
    ],
)
def test_wrong_options_are_refused(tmp_path, options, reason):
    said = refusal(new_project(tmp_path), "add", "new", *options, status=2)
    assert (reason in said, "s3cret" in said) == (True, False), said


@pytest.mark.parametrize(
    "command",
    [
        "tools --sort-key name --hotkey --max-tokens 5",
        "tools --header 'Authorization: Bearer ${KEY}'",
        "sh -c 'cd x && tools'",
        "./bin/mcp",
    ],
)
def test_a_command_that_only_resembles_those_is_taken(command):
    assert answers(branches=("a", f"b=mcp:t@{command}")).branches[1].mcp == command


@pytest.mark.slow
def test_they_answer_through_flow_run_and_the_server(tmp_path):
    expected = "[a]\nhi there\n\n---\n\n[rules]\n2 words\n\n---\n\n[docs]\nHI THERE"
    with over_http() as url, closing(Project(tmp_path)) as project:
        project.folder = new_project(tmp_path / "p", "parallel", *FIRST)
        add(project.folder, "rules", "--python")
        add(project.folder, "docs", "--mcp", url, "--tool", "shout")
        remove(project.folder, "b")

        ran = json.loads(project.flow("run", "hi there", "--json").out)
        assert (ran["output_text"], ran["usage"]["nodes"]["docs"]["calls"]) == (expected, 1)
        assert answer_of(project.serve().caller().send("hi there")) == expected


@pytest.mark.slow
def test_a_projects_own_tests_pass_with_them_under_every_merge(tmp_path):
    mixes = [(*FIRST, "c=python:"), (*FIRST, "c=mcp:t@tools"), ("a=python:", "b=python:")]
    shapes = [*({"merge": each} for each in MERGES), *({"template": each} for each in TEMPLATES)]
    chosen = [answers(branches=branches, **shape) for shape in shapes for branches in mixes]
    folders = [write(tmp_path / str(index), each) for index, each in enumerate(chosen)]

    assert_lints(tmp_path)
    for status, report in run_tests_of(folders):
        assert status == 0, report


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        (r"python tools\server.py", ["python", r"tools\server.py"]),
        (r'"C:\Program Files\a.exe" \\host\b', [r"C:\Program Files\a.exe", r"\\host\b"]),
        (r"python my\ server.py 'a\b' \"c", ["python", "my server.py", r"a\b", '"c']),
    ],
)
def test_a_command_keeps_the_backslashes_of_a_path(tmp_path, typed, words):
    project = new_project(tmp_path, "parallel", *FIRST)
    add(project, "docs", "--mcp", typed, "--tool", "t")
    assert runpy.run_path(str(project / "app/config.py"))["DOCS_MCP"].server == tuple(words)
