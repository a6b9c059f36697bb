"""The usage that is reported for each branch, node and execution."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from fanflow import (
    START,
    Agent,
    AIMessage,
    BranchResult,
    FlowState,
    Join,
    Usage,
    branch_results,
    call_llm,
    chain,
    tagged,
)
from fanflow.events import Watcher
from fanflow.testing import Fake, fake_agents
from fanflow.usage import NO_USAGE
from tests.support.graphs import THREAD, fan, wired

MODEL = Agent("m", price=(2, 10))
TOKENS = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
PAID = AIMessage("ok", usage_metadata=TOKENS)


def paid(calls):
    return Usage(calls, 1000 * calls, 100 * calls, round(0.003 * calls, 3))


async def asks(state):
    return tagged("x", await call_llm(MODEL, "?"))


async def asks_then_fails(state):
    await asks(state)
    raise ValueError("no good")


async def used(builder, fakes=None):
    """Run a graph, and return the usage of each node."""
    by_node = {}

    def count(node, usage):
        by_node[node] = by_node.get(node, NO_USAGE) + usage

    with fake_agents(fakes, default=PAID):
        await builder.build().ainvoke({"log": []}, Watcher(count=count).attach({}))
    return by_node


@pytest.mark.parametrize(
    ("node", "options", "calls"),
    [
        (asks, {}, 1),
        (lambda state: asyncio.run(asks(state)), {}, 1),
        (chain(asks, asks), {}, 2),
        (fan(x=asks, y=asks).build(), {}, 2),
        (asks_then_fails, {"retries": 1}, 2),
    ],
)
async def test_all_that_a_node_calls_is_counted_once(node, options, calls):
    results = []
    builder = fan(
        x=node,
        y=lambda state: None,
        j=lambda state: results.extend(branch_results(state)),
        join=Join(require=1),
        options={"x": options},
    )
    assert await used(builder) == {"x": paid(calls)}
    assert [each.usage for each in results] == [paid(calls), Usage()]
    assert all(each.seconds > 0 for each in results)


async def test_a_branch_adds_up_its_nodes_and_a_loser_has_a_call_of_unknown_cost():
    results = []
    merge = {"j": lambda state: results.extend(branch_results(state))}
    await used(wired("START x x2 j END, START y j", x=asks, x2=asks, **merge))
    racing = fan(x=asks, y=asks, join=Join(first=1), **merge)
    await used(racing, {"x": Fake(PAID, delay=0.05), "y": Fake(PAID, delay=600)})
    assert [each.usage for each in results] == [paid(2), Usage(), paid(1), Usage(1, 0, 0, None)]


@pytest.mark.parametrize("targets", [["x"], ["x", "y"]])
async def test_a_routers_call_is_counted(targets):
    async def route(state):
        await asks(state)
        return targets

    builder = wired("x j END, y j" if targets[1:] else "x END")
    assert await used(builder.conditional_edge(START, route, targets)) == {"START": paid(1)}


async def test_a_result_that_is_kept_in_the_state_comes_back_with_its_usage():
    class Keeping(FlowState, total=False):
        log: list
        kept: list

    keep = {"j": lambda state: {"kept": branch_results(state)}}
    builder = wired("START x j END, START y j", state=Keeping, x=asks, y=asks, **keep)
    graph = builder.build(InMemorySaver())
    with fake_agents(default=PAID):
        await graph.ainvoke({}, THREAD)
    first, _ = (await graph.aget_state(THREAD)).values["kept"]
    assert first == BranchResult("x", text="ok", output={"output_text": "ok"})
    assert first.usage == paid(1)


@pytest.mark.parametrize(
    ("usage", "words"),
    [
        (Usage(1), "1 call, cost unknown"),
        (Usage(1, 5, 1, 0.0), "1 call, 5 tokens in, 1 out, $0.00"),
        (Usage(1, 0, 0, 0.1) + Usage(1, 0, 0, 0.2), "2 calls, $0.30"),
        (
            Usage(2) + Usage(1, 0, 0, 4.2e-6) + Usage(1),
            "4 calls, $0.0000042 and 3 calls of unknown cost",
        ),
    ],
)
def test_the_words_say_what_is_not_known(usage, words):
    assert str(usage) == words
