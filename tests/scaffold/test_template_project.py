"""Projects whose template is another project, in real git repositories."""

import os
import runpy
import shutil
import socket
import subprocess
import time

import pytest

from fanflow.project import RECORD
from fanflow.scaffold.record import read_record
from tests.support.agents import nobody_listening
from tests.support.branches import CONFIG, GRAPH, NODES, add, listed, remove, text_of
from tests.support.commands import child_process
from tests.support.project_tests import assert_lints, run_tests_of
from tests.support.projects import (
    SPEC,
    commit,
    create,
    edit,
    files_in,
    flow_here,
    git,
    released_project,
)

pytestmark = pytest.mark.slow

CARD, WORKFLOW = "app/agent_card.py", ".github/workflows/flow.yml"
PICTURE = b"\x89PNG\r\n\0app/nodes.py\xff"
RULES = '''"""The team's rules."""


def check(output: object) -> None:
    assert output
'''


@pytest.fixture(scope="module")
def made_house(tmp_path_factory):
    branches = [f"--branch={name}=openai:{name}" for name in ("nano", "mini", "big")]
    house = create(tmp_path_factory.mktemp("made") / "house", f"--runtime-spec={SPEC}", *branches)
    (house / "app/rules.py").write_text(RULES)
    edit(house / NODES, "from app import config", "from app import config, rules")
    edit(
        house / NODES,
        '    return {"output"',
        '    rules.check(state["output"])\n    return {"output"',
    )
    edit(house / CONFIG, 'model="big",\n', 'model="big",\n    price=(1, 2),\n')
    edit(house / CARD, 'name="house"', 'name="The house flow"')
    edit(house / "pyproject.toml", '"house-flow"', '"acme-house"')
    edit(house / WORKFLOW, "uv run pytest\n", "uv run pytest\n      - run: ./deploy.sh\n")
    (house / "logo.png").write_bytes(PICTURE)
    (house / "deploy.sh").write_text("#!/bin/sh\n")
    (house / "deploy.sh").chmod(0o755)
    return commit(house)


@pytest.fixture
def house(made_house, tmp_path):
    return shutil.copytree(made_house, tmp_path / "house")


def new(house, name, *options, template="house"):
    args = ("new", name, "--yes", f"--template={template}", f"--runtime-spec={SPEC}", *options)
    return flow_here(*args, cwd=house.parent)


def from_house(house, name="billing", *options, template="house"):
    done = new(house, name, *options, template=template)
    assert done.returncode == 0, done.stderr
    return house.parent / name


def refused(house, *options, template="house"):
    done = new(house, "billing", *options, template=template)
    assert done.returncode and not (house.parent / "billing").exists()
    return done.stderr


def update(project, *options, status=0):
    done = flow_here("update", "--force", f"--runtime-spec={SPEC}", *options, cwd=project)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_a_project_gets_the_committed_edits_under_its_own_name_and_id(house, tmp_path):
    (house / ".env").write_text("KEY=secret\n")
    (house / "uv.lock").write_text("house-flow")
    (house / "CLAUDE.md").symlink_to("AGENTS.md")
    (house / "outside").symlink_to(tmp_path / "private")
    (tmp_path / "private").write_text("secret")
    git("add", "--force", ".env", cwd=house)
    commit(house)
    (house / "draft.md").write_text("secret")
    edit(house / "app/rules.py", "rules", "secret")

    assert "outside is a link" in new(house, "billing").stderr

    project, own = tmp_path / "billing", read_record(house).answers
    files, card = files_in(project), runpy.run_path(str(project / CARD))["CARD"]
    assert files_in(house).keys() - files == {".env", "uv.lock", "outside", "draft.md"}
    assert (files["logo.png"], files["app/rules.py"]) == (PICTURE, RULES.encode())
    assert files["CLAUDE.md"] == files["AGENTS.md"]
    assert os.access(project / "deploy.sh", os.X_OK)
    assert (card.name, card.id) == ("billing", read_record(project).answers.card_id)
    assert b'name = "billing-flow"' in files["pyproject.toml"]
    for text in ("secret", str(tmp_path), own.card_id):
        assert not [path for path in files if text.encode() in files[path]]
    assert read_record(project).source.location == "../house"
    assert git("log", "--all", cwd=project) == ""
    assert update(project) == "The project is up to date.\n"


@pytest.fixture
def served(house, tmp_path):
    """The URL of a bare clone of the house, which git's own daemon serves."""
    git("clone", "--bare", house, tmp_path / "house.git", cwd=tmp_path)
    with nobody_listening() as url:
        port = int(url.rstrip("/").rpartition(":")[2])
    daemon = f"{git('--exec-path', cwd=house).strip()}/git-daemon"
    options = ["--listen=127.0.0.1", f"--port={port}", "--export-all", f"--base-path={tmp_path}"]
    with child_process([daemon, *options], stderr=subprocess.DEVNULL):
        for _ in range(200):
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.05)
        yield f"git://127.0.0.1:{port}/house.git"


def test_two_projects_take_in_a_change_to_the_house_and_keep_their_own(house, served, tmp_path):
    plain, voting = (from_house(house, name, template=served) for name in ("plain", "voting"))
    assert flow_here("merge", "set", "cascade", "--yes", cwd=voting).returncode == 0
    add(plain, "mine", "--python")
    remove(plain, "nano")
    edit(plain / "app/rules.py", "team's", "own")
    edit(house / "app/rules.py", "assert output", "assert output is not None")
    edit(house / GRAPH, "nodes.nano_node,", "nodes.nano_node, timeout=9,")
    edit(house / GRAPH, "nodes.big_node,", "nodes.big_node, timeout=30,")
    add(house, "claude", "--model", "anthropic:haiku")
    (house / "logo.png").write_bytes(PICTURE * 2)
    (house / "deploy.sh").unlink()
    git("push", tmp_path / "house.git", "HEAD", cwd=commit(house))

    for project in (plain, voting):
        assert "warning" not in update(project)
        assert "is not None" in text_of(project, "app/rules.py")
        assert "timeout=30" in text_of(project, GRAPH)
        assert "langchain-anthropic" in text_of(project, "pyproject.toml")
        assert files_in(project)["logo.png"] == PICTURE * 2
        assert not (project / "deploy.sh").exists()
        assert update(project) == "The project is up to date.\n"
    assert listed(plain) == ["mini", "big", "claude", "mine"]
    assert "The own rules" in text_of(plain, "app/rules.py")
    config = runpy.run_path(str(voting / CONFIG))
    assert (config["VOTE"].arbiter, config["CLAUDE_MODEL"].instructions) == (
        "big",
        config["INSTRUCTIONS"],
    )
    assert_lints(tmp_path)
    for status, report in run_tests_of([plain, voting]):
        assert status == 0, report


def test_the_houses_new_merge_reaches_a_project_that_kept_the_old_one(house):
    same, other = from_house(house, "same"), from_house(house, "other", "--merge=first")
    assert flow_here("merge", "set", "cascade", "--yes", cwd=house).returncode == 0
    commit(house)
    before = files_in(other)

    update(same), update(other)

    assert text_of(same, GRAPH) == text_of(house, GRAPH)
    assert read_record(same).answers.arbiter_name == "big"
    assert {p for p, content in files_in(other).items() if content != before[p]} == {RECORD}


def test_what_both_changed_is_a_conflict_that_loses_neither_side(house):
    project = from_house(house)
    for folder in (project, house):
        edit(folder / CONFIG, "(1, 2)", f"(1, {len(folder.name)})")
        (folder / "logo.png").write_bytes(PICTURE + folder.name.encode())
    commit(house)

    assert "app/config.py, logo.png" in update(project, status=1)

    assert "yours\n    price=(1, 7),\n=======\n    price=(1, 5),\n>" in text_of(project, CONFIG)
    files = files_in(project)
    assert (files["logo.png"][-7:], files["logo.png.new"][-5:]) == (b"billing", b"house")


def test_a_source_that_is_gone_changes_nothing_until_it_is_named_or_dropped(house):
    project = from_house(house)
    before, moved = files_in(project), house.rename(house.with_name("moved"))
    assert "cannot be read: there is no such folder" in update(project, status=1)
    assert files_in(project) == before

    (moved / "NEW.md").write_text("New.\n")
    assert "added  NEW.md" in update(project, f"--template={commit(moved)}")
    assert read_record(project).source.location == "../moved"

    update(project, "--template=flow-parallel")
    assert read_record(project).source is None
    assert files_in(project).keys() == {*before, "NEW.md"}


def test_a_rewritten_history_is_merged_as_new_and_a_tag_stays_where_it_is(house):
    git("tag", "v1", cwd=house)
    pinned, project = from_house(house, "pinned", template="house@v1"), from_house(house)
    (house / "NEW.md").write_text("New.\n")
    commit(house)
    assert update(pinned) == "The project is up to date.\n"

    shutil.rmtree(house / ".git")
    commit(house)
    said = update(project)
    assert ("no longer has the commit" in said, "added  NEW.md" in said) == (True, True)


def test_a_house_may_be_a_folder_of_the_projects_own_repository(house, tmp_path):
    shutil.rmtree(house / ".git")
    project = from_house(commit(tmp_path) / "house")
    commit(tmp_path)
    assert update(project) == "The project is up to date.\n"


def test_options_apply_on_top(house):
    edit(
        house / GRAPH,
        "        .node(",
        '        .node("prepare", lambda state: {})\n        .node(',
    )
    graph = text_of(house, GRAPH).replace("(START,", '("prepare",')
    (house / GRAPH).write_text(
        graph.replace(".build()", '.edge(START, "prepare")\n        .build()')
    )
    branches = ["--branch=nano=demo:echo", "--branch=top=openai:top", "--key-env=top=TOP_KEY"]
    task = ["--merge=cascade", "--choices=a,b", "--instructions=Sort.", "--package=billing"]

    project = from_house(commit(house), "billing", *branches, *task)

    config = runpy.run_path(str(project / "billing/config.py"))
    assert (config["NANO_ID"], config["VOTE"].arbiter) == ("demo:echo", "top")
    assert (config["TOP_MODEL"].key_env, config["BIG_MODEL"].price) == ("TOP_KEY", (1, 2))
    assert config["BIG_MODEL"].instructions.startswith("Sort. Reason first")
    assert '.edge("prepare", "top")' in text_of(project, "billing/graph.py")
    assert update(project) == "The project is up to date.\n"
    assert_lints(project)
    [(status, report)] = run_tests_of([project])
    assert status == 0, report


@pytest.mark.parametrize(
    ("option", "place"),
    [("--branch=big=demo:echo", "house: app/config.py:"), ("--merge=vote", "house: app/nodes.py:")],
)
def test_an_option_that_collides_with_an_edit_names_the_place(house, option, place):
    edit(house / NODES, "merge_results(branch_results(state))", "merge_results([])")
    assert place in refused(commit(house), option)


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("https://me:hunter2@git.invalid/house.git", "holds a login"),
        ("https://hunter2@git.invalid/house.git", "holds a login"),
        ("ssh://git:hunter2@git.invalid/house.git", "holds a login"),
        ("ftp://git.invalid/house.git", "not one that can be cloned"),
        ("ext::sh -c touch% ran", "no such folder"),
        ("./nowhere", "no such folder"),
        ("house@v9", 'no branch, tag or commit "v9"'),
        ("house/app", "no committed .fanflow.json"),
        ("paralel", 'did you mean "flow-parallel"'),
    ],
)
def test_a_template_that_cannot_be_used_is_refused(house, template, said):
    error = refused(house, template=template)
    assert (said in error, "hunter2" in error) == (True, False), error


@pytest.mark.parametrize("name", ["..", ".git", ".GIT."])
def test_a_commit_with_a_path_that_leads_out_is_refused(house, name):
    listing = git("ls-tree", "HEAD", cwd=house)
    listing += f"040000 tree {git('rev-parse', 'HEAD:app', cwd=house).strip()}\t{name}\n"
    tree = subprocess.check_output(["git", "mktree"], cwd=house, input=listing, text=True).strip()
    made = git("commit-tree", tree, "-m", "Work", cwd=house).strip()
    assert "could lead out of the project" in refused(house, template=f"house@{made}")


def test_a_card_with_its_name_by_position_still_loads_and_is_named_to_change(house):
    card = f'Card("House", "Does.", id="{read_record(house).answers.card_id}")'
    (house / CARD).write_text(f"from fanflow import Card\n\nCARD = {card}\n")

    assert "give the flow its own name" in new(commit(house), "billing").stderr

    project = house.parent / "billing"
    assert runpy.run_path(str(project / CARD))["CARD"].id == read_record(project).answers.card_id


def test_a_house_from_a_newer_fanflow_is_refused(house):
    edit(house / RECORD, '"version": "', '"version": "1')
    assert "is from fanflow 10." in refused(commit(house))


def test_a_house_from_an_older_fanflow_gives_todays_project_with_its_edits(tmp_path):
    house = released_project(tmp_path / "house", "1b372c0")
    edit(
        house / "triage/nodes.py",
        '    return {"output": state',
        '    print(1)\n    return {"output": state',
    )
    project = from_house(commit(house))
    assert "print(1)" in text_of(project, "triage/nodes.py")
    assert "FakeFlow" in text_of(project, "tests/test_flow.py")

    update(house)
    commit(house)
    before = files_in(project)
    update(project)

    assert {p for p, content in files_in(project).items() if content != before[p]} == {RECORD}
    assert_lints(project)
    [(status, report)] = run_tests_of([project])
    assert status == 0, report


def test_a_new_branch_does_not_get_the_host_that_the_template_has_left(tmp_path):
    house, host = tmp_path / "house", "http://127.0.0.1:9/v1"
    create(house, f"--runtime-spec={SPEC}", "--model=openai:big")
    moved = text_of(house, CONFIG).replace('"big",', f'"big",\n    base_url="{host}",')
    (house / CONFIG).write_text(moved)
    commit(house)

    done = new(house, "billing", "--branch=c")
    assert (done.returncode, "give --base-url URL" in done.stderr) == (2, True)
    assert not (tmp_path / "billing").exists()

    project = from_house(house, "billing", "--branch=c", f"--base-url=c={host}")
    assert runpy.run_path(str(project / CONFIG))["C_MODEL"].base_url == host
