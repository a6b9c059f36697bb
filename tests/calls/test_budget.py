"""A budget stops the calls of its own run, and of no other, and needs each model's price."""

import asyncio
from functools import partial
from types import ModuleType

import pytest

from fanflow import (
    END,
    START,
    Agent,
    AgentError,
    AIMessage,
    FlowError,
    GraphBuilder,
    Join,
    Vote,
    call_llm,
    chain,
    load_graph,
    tagged,
)
from fanflow.budget import Budget
from fanflow.testing import Fake, fake_agents
from tests.support.graph_files import one_node
from tests.support.graphs import fan, wired

MODEL = Agent("tiny", price=(1_000_000, 0))  # With one token in, a call costs $1.
REPLY = AIMessage("ok", usage_metadata={"input_tokens": 1, "output_tokens": 0, "total_tokens": 1})


@pytest.fixture(autouse=True)
def calls():
    with fake_agents(default=REPLY) as made:
        yield made


async def five_calls(state=None):
    for _ in range(5):
        await call_llm(MODEL, "?")
    return {"output": {"output_text": "done"}}


@pytest.mark.parametrize("node", [five_calls, lambda state: asyncio.run(five_calls())])
async def test_runs_at_once_each_spend_their_own_budget(calls, node):
    graph = GraphBuilder().node("ask", node).edge(START, "ask").edge("ask", END).build()

    async def run(budget):
        with budget.applied():
            return await graph.ask("?")

    small, large = Budget(2), Budget(10)
    stopped, *finished = await asyncio.gather(
        run(small), run(large), graph.ask("?"), return_exceptions=True
    )

    assert (stopped.code, str(stopped)) == (
        "OVER_BUDGET",
        "the call was not made, as the budget of $2.00 is spent",
    )
    assert finished == [{"output_text": "done"}] * 2
    assert (small.spent.cost, large.spent.cost, len(calls)) == (2, 5, 12)


@pytest.mark.parametrize("limits", [(2, 10), (10, 2)])
async def test_of_nested_budgets_the_smaller_holds_and_both_count(limits):
    outer, inner = map(Budget, limits)

    with outer.applied(), inner.applied(), pytest.raises(AgentError, match=r"\$2.00"):
        await five_calls()

    assert [(each.spent.calls, each.in_flight) for each in (outer, inner)] == [(2, 0)] * 2


def asks(name, model=MODEL):
    async def node(state):
        return tagged(name, await call_llm(model, "?"))

    return node


async def test_a_cascade_that_cannot_pay_its_arbiter_answers_with_what_it_has():
    vote = Vote(arbiter="strong")
    graph = fan(
        **{name: asks(name) for name in ("a", "b", "strong")},
        j=vote,
        options={"strong": {"standby": True}},
    ).build()

    with fake_agents({"b": REPLY.model_copy(update={"content": "no"})}, default=REPLY) as calls:
        output = await graph.ask("?", max_cost=1)
        assert [call.node for call in calls] == ["a", "b"]  # Both began before either was paid.
        assert output["output_data"]["errors"] == {
            "strong": "the call was not made, as the budget of $1.00 is spent"
        }
        assert (await graph.ask("?", max_cost=2.5))["output_data"]["errors"] == {}


@pytest.mark.parametrize(
    "node",
    [
        five_calls,
        chain(asks("one"), asks("two"), five_calls),
        wired("START inner END", inner=five_calls).build(),
        lambda state: asyncio.run(wired("START x END", x=five_calls).build().ask(max_cost=100)),
    ],
)
async def test_the_budget_of_a_run_holds_in_nested_graphs_and_is_not_retried(calls, node):
    graph = wired("START a END", a=node, options={"a": {"retries": 100}}).build()
    with pytest.raises(FlowError) as stopped:
        await graph.ask("?", max_cost=3)
    assert (stopped.value.code, len(calls)) == ("OVER_BUDGET", 3)


@pytest.mark.parametrize("calls_in_tool", [0, 5])
async def test_it_holds_in_a_tool_loop_and_inside_its_tools(calls_in_tool):
    async def look() -> str:
        """Look."""
        return str([await call_llm(MODEL, "?") for _ in range(calls_in_tool)])

    looper = Agent("looper", price=MODEL.price, tools=[look])
    again = AIMessage(
        "",
        tool_calls=[{"name": "look", "args": {}, "id": "1"}],
        usage_metadata=REPLY.usage_metadata,
    )
    with fake_agents({looper: again}, default=REPLY) as calls, pytest.raises(FlowError) as stopped:
        await wired("START a END", a=asks("a", looper)).build().ask("?", max_cost=3)
    assert (stopped.value.code, len(calls)) == ("OVER_BUDGET", 3)


FREE = Agent("unpriced")
config = ModuleType("config")
config.LOCAL = FREE


async def helper():
    return await call_llm(FREE, "?")


async def through_a_helper(state):
    return tagged("b", await helper())


async def through_a_module(state):
    return tagged("b", await call_llm(config.LOCAL, "?"))


class Asker:
    def __init__(self, model):
        self.model = model

    async def __call__(self, state):
        return tagged("b", await call_llm(self.model, "?"))


@pytest.mark.parametrize(
    "node",
    [
        asks("b", FREE),
        through_a_helper,
        through_a_module,
        Asker(FREE),
        partial(Asker.__call__, Asker(FREE)),
        chain(asks("b"), through_a_module),
        wired("START inner END", inner=through_a_helper).build(),
    ],
)
async def test_a_standby_with_no_price_is_an_error_before_any_call(calls, node):
    graph = fan(a=asks("a"), b=node, join=Join(first=1), options={"b": {"standby": True}}).build()
    with pytest.raises(FlowError, match="the model unpriced has no price") as refused:
        await graph.ask("?", max_cost=1)
    assert (refused.value.code, calls) == ("NO_PRICE", [])
    assert await graph.ask("?")


async def test_in_a_graph_file_the_price_of_each_node_counts(calls, tmp_path):
    file = tmp_path / "graph.yaml"
    file.write_text(one_node("kind: llm"))
    with pytest.raises(FlowError, match="no price"):
        await load_graph(file, agent=FREE).ask("?", max_cost=1)
    file.write_text(one_node("kind: llm, price: [0, 0]"))
    assert (await load_graph(file, agent=FREE).ask("?", max_cost=1))["output_text"] == "ok"


async def test_an_unpriced_model_made_in_a_node_is_not_called_and_no_join_hides_that(calls):
    async def late(state):
        return tagged("b", await call_llm(Agent("late"), "?"))

    with pytest.raises(FlowError) as refused:
        await fan(a=asks("a"), b=late, join=Join(require=1)).build().ask("?", max_cost=9)
    assert refused.value.code == "NO_PRICE"
    assert "b" not in [call.node for call in calls]


async def test_a_reply_with_no_usage_is_warned_of_once(caplog):
    graph = wired("START a END", a=asks("a", Agent("silent", price=(1, 1)))).build()
    with fake_agents(default=Fake("ok")):
        for _ in range(2):
            await graph.ask("?", max_cost=1)
    assert caplog.text.count("the model silent did not say what it used") == 1


@pytest.mark.parametrize("bad", [-1, float("nan"), "0.05"])
async def test_a_budget_that_is_no_amount_is_refused(bad):
    with pytest.raises(FlowError, match="max_cost cannot be"):
        await wired("START a END").build().ask("?", max_cost=bad)
