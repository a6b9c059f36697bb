import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.types import Command, Overwrite, interrupt

from fanflow import (
    END,
    START,
    FlowError,
    GraphBuilder,
    HumanMessage,
    Join,
    build_agent_context,
    chain,
    tagged,
)
from tests.support.graphs import (
    THREAD,
    Logged,
    after,
    answers,
    data,
    fails,
    fan,
    logs,
    merge,
    wired,
)


@pytest.fixture(params=[InMemorySaver, lambda: None], ids=["stored", "unstored"])
def run(request):
    """A chain runs as a subgraph only when it has checkpoints to write."""

    def running(builder, **state):
        return builder.build(request.param()).ainvoke({"log": [], **state}, THREAD)

    return running


async def test_a_chain_runs_at_its_own_pace_and_sees_only_its_own_writes(run):
    x_done, saw = asyncio.Event(), {}

    async def signals(state):
        x_done.set()

    x = chain(logs("x"), logs("x2", saw), signals)
    state = await run(fan(x=x, y=chain(after(x_done, logs("y")), logs("y2", saw))))
    assert state["log"] == ["p", "x", "x2", "y", "y2", "j"]
    assert saw == {"x2": ["p", "x"], "y2": ["p", "y"]}


async def test_a_chains_step_is_sent_the_answer_before_it(run):
    steps = chain(answers("x"), lambda state: tagged("x", build_agent_context(state)))
    state = await run(fan(x=steps, y=answers("y")), messages=[HumanMessage("q")])
    assert data(state)["results"]["x"] == {"output_text": "q\n\nThe answer so far:\nfrom x"}


async def test_a_failed_chain_writes_nothing(run):
    state = await run(fan(x=chain(logs("x"), fails()), y=logs("y"), join=Join(require=1)))
    assert state["log"] == ["p", "y", "j"]


async def test_a_paused_chain_resumes_at_its_step():
    calls = []
    steps = chain(
        lambda state: calls.append("first") or {"log": ["x"], "note": "one"},
        lambda state: {"log": [interrupt("?")], "note": "two"},
    )
    graph = fan(x=steps, y=logs("y")).build(InMemorySaver())
    await graph.ainvoke({"log": []}, THREAD)
    state = await graph.ainvoke(Command(resume="yes"), THREAD)
    assert (state["log"], state["note"], calls) == (["p", "x", "yes", "y", "j"], "two", ["first"])


async def test_a_chain_may_be_the_merge_and_may_overwrite(run):
    j = chain(lambda state: {"log": Overwrite(["only"])}, merge)
    state = await run(fan(x=answers("x"), y=fails(), j=j, join=Join(require=1)))
    assert (state["log"], list(data(state)["errors"])) == (["only", "j"], ["y"])


async def test_a_built_graph_adds_its_writes_once(run):
    inner = wired("START a k END, START b k").build()
    assert (await run(fan(x=inner, y=logs("y"))))["log"] == ["p", "a", "b", "k", "y", "j"]
    assert (await run(wired("START p x END", x=inner)))["log"] == ["p", "a", "b", "k"]


async def test_a_whole_flow_as_a_branch_answers_with_its_output(run):
    inner = fan(a=answers("a"), b=answers("b")).build()
    state = await run(fan(x=inner, y=inner))
    assert [message.additional_kwargs["source"] for message in state["messages"]] == ["x", "y"]
    assert list(data(state)["results"]["y"]["output_data"]["results"]) == ["a", "b"]


async def test_a_fan_out_inside_a_built_graph_counts_successes_across_a_resume():
    def asks(state):
        return {"log": [interrupt("?")]}

    inner = fan(a=logs("a"), b=asks, c=asks, join=Join(first=2)).build()
    graph = wired("START x END, START y END", x=inner).build(InMemorySaver())
    pause = (await graph.ainvoke({"log": []}, THREAD))["__interrupt__"][0]
    state = await graph.ainvoke(Command(resume={pause.id: "yes"}), THREAD)
    assert state["log"] == ["p", "a", "yes", "j", "y"]


@pytest.mark.parametrize(
    ("reducer", "count"),
    [(operator.add, 5), (lambda old, new: old + new, 5), (lambda old, new: max(old, new), 2)],
)
async def test_a_plain_langgraph_graph_adds_its_writes_once(reducer, count):
    class Counted(Logged, total=False):
        count: Annotated[int, reducer]

    plain = StateGraph(Counted).add_node("a", lambda state: {"log": ["a"], "count": 2})
    inner = plain.add_edge(START, "a").add_edge("a", END).compile()
    graph = wired("START p x END, p y END", state=Counted, x=inner, y=inner).build()
    state = await graph.ainvoke({"count": 1, "note": "kept"})
    assert (state["log"], state["count"], state["note"]) == (["p", "a", "a"], count, "kept")


async def test_a_whole_flow_as_a_chains_step_answers_with_its_output(run):
    flow = wired("START x END", x=lambda state: {"output": {"output_text": "inner"}}).build()
    state = await run(fan(a=chain(answers("a"), flow), b=chain(chain(flow))))
    assert data(state)["results"] == {"a": {"output_text": "inner"}, "b": {"output_text": "inner"}}
    state = await run(wired("START a END", a=chain(flow)))
    assert state["output"] == {"output_text": "inner"}


async def test_a_chains_step_can_remove_a_message_that_was_written_as_a_pair(run):
    def retract(state):
        return {"messages": [RemoveMessage(state["messages"][-1].id)]}

    state = await run(fan(a=chain(lambda state: {"messages": [("ai", "draft")]}, retract)))
    assert state["messages"] == []


async def test_a_key_with_no_reducer_inside_gives_its_last_value_once(run):
    inner = wired("START draft final END", state=TypedDict("Inner", {"log": list}))
    state = await run(wired("START p a END", a=inner.build()))
    assert state["log"] == ["p", "final"]


async def test_a_plain_langgraph_graph_does_not_undo_a_siblings_entry_in_a_dict(run):
    plain = StateGraph(Logged).add_node("x", lambda state: {"metadata": {"b": 1}})
    branches = {
        "a": lambda state: {"metadata": {"a": 1}},
        "b": plain.add_edge(START, "x").compile(),
    }
    state = await run(fan(**branches), metadata={"a": 0})
    assert state["metadata"] == {"a": 1, "b": 1}


async def test_a_built_graph_with_checkpoints_of_its_own_adds_each_turns_writes_once():
    graph = wired("START a END", a=wired("START x END").build(True)).build(InMemorySaver())
    await graph.ainvoke({"log": []}, THREAD)
    assert (await graph.ainvoke({"log": []}, THREAD))["log"] == ["x", "x"]


def plain_loop(passes, ran):
    """Each pass also runs a loop of its own, which is the node's business."""

    def count_to(limit, step):
        graph = StateGraph(Logged).add_node("think", step).add_node("check", lambda state: {})
        graph.add_edge(START, "think").add_edge("think", "check")
        return graph.add_conditional_edges(
            "check", lambda state: END if len(state["log"]) >= limit else "think"
        ).compile()

    async def think(state):
        ran.append(await count_to(10, lambda state: {"log": ["inner"]}).ainvoke({"log": []}))
        return {"log": ["pass"]}

    return count_to(passes, think)


@pytest.mark.parametrize(
    "wrap", [lambda graph: graph, lambda graph: chain(graph, lambda state: {})]
)
async def test_max_iterations_bounds_the_loop_of_a_plain_langgraph_node(wrap, caplog):
    def flow(passes):
        builder = GraphBuilder(Logged).node("loop", wrap(plain_loop(passes, ran)))
        return builder.edge(START, "loop").edge("loop", END).build(max_iterations=3)

    ran = []
    graph = flow(3)
    for _ in range(2):
        assert (await graph.ainvoke({"log": []}))["log"] == ["pass"] * 3
    ran.clear()
    with pytest.raises(FlowError, match=r'inside "loop.*" did not end in 3 passes') as raised:
        await flow(10**6).ainvoke({"log": []})
    assert (raised.value.code, len(ran)) == ("ITERATION_LIMIT", 3)
    assert "callback" not in caplog.text
