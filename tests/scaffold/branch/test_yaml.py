"""Graph files as people leave them."""

import re

import pytest
import yaml

from fanflow.graphfile.read import read_text
from tests.support.branches import YAML, add, listed, new_project, refusal, remove, rewrite, text_of
from tests.support.projects import edit, files_in

THREE = ["background", "evidence", "risks"]


@pytest.fixture
def project(tmp_path):
    return new_project(tmp_path, "research")


def graph_of(project):
    reading = read_text(text_of(project, YAML).removeprefix("\ufeff"), YAML)
    assert reading.warnings == []
    return reading.outline


def dumped(**style):
    return lambda text: yaml.safe_dump(yaml.safe_load(text), sort_keys=False, **style)


HABITS = {
    "comments": lambda text: re.sub(r"(?m)(?<=.)$", "  # 한국어 - [a], b 😀", text),
    "crlf and a bom": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "block style": dumped(default_flow_style=False),
    "flow style": dumped(default_flow_style=True, width=60),
    "quotes": dumped(default_style="'", indent=4),
    "no last newline": lambda text: text.partition("\n\nfinalize:")[0],
    "spaced nodes": lambda text: text.replace("\n  - id", "\n\n  - id"),
    "a block of text last": lambda text: text.replace(
        "[risks_notes, note_count]\n", "[risks_notes, note_count]\n    prompt: |\n      # 가\n\n"
    ).replace('    prompt: "Follow', '    # "Follow'),
    "an empty field last": lambda text: text.replace(
        "[risks_notes, note_count]\n", "[risks_notes, note_count]\n    timeout:\n\n  # Then:\n"
    ),
    "anchors": lambda text: text.replace("[research_plan]", "*plan").replace(
        "*plan", "&plan [research_plan]", 1
    ),
}


@pytest.mark.parametrize("habit", HABITS)
def test_add_only_inserts_and_remove_undoes_it(project, habit):
    rewrite(project, YAML, HABITS[habit])
    before = files_in(project)

    add(project, "on", "--agent", 'id: "a" #1', "--weight", "0.5")

    after = iter((project / YAML).read_bytes())
    assert all(byte in after for byte in before[YAML])
    graph = graph_of(project)
    node = graph.nodes["on"]
    assert (node.agent, node.weight, node.reads_state) == ('id: "a" #1', 0.5, ["research_plan"])
    assert node.writes_state == ["on_notes", "note_count"]
    assert graph.nodes["merge"].reads_state[-1] == "on_notes"
    remove(project, "on")
    assert files_in(project) == before
    remove(project, "background")
    assert listed(project) == THREE[1:]
    assert "background_notes" not in text_of(project, YAML)


def test_a_ninth_branch_is_refused_with_the_formats_own_error(tmp_path):
    project = new_project(tmp_path, "research", *"abcdefgh")

    said = refusal(project, "add", "ninth", "--yes")

    assert said.startswith('error PARALLEL_BRANCH_LIMIT_EXCEEDED: group "research" has 9 branches')
    line = int(re.search(r"graph.yaml:(\d+)", said)[1])
    assert "branches: [a, " in text_of(project, YAML).splitlines()[line - 1]


def test_a_group_keeps_two_branches(project):
    remove(project, "risks")
    assert "PARALLEL_TOO_FEW_BRANCHES" in refusal(project, "remove", "evidence", "--yes")


def test_branches_that_share_one_list_share_it_with_the_new_one(project):
    rewrite(project, YAML, lambda text: re.sub(r"  (evidence|risks)_notes:.*\n", "", text))
    rewrite(project, YAML, lambda text: text.replace(", evidence_notes, risks_notes", ""))
    rewrite(project, YAML, lambda text: re.sub(r"\w+_notes", "notes", text))

    add(project, "web")
    remove(project, "risks")

    assert graph_of(project).nodes["web"].writes_state == ["notes", "note_count"]
    assert graph_of(project).nodes["merge"].reads_state == ["notes"]


def test_every_way_into_the_group_leads_to_the_new_branch(project):
    edit(project / YAML, "[finalize, revise]", "[finalize, revise, again]")
    edges = "".join(f"  - {{from: judge, to: {n}, when: judge.route == again}}\n" for n in THREE)
    edit(project / YAML, "  - {from: revise", f"{edges}  - {{from: revise")

    add(project, "web")

    ways = [(edge.source, edge.route) for edge in graph_of(project).edges_to["web"]]
    assert ways == [("plan", None), ("judge", "again")]


def test_a_list_that_an_anchor_shares_is_left_to_the_user(project):
    edit(project / YAML, "reads_state: [background_", "reads_state: &all [background_")
    edit(project / YAML, "    kind: judge\n", "    kind: judge\n    reads_state: *all\n")

    said = refusal(project, "add", "web", "--yes")

    assert "`reads_state` cannot be edited safely" in said
    assert "- {from: plan, to: web}\n" in said
    assert "web_notes: {type: list, merge: append_list}\n" in said
    assert 'Take out "risks", "risks_notes"' in refusal(project, "remove", "risks", "--yes")


def test_a_faulty_file_and_a_name_that_is_taken_are_refused(project):
    assert "already a node's name" in refusal(project, "add", "Judge", "--yes", status=2)
    edit(project / YAML, "  note_count:", "  web_notes: {type: list}\n  note_count:")
    assert '"web_notes" is taken' in refusal(project, "add", "web", "--yes")
    edit(project / YAML, "    join: merge", "\tjoin: merge")
    assert "indented with a tab" in refusal(project, "add", "docs", "--yes")
