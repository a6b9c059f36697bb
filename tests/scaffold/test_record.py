"""records/ holds a record of each format, and one made by each release. They are never edited."""

import json
import shutil
from importlib.metadata import version
from unittest.mock import ANY

import pytest

from fanflow.errors import FlowError
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch_kinds import BranchSpec
from fanflow.scaffold.changes import Change, apply
from fanflow.scaffold.record import FORMAT, RECORD, read_record
from fanflow.scaffold.render import render
from fanflow.scaffold.update import plan_update
from tests.support.projects import RECORDS, SPEC, files_in, released_project


@pytest.fixture
def project(tmp_path):
    shutil.copy(RECORDS / "format-1.json", tmp_path / RECORD)
    return tmp_path


def test_format_1_opens(project):
    record = read_record(project)

    assert record.answers == Answers(
        name="시장 조사",
        description='Looks at "markets".',
        template="flow-parallel",
        runtime_source="registry",
        provider="ollama",
        model="llama3.2",
        branches=(
            BranchSpec("web", agent="https://agents.example/web", weight=0.5),
            BranchSpec("writer", provider="openai", model="small"),
        ),
        runtime_spec=SPEC,
    )
    assert record.files["README.md"].startswith('# 시장 조사\n\nLooks at "markets".\n')


@pytest.mark.parametrize("made_by", ["format-1", "9d5814c", "1b372c0", "format-2"])
def test_an_older_project_updates_to_todays_templates_with_all_its_answers(tmp_path, made_by):
    project = released_project(tmp_path, made_by)
    before = json.loads((project / RECORD).read_bytes())["answers"]

    apply(project, plan_update(project, SPEC).changes)

    files = {path: text.decode() for path, text in files_in(project).items() if path != RECORD}
    assert files == render(read_record(project).answers) == read_record(project).files
    stored = json.loads((project / RECORD).read_bytes())
    assert (stored["format"], stored["version"]) == (FORMAT, version("fanflow"))
    assert stored["answers"] == {"card_id": ANY, **before, "runtime_spec": SPEC}


def test_what_is_written_today_is_the_latest_format_on_file(tmp_path):
    shutil.copy(RECORDS / f"format-{FORMAT}.json", tmp_path / RECORD)
    assert read_record(tmp_path).to_bytes() == (tmp_path / RECORD).read_bytes()


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda stored: stored.update(format=FORMAT + 1, answers=[]), "has format 3"),
        (lambda stored: stored.update(format=2, version="99.0", answers=[]), "from fanflow 99.0"),
        (lambda stored: stored.update(format=2, version="new"), "`version` that is not valid"),
        (lambda stored: stored.update(house="../house"), "not know the record's house"),
        (lambda stored: stored["answers"].update(colour=["a"]), "record's answers.colour"),
        (lambda stored: stored["answers"]["branches"][1].update(x=1), "answers.branches.1.x"),
        (lambda stored: stored.pop("files"), "damaged at files"),
        (lambda stored: stored["answers"].update(branches=3), "damaged at answers.branches"),
        (lambda stored: stored["answers"].update(branches=[]), "no branches"),
        (lambda stored: stored["answers"].update(template="flow-new"), 'no template "flow-new"'),
        (lambda stored: stored["answers"]["branches"][0].pop("agent"), 'model for "web"'),
        (lambda stored: stored["answers"]["branches"][1].update(provider="x"), 'no provider "x"'),
        (lambda stored: stored["files"].update({"../notes": [""]}), "outside the project"),
        (lambda stored: stored["files"].update({"/notes": [""]}), "outside the project"),
    ],
)
def test_a_newer_or_damaged_record_is_refused(project, damage, reason):
    stored = json.loads((project / RECORD).read_bytes())
    damage(stored)
    (project / RECORD).write_text(json.dumps(stored))

    with pytest.raises(FlowError, match=reason) as refusal:
        read_record(project)
    assert refusal.value.at == RECORD


@pytest.mark.parametrize(
    ("content", "reason", "at"),
    [
        (None, "no record", RECORD),
        (b"", "not JSON", f"{RECORD}:1"),
        (b"{\n<<<<<<< HEAD\n", "not JSON", f"{RECORD}:2"),
        (b"[]", "damaged at its top", RECORD),
        ("{}".encode("utf-16"), "not UTF-8", RECORD),
    ],
)
def test_a_record_that_cannot_be_read_is_named(tmp_path, content, reason, at):
    apply(tmp_path, [Change(RECORD, None, content)])
    with pytest.raises(FlowError, match=reason) as refusal:
        read_record(tmp_path)
    assert refusal.value.at == at
