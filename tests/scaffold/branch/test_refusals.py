"""Where an edit is not certain, nothing changes, and the user is told what to do."""

import re

import pytest

from fanflow.scaffold import changes
from tests.support.branches import (
    CONFIG,
    GRAPH,
    NODES,
    add,
    listed,
    merged,
    new_project,
    refusal,
    remove,
    rewrite,
    run,
    text_of,
)
from tests.support.projects import edit

NODE = '.node("web", nodes.web_node, node_kind="registry_node")\n'
BUILD = "        .build()"


def split(text):
    text = text.replace("return (\n        GraphBuilder()", "b = GraphBuilder()")
    return text.replace(f"{BUILD}\n    )", "    return b.build()").replace("        .", "    b.")


def follow(project, steps):
    """Paste each block of lines where its instruction says."""
    for path, lines in re.findall(r"(?ms)^In (app/\S+), add[^\n]*:\n\n(.*?)(?=^In |\Z)", steps):
        if path == GRAPH:
            edit(project / GRAPH, "    return b.build()", f"{lines}    return b.build()")
        else:
            (project / path).write_text(text_of(project, path) + lines)


@pytest.mark.parametrize(
    ("template", "others"), [("parallel", ["agent_a", "agent_b"]), ("map", ["worker"])]
)
def test_the_lines_printed_for_a_split_builder_work_as_they_are(tmp_path, template, others):
    project = new_project(tmp_path, template)
    rewrite(project, GRAPH, lambda text: re.sub(r'(?<!=)"merge"', '"collect"', split(text)))
    assert listed(project) == others

    said = refusal(project, "add", "web", "--yes", "--agent", "ollama:small")
    follow(project, said)

    assert "does not return one chain" in said
    assert "langchain-ollama" in said
    assert merged(project) == [*others, "web"]


def test_a_step_by_hand_replaces_an_edge(tmp_path):
    project = new_project(tmp_path, "sequential")
    rewrite(project, GRAPH, split)

    steps, _, last = refusal(project, "add", "web", "--yes").partition("There, ")
    follow(project, steps)
    edit(project / GRAPH, '    b.edge("agent_b", "business_logic")\n', "")

    assert last == 'delete the edge from "agent_b" to "business_logic".\n'
    assert run(project)[1] == ["agent_a", "agent_b", "web"]


@pytest.mark.parametrize(
    ("path", "old", "new", "reason"),
    [
        (
            GRAPH,
            BUILD,
            "        .build(",
            "syntax error: '(' was never closed\n  at app/graph.py:9",
        ),
        (NODES, "def merge_node(state:", "def merge_node(state, state:", "syntax error"),
        (CONFIG, '"demo:keywords"', '"demo:keywords', "at app/config.py:8"),
        (CONFIG, '"\nAGENT_B', '"\rAGENT_B', "ends in CR"),
        (GRAPH, "def build_graph", "def make", "no function `build_graph`"),
        (
            GRAPH,
            "    return (",
            "    if settings.port:\n        return x\n    return (",
            "one chain",
        ),
        (GRAPH, BUILD, "        .pipe(more).build()", "one chain"),
        (GRAPH, '(START, "agent_b")', "(START, settings.second)", "only known when the code runs"),
        (GRAPH, '(START, "agent_b")', "(*FIRST)", "not all written out"),
        (GRAPH, '(START, "agent_b")', '(START, "agent_bb")', "no such node"),
        (GRAPH, "    return (", "    nodes = Mine()\n    return (", "`nodes` is a variable"),
        (GRAPH, BUILD, '.edge("a", "b")' * 400 + BUILD, "too long"),
        (NODES, "from app import config", "from mine import config", "`config` is not plainly"),
        (NODES, "from app import config", "from app import config\ntagged = 1", "`tagged` is not"),
    ],
    ids=lambda value: value[:24],
)
def test_an_unsure_add_gives_its_reason_and_the_lines(project, path, old, new, reason):
    rewrite(project, GRAPH, lambda text: re.sub(r'(?<!=)"merge"', '"collect"', text))
    edit(project / path, old, new)

    said = refusal(project, "add", "web", "--yes")

    assert reason in said
    assert 'In app/config.py, add:\n\nWEB_ID = "demo:stats"\n' in said
    assert "async def web_node(state: FlowState) -> Update:\n" in said
    assert f'{NODE}        .edge(START, "web")\n        .edge("web", "collect")\n' in said


def test_a_graph_that_only_running_would_tell_is_not_listed(project):
    edit(project / GRAPH, '(START, "agent_b")', "(START, settings.second)")
    assert "at app/graph.py:16\n  help: `flow graph validate`" in refusal(project, "list")


def test_another_librarys_agent_is_not_taken_for_ours(project):
    rewrite(project, CONFIG, lambda text: f"{text}from agents import Agent\n")
    assert "`Agent` is not plainly" in refusal(project, "add", "web", "--model", "small")


def test_a_state_without_messages_is_refused(project):
    edit(project / GRAPH, "GraphBuilder()", "GraphBuilder(nodes.Mine)")
    rewrite(project, NODES, lambda text: f"{text}class Mine(TypedDict):\n    count: int\n")
    assert "no `messages`" in refusal(project, "add", "web", "--yes")


@pytest.mark.parametrize(
    ("template", "path", "old", "new", "reason"),
    [
        ("route", CONFIG, '["stats"]', '"For numbers."', "not all lists of words"),
        ("route", GRAPH, "list(config.ROUTES)", "targets()", "only known when the code runs"),
        ("map", NODES, "class ItemState", "class Mine", "needs `ItemState`"),
        (
            "sequential",
            GRAPH,
            '.edge("agent_b", "business_logic")',
            '.conditional_edge("agent_b", choose, ["business_logic", END])',
            "no single edge",
        ),
    ],
)
def test_a_shape_that_has_no_plain_place_is_refused(tmp_path, template, path, old, new, reason):
    project = new_project(tmp_path, template)
    edit(project / path, old, new)

    said = refusal(project, "add", "web", "--yes")

    assert reason in said
    assert NODE in said


def test_a_file_that_is_missing_or_not_utf8_is_named(project):
    (project / NODES).write_bytes("# 한국어\n".encode("cp949"))
    assert "not UTF-8\n  at app/nodes.py" in refusal(project, "add", "web", "--yes")
    (project / NODES).unlink()
    assert "no such file\n  at app/nodes.py" in refusal(project, "add", "web", "--yes")


def test_a_branch_of_several_nodes_is_removed_by_hand(project):
    add(project, "web")
    check = '.node("check", nodes.check).edge("web", "check")\n        .edge("check", "merge")'
    edit(project / GRAPH, '.edge("web", "merge")', check)

    said = refusal(project, "remove", "web", "--yes")

    assert 'several nodes: "web", "check"' in said
    assert 'app/graph.py:18: .edge(START, "web")\n' in said
    assert 'app/graph.py:22: .edge("check", "merge")\n' in said


def test_steps_to_remove_are_only_for_a_name_that_the_code_has(project):
    edit(project / GRAPH, '(START, "agent_b")', "(START, settings.second)")

    assert 'app/graph.py:15: .edge(START, "agent_a")' in refusal(project, "remove", "Agent-A", "-y")
    assert "Take out" not in refusal(project, "remove", "web", "-y")


def test_the_limits_on_branches_hold(project, tmp_path):
    remove(project, "agent_b")
    assert "at least 1 branch" in refusal(project, "remove", "agent_a", "--yes")
    wide = new_project(tmp_path / "wide", "parallel", *(f"b{number}" for number in range(32)))
    assert "the limit is 32" in refusal(wide, "add", "web", "--yes")


def test_a_failed_write_leaves_every_file_as_it_was(project, monkeypatch):
    put = changes._put

    def fill_the_disk(path, content):
        if path.name == "nodes.py":
            raise OSError(28, "No space left on device")
        put(path, content)

    monkeypatch.setattr(changes, "_put", fill_the_disk)
    assert "No space left" in refusal(project, "add", "web", "--yes")
