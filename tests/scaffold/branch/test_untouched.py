"""On a project that nobody has edited, `flow new` says what the result must be."""

import shutil

import pytest

from fanflow.scaffold import render
from fanflow.scaffold.catalog import TEMPLATES
from fanflow.scaffold.changes import apply
from fanflow.scaffold.record import RECORD
from fanflow.scaffold.update import plan_update
from tests.support.branches import GRAPH, NODES, add, merged, new_project, remove, rewrite, text_of
from tests.support.project_tests import run_tests_of
from tests.support.projects import SPEC, edit, files_in, files_without_id

LONG = "n" * 64


@pytest.mark.parametrize("template", TEMPLATES)
def test_add_gives_what_creation_would_and_remove_undoes_it(tmp_path, template):
    project = new_project(tmp_path / "grown", template)
    before = files_in(project)
    model = "ollama:llama3.2" if TEMPLATES[template].needs_model else "openai:big"
    more = {"no": "http://127.0.0.1:9/it's", LONG: model}

    for name, callee in more.items():
        add(project, name, "--agent", callee)

    asked = [*TEMPLATES[template].branches, *map("=".join, more.items())]
    assert files_without_id(project) == files_without_id(
        new_project(tmp_path / "made", template, *asked)
    )
    for name in more:
        remove(project, name)
    assert files_in(project) == before


def test_removing_the_first_step_and_only_agent_gives_what_creation_would(tmp_path):
    template, models = "sequential", ["b=openai:big", "c=anthropic:small"]
    project = new_project(tmp_path / "grown", template, "a=demo:echo", models[0])

    add(project, "c", "--agent", "anthropic:small")
    remove(project, "a")

    assert files_without_id(project) == files_without_id(
        new_project(tmp_path / "made", template, *models)
    )


@pytest.mark.slow
def test_the_projects_own_tests_pass_and_exercise_the_new_branch(project, tmp_path_factory):
    add(project, "newcomer", "--model", "llama3.2")
    broken = shutil.copytree(project, tmp_path_factory.mktemp("broken") / "p")
    if (broken / NODES).exists():
        edit(broken / NODES, 'tagged("newcomer", reply)', 'tagged("newcomer", "")')
    else:
        edit(broken / "app/graph.yaml", ", newcomer_notes]", "]")

    (status, report), (status_if_broken, _) = run_tests_of([project, broken])

    assert (status, status_if_broken) == (0, pytest.ExitCode.TESTS_FAILED), report


def test_a_heavier_branch_is_merged_first(project):
    add(project, "heavy", "--weight", "2.5")
    assert merged(project) == ["heavy", "agent_a", "agent_b"]


def test_update_brings_in_changes_made_to_the_templates_before_an_add(
    project, tmp_path, monkeypatch
):
    templates = shutil.copytree(render.TEMPLATE_ROOT, tmp_path / "templates")
    edit(
        templates / "_shared/merges/collect.jinja",
        "    return merge_",
        "    # New.\n    return merge_",
    )
    edit(templates / "_shared/branch.jinja", "    return tagged", "    # Tag.\n    return tagged")
    monkeypatch.setattr(render, "TEMPLATE_ROOT", templates)
    rewrite(project, GRAPH, lambda text: text.replace('"merge"', '"collect"'))
    edit(project / GRAPH, 'node_kind="collect"', 'node_kind="merge"')
    add(project, "web")
    remove(project, "agent_a")

    plan = plan_update(project, SPEC)
    apply(project, plan.changes)

    assert plan.outcomes == {NODES: "updated"}
    assert text_of(project, NODES).count("# New.") == 1
    assert text_of(project, NODES).count("# Tag.") == 2
    assert merged(project) == ["agent_b", "web"]


def test_a_record_keeps_its_line_endings(project):
    rewrite(project, RECORD, lambda text: text.replace("\n", "\r\n"))
    add(project, "web")
    assert '"name": "web",\r\n' in text_of(project, RECORD)


def test_a_project_needs_no_record(project):
    (project / RECORD).unlink()
    add(project, "web")
    assert merged(project) == ["agent_a", "agent_b", "web"]
    assert not (project / RECORD).exists()
