import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, interrupt

from fanflow import END, START, FlowError, Join, chain
from tests.support.graphs import THREAD, Hangs, Logged, answers, data, fan, logs, wired


def asks(state):
    return {"log": [interrupt("?")]}


def simple():
    return wired("START p x k END, p y k")


async def test_updates_stream_under_the_users_names_and_keys():
    graph = simple().build()
    assert isinstance(graph, CompiledStateGraph)
    updates = [update async for update in graph.astream({"log": []})]
    assert sorted(updates, key=str) == [{name: {"log": [name]}} for name in "kpxy"]


async def test_events_stream_under_the_users_names():
    events = simple().build().astream_events({"log": []})
    assert {event["name"] async for event in events} >= set("pxyk")


def test_invoke_and_stream_work_outside_an_event_loop():
    graph = fan(x=logs("x"), y=Hangs(), join=Join(first=1)).build()
    assert list(data(graph.invoke({"log": []}))["errors"]) == ["y"]
    assert [*graph.stream({"log": []}, stream_mode="values")][-1]["log"] == ["p", "x", "j"]
    assert graph.invoke({"log": []}, version="v2").value["log"] == ["p", "x", "j"]


def test_leaving_a_stream_early_cancels_the_run():
    slow = Hangs()
    updates = wired("START x END, START y END", x=slow).build().stream({"log": []})
    assert next(updates) == {"y": {"log": ["y"]}}
    updates.close()
    assert slow.cancelled


async def test_invoke_inside_an_event_loop_says_what_to_use():
    with pytest.raises(FlowError) as caught:
        simple().build().invoke({"log": []})
    assert caught.value.hint == "use ainvoke or astream"


def test_invoke_works_with_a_saver_that_is_only_sync(tmp_path):
    builder = fan(x=chain(logs("x"), asks), y=logs("y"), join=Join(first=2))
    with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        builder.build(saver).invoke({"log": []}, THREAD)
    with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        state = builder.build(saver).invoke(Command(resume="yes"), THREAD)
    assert state["log"] == ["p", "x", "yes", "y", "j"]


async def test_a_run_can_be_stopped_before_a_node_and_edited():
    graph = simple().build().copy({"checkpointer": InMemorySaver()})
    await graph.ainvoke({"log": []}, THREAD, interrupt_before=["k"])
    await graph.aupdate_state(THREAD, {"log": ["edit"]})
    assert (await graph.aget_state(THREAD)).next == ("k",)
    assert (await graph.ainvoke(None, THREAD))["log"] == ["p", "x", "y", "edit", "k"]


async def test_an_update_as_a_branchs_node_is_refused_and_loses_nothing():
    graph = wired("START p x j END, p y j", x=asks).build(InMemorySaver())
    await graph.ainvoke({"log": []}, THREAD)

    with pytest.raises(FlowError, match='cannot be "x", which is in a branch'):
        await graph.aupdate_state(THREAD, {"log": ["edit"]}, as_node="x")
    with pytest.raises(FlowError, match='cannot be "y", which is in a branch'):
        graph.update_state(THREAD, {"log": ["edit"]}, as_node="y")

    assert (await graph.ainvoke(Command(resume="yes"), THREAD))["log"] == ["p", "yes", "y", "j"]


async def test_a_run_can_be_replayed_from_before_its_branches():
    graph = simple().build(InMemorySaver())
    await graph.ainvoke({"log": []}, THREAD)
    [fork] = [each for each in graph.get_state_history(THREAD) if each.next == ("x", "y")]
    assert (await graph.ainvoke(None, fork.config))["log"] == ["p", "x", "y", "k"]


def test_it_is_a_subgraph_like_any_other():
    outer = StateGraph(Logged).add_node("flow", fan(x=asks, y=logs("y")).build())
    graph = outer.add_edge(START, "flow").add_edge("flow", END).compile(InMemorySaver())
    graph.invoke({"log": []}, THREAD)
    assert graph.invoke(Command(resume="yes"), THREAD)["log"] == ["p", "yes", "y", "j"]


def test_langgraphs_picture_has_the_declared_edges_and_no_others():
    edges = {(edge.source, edge.target) for edge in simple().build().get_graph().edges}
    assert edges == {(START, "p"), ("p", "x"), ("p", "y"), ("x", "k"), ("y", "k"), ("k", END)}


@pytest.mark.parametrize(
    ("before", "now", "lost"),
    [
        ("START x END", "START renamed END", "x"),
        ("START x j END, START y j", "START z j END, START y j", "x"),
        ("START x j END, START y y2 j", "START x j END, START y j", "y2"),
        ("START x j END, START y j", "START x y END", "x"),
        ("START p x j END, p y j", "START q x j END, q y j", "x"),
        ("START x END", "START x j END, START y j", "x"),
    ],
)
async def test_a_run_resumes_on_a_changed_graph_or_says_why_it_cannot(before, now, lost):
    saver = InMemorySaver()
    await wired(before, x=asks).build(saver).ainvoke({"log": []}, THREAD)
    resumed = wired(now).build(saver).ainvoke(Command(resume="yes"), THREAD)
    with pytest.raises(FlowError, match=f'the graph has changed: this run stopped at "{lost}"'):
        await resumed


async def test_a_run_resumes_after_a_branch_was_added():
    saver = InMemorySaver()
    await fan(x=asks, y=logs("y")).build(saver).ainvoke({"log": []}, THREAD)
    grown = fan(x=asks, y=logs("y"), z=logs("z")).build(saver)
    assert (await grown.ainvoke(Command(resume="yes"), THREAD))["log"] == ["p", "yes", "y", "j"]


async def test_the_messages_that_nodes_return_are_streamed():
    def notes(state):
        return {"metadata": {"seen": True}}

    nodes = {"p": answers("p"), "x": answers("x"), "y": chain(notes, answers("y"), notes)}
    stream = wired("START p x j END, p y j", **nodes).build().astream({}, stream_mode="messages")
    seen = [(about["langgraph_node"], message.text) async for message, about in stream]
    assert sorted(seen) == [("p", "from p"), ("x", "from x"), ("y", "from y")]


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_run_can_be_edited_after_a_router_and_inside_a_fan_out(is_async):
    async def edit(values):
        await graph.aupdate_state(THREAD, values) if is_async else graph.update_state(
            THREAD, values
        )

    builder = wired("START p, no END, yes x j END, yes y j", no=asks, x=asks)
    builder.conditional_edge("p", lambda state: state["note"], ["yes", "no"])
    graph = builder.build(InMemorySaver())
    await graph.ainvoke({"note": "no"}, THREAD)
    await edit({"note": "yes"})
    await graph.ainvoke(None, THREAD)
    await edit({"note": "edited"})
    state = await graph.ainvoke(Command(resume="x"), THREAD)
    assert (state["log"], state["note"]) == (["p", "yes", "x", "y", "j"], "edited")
