"""What is stored grows with what was said, and nothing that can be read is lost for that."""

import json
import operator
import sqlite3
from contextlib import closing
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph

from fanflow import START, FlowState, HumanMessage, extract_query
from fanflow.runs.store.sqlite import Sqlite
from tests.support.callers import answer_of
from tests.support.graphs import wired
from tests.support.servers import served


def one_node(node, state=FlowState, **options):
    return wired("START only END", state=state, only=node).build(**options)


def test_a_conversation_keeps_one_checkpoint_and_every_task(database, own_stage):
    def rows():
        tables = database.checkpoint_tables
        return [database.query(f"SELECT count(*) FROM {table}")[0][0] for table in tables]

    with served(own_stage.build_graph, database_url=database.url) as caller:
        tasks = [caller.send("yes", task=caller.send("ask:b2", context="talk"))]
        tasks.append(caller.send("fail:a", context="talk"))
        after_two = rows()
        tasks += [caller.send(text, context="talk") for text in ("x", "y", "recall")]
        assert rows() == after_two
        assert len(database.query("SELECT 1 FROM checkpoints WHERE checkpoint_ns = ''")) == 1
        assert answer_of(tasks[-1]) == "ask:b2 | fail:a | x | y | recall"
        assert [caller.get(task) for task in tasks] == tasks


def test_a_key_that_is_stored_as_its_changes_keeps_them_all(database):
    def extended(words, batches):
        return [*words, *(word for batch in batches for word in batch)]

    class Words(FlowState, total=False):
        words: Annotated[list, DeltaChannel(extended, snapshot_frequency=3)]

    def note(state):
        words = [extract_query(state)]
        return {"words": words, "output": {"output_text": "".join(state["words"] + words)}}

    with served(lambda _: one_node(note, Words), database_url=database.url) as caller:
        answers = [answer_of(caller.send(letter, context="talk")) for letter in "abcdefg"]
    assert answers == ["abcdefg"[:length] for length in range(1, 8)]


def test_a_graph_inside_a_node_that_keeps_its_own_memory_still_has_it(database):
    class Tally(TypedDict):
        count: Annotated[int, operator.add]

    inner = StateGraph(Tally).add_node("add", lambda state: {"count": 1}).add_edge(START, "add")
    remembering = inner.compile(checkpointer=True)

    async def count(state):
        return {"output": {"output_text": json.dumps(await remembering.ainvoke({"count": 0}))}}

    with served(lambda _: one_node(count), database_url=database.url) as caller:
        answers = [json.loads(answer_of(caller.send("go", context="talk"))) for _ in range(3)]
    assert answers == [{"count": 1}, {"count": 2}, {"count": 3}]


async def test_a_checkpointer_of_the_users_own_keeps_every_step():
    graph = one_node(lambda state: None, checkpointer=InMemorySaver())
    config, lengths = {"configurable": {"thread_id": "talk"}}, []
    for text in "ab":
        await graph.ainvoke({"messages": [HumanMessage(text)]}, config)
        lengths.append(len([each async for each in graph.aget_state_history(config)]))
    assert lengths == [4, 8]


@pytest.mark.parametrize("filters", [{}, {"status": "TASK_STATE_COMPLETED"}])
def test_listing_a_conversation_reads_only_its_own_runs(own_stage, tmp_path, monkeypatch, filters):
    def noted(self, sql, values):
        if "thread = ?" in sql:
            statements.append((sql, values))
        return execute(self, sql, values)

    statements, execute = [], Sqlite.execute
    with served(own_stage.build_graph, database_url=f"sqlite:///{tmp_path}/f.db") as caller:
        monkeypatch.setattr(Sqlite, "execute", noted)
        caller.call("ListTasks", contextId="talk", **filters)
    with closing(sqlite3.connect(tmp_path / "f.db")) as connection:
        plans = [connection.execute(f"EXPLAIN QUERY PLAN {sql}", row) for sql, row in statements]
        assert [plan.fetchone()[3] for plan in plans] == [
            "SEARCH flow_runs USING INDEX flow_runs_by_thread (thread=?)"
        ] * 2
