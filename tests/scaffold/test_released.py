"""Projects that an earlier release created, in the hands of this one."""

import json
import re
import runpy
from codecs import BOM_UTF8

import pytest

from fanflow.project import NEW_ID_PREFIX, RECORD
from tests.support.branches import add, refusal, remove
from tests.support.project_tests import assert_lints, run_tests_of
from tests.support.projects import SPEC, commit, edit, files_in, flow_here, released_project

CARD = "triage/agent_card.py"
HEAD = '"""The card."""\n\nfrom fanflow import Card\n\n'


@pytest.fixture
def project(tmp_path):
    return released_project(tmp_path / "triage", "1b372c0")


def update(project, *options):
    done = flow_here("update", "--force", "--runtime-spec", SPEC, *options, cwd=project)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def card_of(project):
    return runpy.run_path(str(project / CARD))["CARD"]


def test_an_update_gives_each_project_a_stable_id_that_is_not_a_new_flows(project, tmp_path):
    other, before = released_project(tmp_path / "other", "1b372c0"), files_in(project)
    assert '+    id="' in update(project, "--dry-run")
    assert files_in(project) == before

    update(project)
    update(other)

    assert not card_of(project).id.startswith(NEW_ID_PREFIX)
    assert card_of(project).id != card_of(other).id
    assert update(project) == "The project is up to date.\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_the_id_arrives_with_no_conflict_on_a_card_whose_every_line_was_edited(project, ending):
    fields = (
        '    name="분류",\n    description="Sorts.",\n    version="2.0",\n    skills=[],  # None.\n'
    )
    (project / CARD).write_text(f"{HEAD}CARD = Card(\n{fields})\n", "utf-8-sig", newline=ending)
    before = (project / CARD).read_bytes()

    update(project)

    after = (project / CARD).read_bytes()
    added = rb'    # Keeps .*%b    id="%b",%b' % tuple(
        each.encode() for each in (ending, card_of(project).id, ending)
    )
    assert after.startswith(BOM_UTF8)
    assert re.sub(added, b"", after) == before


@pytest.mark.parametrize(
    "call",
    [
        'Card("Triage")',
        'Card("Triage", "Sorts.", version="2")',
        'Card(\n    name="Triage", description="Sorts."\n)',
        'Card(\n    "Triage"  # For now.\n)',
    ],
)
def test_a_card_of_any_layout_gets_its_id_and_stays_formatted(project, call):
    (project / CARD).write_text(f"{HEAD}CARD: Card = {call}\n")

    update(project)

    assert (card_of(project).name, len(card_of(project).id)) == ("Triage", 16)
    assert_lints(project)


def test_an_id_that_the_user_wrote_or_changed_is_kept(project, tmp_path):
    edit(project / CARD, "    version=", '    id="mine",\n    version=')
    changed = released_project(tmp_path / "changed", "1b372c0")
    update(changed)
    edit(changed / CARD, card_of(changed).id, "mine")

    for each in (project, changed):
        update(each)
        assert card_of(each).id == "mine"


@pytest.mark.parametrize(
    "code", ["CARD = Card(**fields())", "CARD = make_card()", "from house import CARD"]
)
@pytest.mark.slow
def test_a_card_that_cannot_be_edited_is_left_with_the_step_to_take(project, code):
    (project / CARD).write_text(f"{HEAD}{code}\n")

    assert re.search(r'add id="[0-9a-f]{16}" by hand', update(project))
    assert (project / CARD).read_text() == f"{HEAD}{code}\n"


def test_a_branch_leaves_the_record_to_the_projects_own_fanflow_and_the_id_to_the_update(project):
    before = files_in(project)
    add(project, "more")
    stored = json.loads((project / RECORD).read_bytes())
    assert (stored["format"], [*stored]) == (1, ["format", "answers", "files"])
    assert "card_id" not in stored["answers"]
    remove(project, "more")
    assert files_in(project) == before

    add(project, "more")
    update(project)
    assert card_of(project).id


def test_the_first_releases_project_takes_a_branch_only_once_it_is_updated(tmp_path):
    project = released_project(tmp_path, "9d5814c")
    assert "run `flow update` first" in refusal(project, "add", "more", "--yes")
    update(project)
    add(project, "more")


@pytest.mark.parametrize(
    "command", ["update --force", "branch add more --yes", "branch remove web --yes"]
)
def test_a_project_from_a_newer_version_is_refused_untouched(project, command):
    edit(project / RECORD, '"format": 1', '"format": 2, "version": "10.0"')
    before = files_in(project)

    done = flow_here(*command.split(), cwd=project)

    assert (done.returncode, "is from fanflow 10.0" in done.stderr) == (1, True)
    assert files_in(project) == before


def test_ignore_files_keep_both_sides_and_a_committed_env_file_is_named(project):
    edit(project / ".gitignore", ".env\n", ".env\nsecrets/\n")
    (project / "triage/.env.local").write_text("KEY=secret\n")

    said = update(commit(project))

    assert re.findall(r"git already has (\S+):", said) == ["triage/.env.local"]
    assert {"secrets/", ".env*"} <= set((project / ".gitignore").read_text().split())


OWN_FILE = """from test_flow import branches


def test_more() -> None:
    assert branches()
"""
OWN_TEST = """

@describes("my own rule")
def test_mine() -> None:
    with fake_agents(default="yes"):
        assert answer_in(ask(QUESTION)).text
"""


@pytest.mark.slow
def test_updated_projects_pass_their_own_checks(project, tmp_path):
    first = released_project(tmp_path / "first", "9d5814c")
    edit(project / "triage/nodes.py", '{"output": state["output"]}', "{}")
    tests = project / "tests/test_flow.py"
    tests.write_text(
        tests.read_text().replace("assert merged.text ==", "assert merged.text.strip() ==")
        + OWN_TEST
    )
    (project / "tests/test_more.py").write_text(OWN_FILE)
    for each in (first, project):
        update(each)

    assert tests.read_text().endswith(OWN_TEST)
    assert_lints(tmp_path)
    for status, report in run_tests_of([first, project]):
        assert status == 0, report
