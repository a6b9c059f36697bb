"""Runs that a release stored go on in today's code, and repeat no call that they had made."""

import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from fanflow import AIMessage
from fanflow.testing import Fake, fake_agents
from tests.runs.released import flows
from tests.support.callers import answer_of, state_of, words_of
from tests.support.servers import served

SEARCH = AIMessage("", tool_calls=[{"name": "search", "args": {"query": "third"}, "id": "1"}])


@pytest.fixture
def reopened(tmp_path, monkeypatch):
    """Gives a caller, the stored tasks by name, and the calls made. A crashed run has gone on."""
    monkeypatch.chdir(tmp_path)

    @contextmanager
    def reopen(build_graph, fakes):
        with closing(sqlite3.connect("flow.db")) as database:
            database.executescript(
                Path(__file__).with_name(f"{build_graph.__name__}.sql").read_text()
            )
        with (
            fake_agents(fakes, default="new") as calls,
            served(build_graph, database_url="sqlite:///flow.db") as caller,
        ):
            tasks = {each["contextId"]: each for each in caller.call("ListTasks")["tasks"]}
            yield caller, {name: caller.settled(task) for name, task in tasks.items()}, calls

    return reopen


def merged(asked, best, review, news):
    return f"{asked} best: {best}\n[review]\n{review}\n\n---\n\n[news]\n{news}"


def test_a_flow_with_a_chain_and_a_branch_result_in_its_state(reopened):
    with reopened(flows.in_python, {}) as (caller, tasks, calls):
        assert answer_of(tasks["crashed"]) == merged(["crashed"], "old web", "new", "old news")
        assert [call.agent for call in calls] == ["https://editor.example"]

        assert words_of(tasks["paused"]) == "Good enough?"
        resumed = caller.send("yes", task=tasks["paused"])
        assert answer_of(resumed) == merged(["paused"], "old web", "new", "old news")
        assert [call.agent for call in calls] == ["https://editor.example"] * 2
        assert calls[1].text.endswith("\nyes")

        assert answer_of(tasks["finished"]) == merged(
            ["finished"], "old web", "old last", "old news"
        )
        follow_up = caller.send("more", context="finished")
        assert answer_of(follow_up) == merged(["finished", "more"], "new", "new", "new")


def test_a_graph_file_with_approvals_and_a_budget(reopened):
    with reopened(flows.in_a_file, {"logs": Fake(SEARCH, {"clues": ["new logs"]})}) as (
        caller,
        tasks,
        calls,
    ):
        assert answer_of(tasks["crashed"]) == "new"
        assert [call.node for call in calls] == ["write"]
        assert "clues:\n- old logs\n- old deploys" in calls.pop().text

        task = tasks["paused"]
        for asked in ('search {"query": "second"}', 'search {"query": "third"}', 'Run "write"?'):
            assert asked in words_of(task)
            task = caller.send("yes", task=task)
        assert answer_of(task) == "new"
        assert [call.node for call in calls] == ["logs", "logs", "write"]
        assert calls[0].text == "rows about second"
        assert "max_total_tool_calls is used up" in calls[1].text

        assert answer_of(tasks["finished"]) == "old last"
        assert state_of(caller.send("more", context="finished")) == "input_required"
