"""A newer fanflow is played by an edited copy of the templates."""

import re
import shutil
from codecs import BOM_UTF8

import pytest

from fanflow.scaffold import render
from fanflow.scaffold.changes import apply
from fanflow.scaffold.record import RECORD
from fanflow.scaffold.update import plan_update
from tests.support.projects import SPEC, create, edit, files_in, files_without_id

MERGE = "def merge_node(state: FlowState) -> Update:\n"


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    return create(tmp_path_factory.mktemp("old") / "my-flow", "--runtime-spec", SPEC)


@pytest.fixture
def project(untouched, tmp_path):
    return shutil.copytree(untouched, tmp_path / "my-flow")


@pytest.fixture
def shared(tmp_path, monkeypatch):
    copy = shutil.copytree(render.TEMPLATE_ROOT, tmp_path / "templates")
    monkeypatch.setattr(render, "TEMPLATE_ROOT", copy)
    return copy / "_shared"


def update(project, spec=SPEC):
    plan = plan_update(project, spec)
    apply(project, plan.changes)
    return plan


def test_an_untouched_project_becomes_what_a_new_one_would_be(project, shared, tmp_path):
    edit(shared / "merges/collect.jinja", MERGE, f"{MERGE}    # New.\n")
    (shared / "project/NEW.md.jinja").write_text("About {{ name }}\n")
    (shared / "project/Dockerfile.jinja").unlink()

    plan = update(project)

    assert plan.outcomes == {"Dockerfile": "removed", "NEW.md": "added", "app/nodes.py": "updated"}
    assert files_without_id(project) == files_without_id(
        create(tmp_path / "a/my-flow", "--runtime-spec", SPEC)
    )
    assert update(project).changes == []


def test_edits_and_hand_added_branches_survive(project, shared):
    nodes = project / "app/nodes.py"
    own = "async def mine(state):  # 내 것\n    return tagged('mine', 'hi')\n\n\n"
    edit(nodes, "async def agent_b_node", f"{own}async def agent_b_node")
    edit(nodes, "config.AGENT_A_ID,", "config.OTHER,")
    expected = nodes.read_text().replace(MERGE, f"{MERGE}    # New.\n")
    edit(shared / "merges/collect.jinja", MERGE, f"{MERGE}    # New.\n")

    assert update(project).outcomes == {"app/nodes.py": "updated"}
    assert nodes.read_text() == expected


@pytest.mark.parametrize("keeps_comment", [True, False])
def test_a_reworded_comment_does_not_conflict_with_the_code_below_it(
    project, shared, keeps_comment
):
    nodes = project / "app/nodes.py"
    edit(nodes, 'return {"output": state["output"]}', "return mine(state)")
    if not keeps_comment:
        nodes.write_text(re.sub(r"    #.*\n", "", nodes.read_text()))
    expected = nodes.read_text().replace("Your own rules", "Rules")
    edit(shared / "nodes.py.jinja", "Your own rules", "Rules")

    assert "conflict" not in update(project).outcomes.values()
    assert nodes.read_text() == expected


def test_reworded_comments_and_docstrings_do_not_conflict_with_a_replaced_file(project, shared):
    (project / "tests/test_flow.py").write_text("def test_mine(): ...\n")
    edit(shared / "test_flow.py.jinja", "The whole flow", "All of the flow")
    edit(shared / "merges/collect.jinja", "    *failing,", "    # Some fail.\n    *failing,")

    assert update(project).outcomes == {}


def test_a_deleted_file_stays_deleted_through_two_updates(project, shared):
    (project / "Dockerfile").unlink()
    for old, new in (("3.13", "3.14"), ("3.14", "3.15")):
        edit(shared / "project/Dockerfile.jinja", old, new)
        assert update(project).outcomes == {}
    assert not (project / "Dockerfile").exists()


def test_an_edited_file_that_the_template_dropped_is_kept(project, shared):
    edit(project / "Dockerfile", "3.13", "3.12")
    (shared / "project/Dockerfile.jinja").unlink()

    assert "no longer has Dockerfile" in update(project).warnings[0]
    assert "3.12" in (project / "Dockerfile").read_text()


def test_a_conflict_gets_markers_once(project, shared):
    edit(project / "Dockerfile", "3.13", "3.12")
    edit(shared / "project/Dockerfile.jinja", "3.13", "3.14")

    assert update(project).outcomes == {"Dockerfile": "conflict"}
    assert (
        "<<<<<<< yours\nFROM python:3.12 AS build\n=======\nFROM python:3.14 AS build\n>>>>>>> new"
    ) in (project / "Dockerfile").read_text()
    assert update(project).changes == []


def test_a_new_template_file_does_not_overwrite_the_users_own(project, shared):
    (project / "NEW.md").write_text("mine\n")
    (shared / "project/NEW.md.jinja").write_text("theirs\n")

    assert update(project).outcomes == {"NEW.md": "conflict"}
    assert "mine\n=======\ntheirs" in (project / "NEW.md").read_text()


def test_crlf_and_a_bom_are_kept_and_do_not_conflict(project, shared, tmp_path):
    def as_on_windows(files):
        return {path: BOM_UTF8 + text.replace(b"\n", b"\r\n") for path, text in files.items()}

    for path, content in as_on_windows(files_in(project)).items():
        (project / path).write_bytes(content)
    edit(shared / "nodes.py.jinja", "What each node does.", "The nodes.")
    update(project)

    fresh = create(tmp_path / "a/my-flow", "--runtime-spec", SPEC)
    assert files_without_id(project) == as_on_windows(files_without_id(fresh))


def test_a_file_that_cannot_hold_markers_stays_with_the_templates_beside_it(project, shared):
    readme = project / "README.md"
    readme.write_text(readme.read_text(), encoding="utf-16")
    before = readme.read_bytes()
    edit(shared / "project/README.md.jinja", "Deploying", "Shipping")

    assert update(project).outcomes == {"README.md": "conflict", "README.md.new": "added"}
    assert readme.read_bytes() == before
    assert "Shipping" in (project / "README.md.new").read_text()


def test_the_reference_moves_and_keeps_extras_and_neighbours(project):
    pyproject = project / "pyproject.toml"
    edit(pyproject, '"fanflow @', '"fanflow[postgres] @')
    edit(pyproject, '@v1",\n', '@v1",\n    "httpx",\n')
    expected = pyproject.read_text().replace("@v1", "@v2")

    assert update(project, SPEC.replace("@v1", "@v2")).outcomes == {"pyproject.toml": "updated"}
    assert pyproject.read_text() == expected
    assert "@v1" not in (project / RECORD).read_text()


def test_extras_that_came_with_the_option_are_kept_too(project):
    update(project, SPEC.replace("fanflow @", "fanflow[temporal] @"))
    update(project, "fanflow @ https://h.example/new.whl")

    assert '"fanflow[temporal] @ https://h.example/n' in (project / "pyproject.toml").read_text()


def test_a_reference_that_cannot_be_found_is_left_with_a_warning(project):
    edit(project / "pyproject.toml", SPEC, "fanflow")

    plan = update(project, "fanflow @ https://h.example/new.whl")

    assert plan.outcomes == {}
    assert '"fanflow @ https://h.example/new.whl" by hand' in plan.warnings[0]


def test_a_copy_of_unknown_origin_leaves_the_reference(project, monkeypatch):
    monkeypatch.setattr("fanflow.scaffold.update.this_copy", lambda: None)
    assert update(project, None).changes == []
