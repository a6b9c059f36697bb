"""A budget stops the calls of its own run, and of no other."""

import asyncio

import pytest

from fanflow import END, START, Agent, AgentError, AIMessage, GraphBuilder, call_llm
from fanflow.calls.budget import Budget
from fanflow.calls.send import intercept
from fanflow.testing import fake_agents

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
        with intercept(budget):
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

    with intercept(outer), intercept(inner), pytest.raises(AgentError, match=r"\$2.00"):
        await five_calls()

    assert [(each.spent.calls, each.in_flight) for each in (outer, inner)] == [(2, 0)] * 2
