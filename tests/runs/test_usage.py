"""A run's usage, wherever it shows, and whatever happens to the run."""

import asyncio
import json

import pytest

from fanflow import InputRequired, Usage, call_agent
from fanflow.usage import Meter
from tests.support.callers import state_of
from tests.support.flows import until
from tests.support.models import CHAT, says
from tests.support.paid import GRAPH, TOKENS, paid
from tests.support.scripted import scripted_in_thread

KEY = "key-of-the-model"
UNPRICED = """
from fanflow import Agent, call_llm
from tests.support.graphs import wired

MODEL = Agent("local")

def build_graph(settings):
    return wired("START a END", a=lambda state: call_llm(MODEL, "?")).build()
"""


@pytest.fixture
def flow(project):
    with scripted_in_thread() as model:
        model.on(CHAT, says("ok", tokens=TOKENS))
        project.env |= {"MODEL_URL": model.url, "MODEL_KEY": KEY}
        project.write("app/graph.py", GRAPH)
        yield project


def usage_of(task):
    return task["metadata"]["usage"]


@pytest.mark.slow
def test_flow_run_counts_by_node_across_a_pause(flow):
    paused = flow.flow("run", "pause", "--thread", "t")
    assert "Used: 2 calls, 2,000 tokens in, 200 out, $0.0060\n" in paused.err
    done = flow.flow("run", "yes", "--thread", "t", "--json")
    result = json.loads(done.out)
    assert result["usage"] == {**paid(3), "nodes": {"a": paid(1), "b": paid(2)}}
    assert (result["a"], result["b"], done.err) == (paid(1), paid(2), "")
    assert (
        json.loads(flow.flow("run", "next", "--thread", "t", "--json").out)["usage"]["calls"] == 3
    )
    stored = b"".join(each.read_bytes() for each in flow.folder.rglob("*") if each.is_file())
    assert KEY.encode() not in stored


@pytest.mark.slow
def test_what_was_paid_before_a_crash_still_counts(flow, database):
    server = flow.serve()
    caller = server.caller()
    task = caller.start("wait for go")
    until(lambda: usage_of(caller.get(task)) == paid(2))
    until(lambda: any('"ok"' in row[0] for row in database.query("SELECT batch FROM flow_events")))
    server.kill()
    flow.write("go", "")
    server = flow.serve()
    assert usage_of(server.caller().settled(task)) == paid(4)
    server.says(r"completed in \S+ s \(4 calls, 4,000 tokens in, 400 out, \$0\.012\)\n")


@pytest.mark.slow
def test_a_cancelled_run_keeps_its_usage_until_it_expires(flow, database):
    caller = flow.serve().caller()
    task = caller.start("wait for never")
    until(lambda: usage_of(caller.get(task)) == paid(2))
    cancelled = caller.cancel(task)
    assert (state_of(cancelled), cancelled["metadata"]) == ("canceled", {"usage": paid(2)})
    until(lambda: database.query("SELECT state FROM flow_runs") == [("cancelled",)])
    flow.flow("run", "later", FLOW_RETENTION_DAYS="1e-12")
    assert database.query("SELECT calls FROM flow_usage") == [(3,)]


def test_a_flow_that_calls_it_counts_each_part_once(flow):
    url = flow.serve().caller().url

    async def converse():
        with Meter() as first, pytest.raises(InputRequired) as asked:
            await call_agent(url, "pause")
        with Meter() as second:
            await call_agent(url, "yes", task_id=asked.value.task_id)
        return first.total, second.total

    assert asyncio.run(converse()) == (Usage(1, 2000, 200, 0.006), Usage(1, 1000, 100, 0.003))


@pytest.mark.slow
def test_a_budget_holds_across_a_pause_unless_the_answer_changes_it(flow):
    for thread in ("kept", "raised"):
        flow.flow("run", "pause", "--thread", thread, "--max-cost", "0.005")
    kept = flow.flow("run", "yes", "--thread", "kept", FLOW_MAX_COST="1")
    assert kept.status == 1
    assert "Used: 2 calls" in kept.err
    assert "b: the call was not made, as the budget of $0.0050 is spent" in kept.err
    assert flow.flow("run", "yes", "--thread", "raised", "--max-cost", "1").status == 0


@pytest.mark.slow
def test_a_budget_holds_across_a_crash(flow, database):
    server = flow.serve(FLOW_MAX_COST="0.005")
    task = server.caller().start("wait for go")
    until(lambda: database.query("SELECT calls FROM flow_usage") == [(2,)])
    server.kill()
    flow.write("go", "")
    ended = flow.serve().caller().settled(task)
    assert (state_of(ended), usage_of(ended)) == ("failed", paid(2))


@pytest.mark.slow
def test_a_server_with_a_budget_and_an_unpriced_model_does_not_start(flow):
    flow.write("app/graph.py", UNPRICED)
    server = flow.serve(FLOW_MAX_COST="1")
    assert server.status == 1
    assert "error NO_PRICE: the model local has no price" in server.err
