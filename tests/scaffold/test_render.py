"""Generated code, held to the checks that its own pyproject.toml sets up."""

import shutil
from dataclasses import replace

import pytest

from fanflow.scaffold.catalog import MERGES, TEMPLATES
from tests.support.project_tests import assert_lints, assert_types_check, run_tests_of
from tests.support.projects import answers, edit, write

AWKWARD = 'It\'s "quoted" {x} \\ \n 시장조사 🎉 ' * 5
REAL_AGENTS = ("Web=http://agents.invalid/web", "no=team/docs", "messages=ollama:llama3.2")
CODE = ("own=python:", "files=mcp:read@npx -y 'some server'", "docs=mcp:find@http://tools.invalid")


def with_names_of(lengths, template, callee):
    names = ["x" * length for length in lengths][: TEMPLATES[template].max_branches]
    typed = [f"{name}={callee}" for name in names]
    chosen = answers(AWKWARD[:40], template=template, branches=typed, description=AWKWARD)
    weights = (1, 0.25, 3.0, 1e21)
    return chosen.with_branches(
        replace(branch, weight=weights[index % 4]) for index, branch in enumerate(chosen.branches)
    )


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    """Each template as it comes, with models, and with real agents beside a model."""
    root = tmp_path_factory.mktemp("projects")
    kinds = {
        "registry": {"runtime_source": "registry"},
        "local": {"runtime_source": "local", "provider": "anthropic"},
        "mixed": {"branches": REAL_AGENTS},
        "coded": {"branches": (REAL_AGENTS[0], *CODE)},
    }
    return {
        (template, kind): write(root / f"{template}-{kind}", answers(template=template, **request))
        for template in TEMPLATES
        for kind, request in kinds.items()
    }


@pytest.mark.slow
def test_generated_code_passes_ruff(projects):
    assert_lints(projects["flow-parallel", "local"].parent)


@pytest.mark.slow
def test_32_branches_with_long_names_and_awkward_text_pass_ruff(tmp_path):
    for template in TEMPLATES:
        write(tmp_path / template, with_names_of(range(64, 0, -2), template, "시장/" * 10))
    write(tmp_path / "models", with_names_of(range(1, 64, 2), "flow-route", "ollama:llama3.2"))
    assert_lints(tmp_path)


@pytest.mark.slow
def test_every_length_of_name_passes_ruff(tmp_path):
    callees = ("demo:echo", "ollama:llama3.2", "it's/" * 8, '"한글"' * 15, "x" * 95, "python:")
    callees += ("mcp:find@tools --fast", f"mcp:{'t' * 70}@{'tools ' * 9}", f"mcp:t@{'word ' * 30}")
    for template in TEMPLATES:
        for index, callee in enumerate(callees):
            for lengths in (range(1, 33), range(33, 65)):
                chosen = with_names_of(lengths, template, callee)
                write(tmp_path / f"{template}-{index}-{lengths.start}", chosen)
    assert_lints(tmp_path)


@pytest.mark.slow
def test_generated_code_passes_strict_mypy(projects, tmp_path, tmp_path_factory):
    kinds = [(template, merge) for template in ("parallel", "route") for merge in MERGES]
    merging = [answers(template=each, merge=merge, provider="openai") for each, merge in kinds]
    root = tmp_path_factory.mktemp("merges")
    folders = [*projects.values(), *(write(root / str(n), each) for n, each in enumerate(merging))]
    assert_types_check(folders, tmp_path)


HAND_ADDED = """

async def own_node(state: FlowState) -> Update:
    return tagged("own", await call_agent("http://agents.invalid/own", "Where to?"))
"""
RESULTS = "branch_results(state)"
FAULTS = [
    ("flow-parallel", "nodes.py", RESULTS, f"{RESULTS}[1:]"),
    ("flow-parallel", "nodes.py", RESULTS, f"each for each in {RESULTS} if not each.error"),
    ("flow-sequential", "nodes.py", "NO_ID, build_agent_context(state)", "NO_ID, 'Where to?'"),
    ("flow-route", "nodes.py", "[*chosen, *standbys] if chosen else list", "list"),
    ("flow-map", "nodes.py", RESULTS, f"{RESULTS}[::-1]"),
    ("flow-research", "graph.yaml", "web_notes, no_notes", "web_notes"),
]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mixed", "registry", "local", "coded"])
def test_the_projects_own_tests_pass_offline_with_a_sync_or_async_graph(projects, kind, tmp_path):
    folders = [shutil.copytree(projects[each, kind], tmp_path / each) for each in TEMPLATES]
    for template in ("flow-parallel", "flow-research") if kind == "mixed" else ():
        edit(tmp_path / template / "app/graph.py", "def build_graph", "async def build_graph")

    for status, report in run_tests_of(folders):
        assert status == 0, report


@pytest.mark.slow
def test_the_projects_own_tests_catch_faults_and_cover_a_hand_added_branch(projects, tmp_path):
    folders = []
    for template, name, old, new in FAULTS:
        folders.append(shutil.copytree(projects[template, "mixed"], tmp_path / str(len(folders))))
        edit(folders[-1] / "app" / name, old, new)
    grown = shutil.copytree(projects["flow-parallel", "registry"], tmp_path / "grown")
    edit(
        grown / "app/nodes.py", "from app import config\n", f"from app import config\n{HAND_ADDED}"
    )
    lines = '.node("own", nodes.own_node).edge(START, "own").edge("own", "merge")'
    edit(grown / "app/graph.py", ".build()", f"{lines}.build()")

    folders.append(shutil.copytree(grown, tmp_path / "forgetful"))
    edit(folders[-1] / "app/nodes.py", '"Where to?"', '"Anything."')

    *broken, (status, report) = run_tests_of([*folders, grown])

    assert [status for status, _ in broken] == [pytest.ExitCode.TESTS_FAILED] * len(folders)
    assert status == 0, report


ASKING = "    reply = await call_agent(config.WEB_ID"
OWN_MERGE = '{"output": {"output_text": max(each.text for each in branch_results(state))}}'


@pytest.mark.slow
def test_after_a_harmful_edit_they_fail_and_say_why(projects, tmp_path):
    voting = write(tmp_path / "voting", answers(merge="vote", branches=REAL_AGENTS))
    python = [projects[each, "mixed"] for each in TEMPLATES if TEMPLATES[each].language == "python"]
    edits = [
        *((each, "nodes.py", ASKING, f"    undefined\n{ASKING}", "NameError") for each in python),
        (voting, "nodes.py", f"config.VOTE.merge({RESULTS})", OWN_MERGE, "assert"),
        (voting, "nodes.py", ASKING, f"    x\n{ASKING}", "the branch web failed, at app/nodes.py:"),
        (python[0], "nodes.py", 'state["output"]', "1 / 0", "ZeroDivisionError"),
        (python[0], "graph.py", '"no", "merge"', '"no", "merg"', 'did you mean "merge"?'),
        (projects["flow-research", "mixed"], "graph.yaml", "to: judge", "to: jude", "did you mean"),
    ]
    folders = []
    for project, name, old, new, _ in edits:
        folders.append(shutil.copytree(project, tmp_path / str(len(folders))))
        edit(folders[-1] / "app" / name, old, new)

    for (status, report), (*_, advice) in zip(run_tests_of(folders), edits, strict=True):
        said = "\n".join(line for line in report.splitlines() if line.startswith("E "))
        assert (status != 0, advice in said) == (True, True), report
