"""What a batch reads and writes."""

import json
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pexpect
import pytest

from fanflow import FlowError
from fanflow.batch import inputs
from fanflow.batch.inputs import BatchFile
from fanflow.batch.results_file import ResultsFile
from fanflow.batch.store import open_store
from tests.support.batches import COMMAND, ECHO, results_of, voting_project, write_inputs
from tests.support.commands import FLOW
from tests.support.servers import Project


@pytest.fixture
def project(tmp_path):
    with closing(Project(tmp_path)) as project:
        project.write("app/graph.py", ECHO)
        yield project


def asked(project):
    """The inputs that were run since the last call."""
    file = project.folder / "asked"
    lines = file.read_text().splitlines() if file.exists() else []
    file.unlink(missing_ok=True)
    return sorted(lines)


@pytest.mark.slow
def test_results_have_the_inputs_own_columns_and_dialect(project):
    text = "Tickets\r\nID;Text;Status;note;note;;\r\n007;=zoë ;open;-1,5;@x;;\r\n8;;done\r\n9;b\r\n"
    (project.folder / "in.csv").write_bytes(text.encode("utf-8-sig"))
    done = project.flow(*COMMAND, "--input-column", "text", without=["numpy", "scipy"])
    assert (done.status, done.out) == (1, "out.csv: 2 ok, 1 failed\n")
    assert 'column "Status" is "input_Status"' in done.err
    written = (project.folder / "out.csv").read_bytes().decode()
    assert re.sub(r";\d+,\d+;[\w-]{36}\r", ";…\r", written).split("\r\n") == [
        "\ufeffID;Text;input_Status;note;note (2);answer;status;error;cost;seconds;thread_id",
        "007;'=zoë ;open;-1,5;'@x;'=ZOË;ok;;;…",
        '8;;done;;;;failed;"BAD_ROWS: this row has no text as its ""text""";;;',
        "9;b;;;;B;ok;;;…",
        "",
    ]


@pytest.mark.slow
def test_data_and_files_are_sent_and_another_format_costs_nothing(project):
    rows = [{"input": "a", "n": 1, "answer": [2], "input_answer": 3}, {"input": "b", "files": "f"}]
    project.write("in.jsonl", "\n".join(map(json.dumps, rows)))
    project.write("f", "one")
    command = ("batch", "in.jsonl", "--data-column", "n", "--out")
    assert project.flow(*command, "out.csv").status == 0
    assert asked(project) == ["a", "b"]

    project.write("f", "two")
    assert project.flow(*command, "out.jsonl").status == 0
    assert asked(project) == ["b"]
    first, second = map(json.loads, (project.folder / "out.jsonl").read_text().splitlines())
    assert list(first) == [
        *("input", "n", "input_input_answer", "input_answer"),
        *("answer", "status", "error", "cost", "seconds", "thread_id", "output"),
    ]
    assert first["output"]["output_data"] == {"data": {"n": 1}, "files": []}
    assert second["output"]["output_data"]["files"] == ["f"]
    assert json.loads(results_of(project, "answer")[0]) == first["output"]["output_data"]


@pytest.mark.slow
@pytest.mark.parametrize("env", [{"FLOW_RETENTION_DAYS": "1e-9"}, {"FLOW_DATABASE_URL": "memory"}])
def test_only_new_and_edited_rows_are_run_though_the_stored_runs_are_gone(project, env):
    write_inputs(project, "a", "b", "a", "c", "d")
    project.flow(*COMMAND, "--limit", "4", **env)
    assert (asked(project), results_of(project, "answer")) == (list("aabc"), list("ABAC"))

    write_inputs(project, "new", "c", "a", "b!", "a", "a", "d")
    assert "in.csv has changed" in project.flow(*COMMAND, **env).err
    assert asked(project) == ["a", "b!", "d", "new"]
    assert results_of(project, "answer") == ["NEW", "C", "A", "B!", "A", "A", "D"]
    assert len(set(results_of(project, "thread_id"))) == 7


@pytest.mark.slow
def test_results_that_were_edited_are_kept_and_deleted_ones_are_written_again(project):
    write_inputs(project, "a")
    project.flow(*COMMAND)
    out = project.folder / "out.csv"
    original = out.read_bytes()
    out.write_bytes(original + b"my note")
    write_inputs(project, "a", "b")
    refused = project.flow(*COMMAND)
    assert (refused.status, "FILE_EXISTS" in refused.err) == (1, True)
    assert out.read_bytes() == original + b"my note"

    out.unlink()
    assert project.flow(*COMMAND, "--limit", "1").status == 0
    assert (out.read_bytes(), asked(project)) == (original, ["a"])


@pytest.mark.slow
def test_nothing_runs_if_the_input_is_malformed_or_would_be_overwritten(project):
    write_inputs(project, "a", "b,c", "d")
    (project.folder / "link.csv").symlink_to("in.csv")
    assert "in.csv:3" in project.flow(*COMMAND).err
    for out in ("in.csv", "link.csv", "out.xlsx"):
        assert project.flow("batch", "in.csv", "--out", out).status == 2
    assert (asked(project), (project.folder / "out.csv").exists()) == ([], False)


@pytest.mark.slow
def test_a_terminal_shows_the_cost_so_far_and_the_time_left(tmp_path):
    with voting_project(tmp_path) as project:
        write_inputs(project, "bug 1", "bug hold")
        env = {**os.environ, **project.env, "TERM": "xterm", "PYTHONPATH": str(Path.cwd())}
        with pexpect.spawn(FLOW, list(COMMAND), cwd=tmp_path, env=env, timeout=90) as terminal:
            terminal.expect(r"1 of 2 rows, \$0.0060 so far, 0:00:\d\d left")
            project.models.is_holding = False
            terminal.expect("out.csv: 2 ok")


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("input\na\nb\na\n")
    return BatchFile(tmp_path / "in.csv", "in.csv")


def test_a_file_that_appears_during_the_batch_or_is_locked_is_left_alone(source, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Access is denied")  # As on Windows, while Excel has it open.

    out = Path("out.csv").absolute()
    with open_store(out) as store:
        results = ResultsFile(out, "out.csv", source.check(), store)
        out.write_text("mine")
        with pytest.raises(FlowError, match="not written by this batch"):
            results.write()
        assert out.read_text() == "mine"
        out.unlink()
        results.write()
        store.load_rows(source.hashed_rows())
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", refuse)
            with pytest.raises(FlowError, match=r"cannot write out\.csv: Access is denied"):
                results.write()
        out.chmod(0o600)
        results.write()
    assert (len(out.read_text().splitlines()), out.stat().st_mode & 0o777) == (4, 0o600)
    assert sorted(each.name for each in Path().iterdir()) == [".flow", "in.csv", "out.csv"]


def test_too_many_rows_are_refused_unless_a_limit_leaves_them_out(source, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_ROWS", 2)
    with pytest.raises(FlowError, match="more than 2 rows"):
        source.check()
    assert BatchFile(source.path, "in.csv", limit=2).check().columns == ["input"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"input\n", "there are no rows"),
        (b"text\na", 'there is no column "input"'),
        (b"input\na", 'there is no column "n"'),
        (b"input,n,N\na,1,2", 'two columns are named "n"'),
        ("input,n\na,1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_unusable_input_is_refused_with_its_cause(source, content, message):
    source.path.write_bytes(content)
    with pytest.raises(FlowError, match=message):
        BatchFile(source.path, "in.csv", data_columns=["n"]).check()


def test_a_store_of_format_1_opens_and_a_newer_one_is_refused(source):
    Path(".flow/batches").mkdir(parents=True)

    def run_sql(script):
        with closing(sqlite3.connect(".flow/batches/762069bc07a6e1b5.db")) as connection:
            connection.executescript(script)

    run_sql(Path(__file__).with_name("format_1.sql").read_text())
    with open_store(Path("out.csv").absolute()) as store:
        store.load_rows(source.hashed_rows())
        results = [(each.result.answer, each.result.cost) for each in store.entries()]
    assert results == [("A", 0.3), (None, None), ("second A", None)]

    run_sql("PRAGMA user_version = 2")
    with pytest.raises(FlowError, match="newer fanflow"), open_store(Path("out.csv")):
        pass
