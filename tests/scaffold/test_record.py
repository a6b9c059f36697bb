"""records/ holds one record of each released format. They are never edited."""

import json
import shutil
from pathlib import Path

import pytest

from fanflow.errors import FlowError
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.changes import Change, apply
from fanflow.scaffold.kinds import BranchSpec
from fanflow.scaffold.record import FORMAT, RECORD, read_record
from fanflow.scaffold.render import render
from fanflow.scaffold.update import plan_update
from tests.support.projects import SPEC, files_in

RECORDS = Path(__file__).with_name("records")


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


def test_a_project_of_format_1_updates_to_todays_templates(project):
    record = read_record(project)
    apply(project, [Change(path, None, text.encode()) for path, text in record.files.items()])

    apply(project, plan_update(project, SPEC).changes)

    files = {path: text.decode() for path, text in files_in(project).items() if path != RECORD}
    assert files == render(record.answers) == read_record(project).files


def test_what_is_written_today_is_the_latest_format_on_file(tmp_path):
    shutil.copy(RECORDS / f"format-{FORMAT}.json", tmp_path / RECORD)
    assert read_record(tmp_path).to_bytes() == (tmp_path / RECORD).read_bytes()


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda stored: stored.update(format=FORMAT + 1, answers=[]), "has format 2"),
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
