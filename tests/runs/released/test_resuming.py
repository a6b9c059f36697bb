"""Runs that a release stored go on in today's code, and repeat no call that they had made."""

import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from fanflow import AIMessage, Card, Settings
from fanflow.runs.identity import Identity
from fanflow.runs.run import ANYONE, RunFilter
from fanflow.runs.store.storage import open_storage
from fanflow.testing import Fake, fake_agents
from tests.runs.released import flows
from tests.support.callers import answer_of, state_of, words_of
from tests.support.servers import served

SEARCH = AIMessage("", tool_calls=[{"name": "search", "args": {"query": "third"}, "id": "1"}])
NAMES = {flows.in_python: "billing", flows.in_a_file: "support"}


@pytest.fixture(params=["9d5814c", "1b372c0"])
def restore(request, tmp_path, monkeypatch):
    """Writes flow.db with the runs that a release stored for a flow."""
    monkeypatch.chdir(tmp_path)

    def write(build_graph):
        name = build_graph.__name__ if request.param == "9d5814c" else "two_flows"
        with closing(sqlite3.connect("flow.db")) as database:
            database.executescript(Path(__file__).with_name(f"{name}.sql").read_text())

    return write


@pytest.fixture(params=[None, pytest.param("added-id", marks=pytest.mark.slow)])
def reopened(request, restore):
    """Gives a caller, the stored tasks by name, and the calls made. A crashed run has gone on."""

    @contextmanager
    def reopen(build_graph, fakes):
        restore(build_graph)
        card = Card(NAMES[build_graph], id=request.param)
        with (
            fake_agents(fakes, default="new") as calls,
            served(build_graph, card=card, database_url="sqlite:///flow.db") as caller,
        ):
            listed = caller.call("ListTasks")["tasks"]
            assert len(listed) == 3
            yield caller, {task["contextId"]: caller.settled(task) for task in listed}, calls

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


async def task_count(flow):
    async with open_storage(Settings(database_url="sqlite:///flow.db"), flow) as storage:
        return await storage.runs.count(RunFilter(ANYONE))


async def test_a_new_namesake_leaves_the_tasks_to_their_owner(restore, caplog):
    restore(flows.in_python)
    assert await task_count(Identity("billing", "fl_new")) == 0
    [warning] = caplog.messages
    assert 'FLOW_STORED_AS="billing"' in warning
    assert await task_count(Identity("billing", "fl_new", stored_as="billing")) == 3
    assert await task_count(Identity("billing", "added-id")) == 3
    assert await task_count(Identity("billing", "another-id")) == 0


@pytest.mark.parametrize("restore", ["1b372c0"], indirect=True)
async def test_a_default_database_with_two_flows_keeps_each_with_its_own(restore):
    async def tenancy(name, id=None):
        flow = Identity(name, id, owns_database=True)
        async with open_storage(Settings(database_url="sqlite:///flow.db"), flow) as storage:
            return storage.runs.flow

    restore(flows.in_python)
    assert await tenancy("support", "one") == "@99d9cdb9"
    assert await tenancy("helpdesk", "one") == "@99d9cdb9"
    assert await tenancy("billing", "two") == ""
    assert await tenancy("third") not in ("", "@99d9cdb9")
