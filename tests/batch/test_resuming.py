"""What a batch pays for when it is stopped, and run again. Each command is a real process."""

import signal

import pytest

from tests.support.batches import COMMAND, GRAPH, results_of, voting_project, write_inputs
from tests.support.databases import PostgresDatabase
from tests.support.flows import until
from tests.support.serving import database  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path):
    with voting_project(tmp_path) as project:
        yield project


@pytest.fixture
def on_each_database(tmp_path, database):  # noqa: F811
    with voting_project(tmp_path, FLOW_DATABASE_URL=database.url) as project:
        yield project, database


def test_a_killed_batch_goes_on_from_the_call_that_was_under_way(on_each_database):
    project, stored = on_each_database
    write_inputs(project, "refund 1", "bug hold", "bug 3")
    first = project.start(*COMMAND, "--concurrency", "1")
    project.models.reached("bug hold")
    until(
        lambda: len(stored.query("SELECT 1 FROM flow_usage")) == 2
    )  # The other branch has answered.

    second = project.flow(*COMMAND)
    assert (second.status, "BATCH_RUNNING" in second.err) == (1, True)

    first.kill()
    project.models.is_holding = False
    again = project.flow(*COMMAND)
    assert (again.status, again.out) == (0, "out.csv: 3 ok\n")
    assert "2 rows to run, and 1 already finished" in again.err
    assert "Used: 3 calls, 3,000 tokens in, 300 out, $0.0090" in again.err
    assert results_of(project, "answer", "cost") == [("refund", "0.006"), *[("bug", "0.006")] * 2]
    assert [call for call, times in project.models.asked.items() if times > 1] == [
        ("b", "bug hold")
    ]


@pytest.mark.parametrize(
    ("stop", "presses", "status"),
    [(signal.SIGINT, 1, "ok"), (signal.SIGINT, 2, "failed"), (signal.SIGTERM, 1, "ok")],
)
def test_a_stop_waits_for_the_rows_under_way_and_writes_the_results(project, stop, presses, status):
    write_inputs(project, "refund 1", "bug hold", "bug 3")
    command = project.start(*COMMAND, "--concurrency", "1")
    project.models.reached("bug hold")
    command.signal(stop)
    command.says(r"Waiting for the rows under way \(1\)")
    if presses == 2:
        command.signal(signal.SIGINT)
        command.says("Stopped")
    project.models.is_holding = False
    assert (command.status, "Traceback" in command.err) == (128 + stop, False)
    assert results_of(project, "status") == ["ok", status, "failed"]
    assert results_of(project, "error")[2].startswith("NOT_RUN")

    assert project.flow(*COMMAND).status == 0
    assert results_of(project, "answer") == ["refund", "bug", "bug"]
    assert [project.models.asked["b", each] for each in ("refund 1", "bug hold")] == [1, presses]


def test_max_cost_is_passed_by_less_than_a_row_and_the_same_command_goes_on(project):
    write_inputs(project, *(f"bug {number}" for number in range(7)))
    assert "NO_PRICE" in project.flow(*COMMAND, "--max-cost", "0.02", UNPRICED="1").err
    stopped = project.flow(*COMMAND, "--max-cost", "0.02")
    assert (stopped.status, stopped.out) == (1, "out.csv: 4 ok, 3 not run\n")
    assert "OVER_BUDGET: --max-cost of $0.020 is spent, with 3 rows to go" in stopped.err
    assert project.models.asked.total() == 8

    assert project.flow(*COMMAND, "--max-cost", "0.02").status == 0
    assert project.models.asked.total() == 14


def test_failed_rows_are_tried_again_and_a_paused_row_takes_its_answer(on_each_database):
    project, _ = on_each_database
    write_inputs(project, "bug 1", "bug broken", "refund split", "refund split 2", "bug broken:a")
    first = project.flow(*COMMAND)
    assert (first.status, first.out) == (1, "out.csv: 1 ok, 1 failed, 3 paused\n")
    assert "the row at in.csv:3 failed" in first.err
    assert '2 times there was no answer from "a"' in first.err
    assert "flow run --thread" in first.err
    errors, threads = results_of(project, "error"), results_of(project, "thread_id")
    assert "no such model" in errors[1]
    assert '"refund"' in errors[2]

    assert project.flow("run", "--thread", threads[2], "bug").status == 0
    assert project.flow("run", "--thread", threads[2], "refund instead").status == 0  # A follow-up.
    project.models.is_broken = False
    project.models.asked.clear()
    assert project.flow(*COMMAND).out == "out.csv: 3 ok, 2 paused\n"
    assert results_of(project, "answer") == ["bug", "bug", "bug", "", ""]
    assert results_of(project, "thread_id")[2:] == threads[2:]
    assert project.models.asked == {("a", "bug broken"): 1, ("b", "bug broken"): 1}


def test_a_rows_cost_includes_its_failed_runs(project):
    project.write("app/graph.py", GRAPH.replace('"ask"', '"fail"'))
    write_inputs(project, "refund split")
    project.flow(*COMMAND)
    write_inputs(project, "refund split", "bug 2")
    project.flow(*COMMAND, "--max-cost", "0.001")  # The new row goes first.
    assert results_of(project, "status", "cost") == [("failed", "0.006"), ("ok", "0.006")]
    project.flow(*COMMAND)
    assert results_of(project, "status", "cost") == [("failed", "0.012"), ("ok", "0.006")]


def test_a_tie_is_warned_of(project):
    waits = "VOTE, join=Join(until=lambda results: False))"  # Or the first ballot would settle it.
    project.write("app/graph.py", GRAPH.replace('"ask"', "None").replace("VOTE)", waits))
    write_inputs(project, "refund split", "refund split 2", "bug 3")
    done = project.flow(*COMMAND)
    assert (done.status, "warning: 2 votes were tied" in done.err) == (0, True)


def test_a_changed_flow_runs_nothing_until_it_is_told_what_to_do(project):
    write_inputs(project, "bug 1", "bug 2")
    project.flow(*COMMAND, "--limit", "1")
    project.write("app/graph.py", f"# Only a comment.\n{GRAPH}")
    refused = project.flow(*COMMAND, SIZE="-large")
    assert refused.status == 1
    assert (
        "FLOW_CHANGED: the flow has changed since this batch last ran: its models\n" in refused.err
    )
    assert project.models.asked.total() == 2

    assert project.flow(*COMMAND, "--if-changed", "keep", SIZE="-large").status == 0
    assert project.models.asked.total() == 4
    project.write("app/prompt.md", "Be brief.")
    assert "last ran: app/prompt.md\n" in project.flow(*COMMAND, SIZE="-large").err
    for _ in range(2):
        assert project.flow(*COMMAND, "--if-changed", "redo").status == 0
        assert project.models.asked.total() == 8


@pytest.mark.services
def test_workers_carry_out_the_rows_though_one_is_killed_and_so_is_the_batch(tmp_path, service):
    env = {"FLOW_DATABASE_URL": PostgresDatabase(service("postgres")).url}
    with voting_project(tmp_path, FLOW_TEMPORAL_ADDRESS=service("temporal"), **env) as project:
        tickets = ["bug hold", *(f"refund {number}" for number in range(6))]
        write_inputs(project, *tickets)
        doomed = project.start("worker")
        # It has no way to the models, so only the workers can have answered.
        local = {"MODEL_URL": f"{project.env['MODEL_URL']}/nowhere", "FLOW_MAX_RUNS": "2"}
        first = project.start(*COMMAND, **local)
        project.models.reached("bug hold")
        project.start("worker").says("taking runs")
        project.models.reached("refund 2")
        doomed.kill()
        first.kill()

        again = project.start(*COMMAND, **local)
        project.models.reached("bug hold", times=2)
        project.models.is_holding = False
        assert (again.status, again.out) == (0, "out.csv: 7 ok\n"), again.err
        assert results_of(project, "answer", "cost")[0] == ("bug", "0.006")
        assert results_of(project, "answer")[1:] == ["refund"] * 6
        assert project.models.asked["a", "bug hold"] == 1


@pytest.mark.services
def test_a_worker_that_is_told_to_stop_hands_its_row_to_another(tmp_path, service):
    env = {"FLOW_DATABASE_URL": PostgresDatabase(service("postgres")).url}
    with voting_project(tmp_path, FLOW_TEMPORAL_ADDRESS=service("temporal"), **env) as project:
        write_inputs(project, "bug hold")
        worker, batch = project.start("worker", FLOW_DRAIN_SECONDS="0"), project.start(*COMMAND)
        project.models.reached("bug hold")
        worker.signal(signal.SIGTERM)
        assert worker.status == 0
        project.models.is_holding = False
        project.start("worker")
        assert (batch.status, results_of(project, "answer")) == (0, ["bug"])
