import asyncio
import operator
import threading
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Send

from fanflow import (
    END,
    START,
    AIMessage,
    FlowError,
    GraphBuilder,
    HumanMessage,
    Join,
    JoinFailed,
    branch_results,
    build_agent_context,
    chain,
    tagged,
)
from tests.support.graphs import THREAD, after, answers, data, fails, fan, logs, run, wired


async def test_steps_advance_in_lockstep_from_one_snapshot():
    saw = {}
    nodes = {name: logs(name, saw) for name in ("x", "y", "x2", "y2")}
    state = await run(wired("START p x x2 j END, p y y2 j", **nodes))
    assert state["log"] == ["p", "x", "y", "x2", "y2", "j"]
    assert saw == {"x": ["p"], "y": ["p"], "x2": ["p", "x", "y"], "y2": ["p", "x", "y"]}


async def test_a_fan_out_may_end_with_no_join():
    state = await run(wired("START p x, p y, x x2 END, y y2 END"))
    assert state["log"] == ["p", "x", "y", "x2", "y2"]


@pytest.mark.parametrize("as_list", [False, True])
async def test_join_runs_once_after_uneven_branches(as_list):
    builder = wired("START p x, p y y2, j END")
    builder.edge(["x", "y2"], "j") if as_list else builder.edge("x", "j").edge("y2", "j")
    assert (await run(builder))["log"] == ["p", "x", "y", "y2", "j"]


async def test_any_node_where_branches_meet_is_their_join():
    assert (await run(wired("START x k END, START y y2 k")))["log"] == ["x", "y", "y2", "k"]


async def test_an_edge_from_the_fork_to_the_join_does_not_run_it_early():
    assert (await run(wired("START p x x2 j END, p j")))["log"] == ["p", "x", "x2", "j"]


@pytest.mark.parametrize(
    ("picked", "log"),
    [(["z", "x"], "p x z j"), ("y", "p y j"), ({"y"}, "p y j"), ([], "p j"), (None, "p j")],
)
async def test_join_runs_once_whatever_a_router_selects(picked, log):
    builder = wired("START p, x j, y j, z j END", join=Join(require=2))
    builder.conditional_edge("p", lambda state: picked, ["x", "y", "z"])
    assert (await run(builder))["log"] == log.split()


async def test_a_router_adds_to_the_branches_that_always_run():
    builder = wired("START x j END, y j, z j")
    builder.conditional_edge(START, lambda state: ["last"], {"middle": "y", "last": "z"})
    assert (await run(builder))["log"] == ["x", "z", "j"]


async def test_a_choice_takes_exactly_one_target():
    def build(picked):
        return wired("START p, a k, b k END").conditional_edge("p", lambda s: picked, ["a", "b"])

    assert (await run(build("b")))["log"] == ["p", "b", "k"]
    with pytest.raises(FlowError, match='router after "p" chose 2 targets'):
        await run(build(["a", "b"]))


async def test_a_choice_inside_a_branch_sees_that_nodes_write():
    builder = wired("START x, START y j END, a j, b j")
    builder.conditional_edge("x", lambda state: "b" if state["log"] == ["x"] else "a", ["a", "b"])
    assert (await run(builder))["log"] == ["x", "y", "b", "j"]


async def test_writes_merge_as_declared_whatever_finishes_first():
    a_done, m_done = asyncio.Event(), asyncio.Event()

    def signals(name, done):
        async def node(state):
            asyncio.get_running_loop().call_later(0.01, done.set)
            return await answers(name)(state)

        return node

    z, a, m = after(m_done, answers("z")), signals("a", a_done), signals("m", m_done)
    state = await run(fan(z=z, a=a, m=after(a_done, m)))
    assert state["log"] == ["p", "z", "a", "m", "j"]
    assert list(data(state)["results"]) == ["z", "a", "m"]


async def test_later_steps_merge_as_their_own_nodes_were_declared():
    nodes = {name: logs(name) for name in ("x", "y", "y2", "x2")}
    state = await run(wired("START x x2 j END, START y y2 j", **nodes))
    assert state["log"] == ["x", "y", "y2", "x2", "j"]


async def test_results_rank_by_weight():
    weights = {"x": {"weight": 0.2}, "y": {"weight": 0.8}, "z": {"weight": 0.5}}
    state = await run(fan(x=answers("x"), y=answers("y"), z=answers("z"), options=weights))
    assert list(data(state)["results"]) == ["y", "z", "x"]


async def test_fan_outs_in_a_row_each_join_once_with_their_own_results():
    async def first(state):
        return {"log": [",".join(result.source for result in branch_results(state))]}

    builder = wired("START a k, START b b2 k, k c j END, k d j", k=first)
    state = await run(builder)
    assert state["log"] == ["a", "b", "b2", "a,b", "c", "d", "j"]
    assert list(data(state)["results"]) == ["c", "d"]


def looping(passes):
    def again(state):
        return "again" if state["log"].count("j") < passes else "done"

    builder = wired("START p x j, p y y2 j")
    return builder.conditional_edge("j", again, {"again": "p", "done": END})


async def test_join_runs_once_in_every_pass_of_a_loop():
    assert (await run(looping(3), max_iterations=3))["log"] == ["p", "x", "y", "y2", "j"] * 3


async def test_a_loop_past_its_bound_fails():
    with pytest.raises(FlowError, match='"p" did not end in 2 passes') as caught:
        await run(looping(3), max_iterations=2)
    assert caught.value.code == "ITERATION_LIMIT"


async def test_each_turn_has_its_own_passes():
    graph = looping(1).build(InMemorySaver(), max_iterations=1)
    await graph.ainvoke({"log": []}, THREAD)
    assert (await graph.ainvoke({"log": []}, THREAD))["log"].count("j") == 2


async def test_a_loop_inside_a_branch_is_bounded():
    def build():
        return wired("START x, START y j END").conditional_edge(
            "x", lambda state: "j" if state["log"].count("x") == 3 else "x", ["x", "j"]
        )

    assert (await run(build(), max_iterations=3))["log"] == ["x", "y", "x", "x", "j"]
    with pytest.raises(FlowError, match="did not end in 2 passes"):
        await run(build(), max_iterations=2)


async def test_the_result_holds_only_the_users_keys():
    graph = fan(x=answers("x"), y=chain(answers("y"))).build(InMemorySaver())
    keys = {"messages", "output", "metadata", "log"}
    assert set(await graph.ainvoke({"log": []}, THREAD)) == keys
    assert set((await graph.aget_state(THREAD)).values) == keys


async def test_any_typed_dict_with_custom_reducers_is_a_state():
    class Scores(TypedDict):
        best: Annotated[int, lambda a, b: max(a, b)]
        seen: Annotated[list, lambda seen, one: [*seen, one]]

    class Offers:
        def __call__(self, state):
            return {"best": 7, "seen": "x"}

    steps = chain(lambda s: {"best": 3, "seen": "y"}, lambda s: {"seen": f"after {s['seen']}"})
    builder = wired("START x END, START y END", state=Scores, x=Offers(), y=steps)
    state = await builder.build().ainvoke({"best": 5, "seen": "in"})
    assert state == {"best": 7, "seen": ["in", "x", "y", "after ['in', 'y']"]}


async def test_forty_blocking_branches_overlap():
    everyone = threading.Barrier(40, timeout=60)

    def blocks(state):
        everyone.wait()

    state = await run(fan(**{f"b{n}": blocks for n in range(40)}))
    assert len(data(state)["results"]) == 40


async def test_a_branch_that_changes_its_state_in_place_affects_no_other():
    changed = asyncio.Event()
    saw = {}

    async def meddles(state):
        state["log"].append("meddled")
        changed.set()

    state = await run(fan(x=meddles, y=after(changed, logs("y", saw))))
    assert saw["y"] == ["p"]
    assert state["log"] == ["p", "y", "j"]


async def test_a_later_step_is_sent_its_own_branchs_answer_and_the_join_all():
    sent = {}

    def reads(name):
        return lambda state: sent.update({name: build_agent_context(state)})

    nodes = {"x": answers("x"), "y": answers("y"), "x2": reads("x2"), "z2": reads("z2")}
    paths = "START p x x2 k END, p y k, p z z2 k"
    graph = wired(paths, p=answers("p"), k=reads("k"), **nodes).build()
    await graph.ainvoke({"messages": [HumanMessage("q")]})
    assert sent["x2"] == "q\n\nThe answer so far:\nfrom x"
    assert sent["z2"] == "q\n\nThe answer so far:\nfrom p"
    assert sent["k"].endswith("[x]\nfrom x\n\n---\n\n[y]\nfrom y\n\n---\n\n[z]\n")


@pytest.mark.parametrize(
    "paths", ["START x j END, START y j", "START x j END, START w y j"], ids=["same", "deeper"]
)
async def test_two_branches_may_not_write_one_key_with_no_reducer(paths):
    def notes(state):
        return {"note": "mine"}

    with pytest.raises(FlowError) as caught:
        await run(wired(paths, join=Join(require=1), x=notes, y=notes))
    assert caught.value.code == "PARALLEL_WRITE_CONFLICT"
    other = "w" if "w" in paths else "y"
    assert f'"x" and "{other}" both write "note"' in str(caught.value)
    assert "note: Annotated" in caught.value.hint


async def test_one_branch_may_write_a_key_twice():
    nodes = {"x": lambda s: {"note": "1"}, "x2": lambda s: {"note": "2"}}
    assert (await run(wired("START x x2 j END, START y j", **nodes)))["note"] == "2"


@pytest.mark.parametrize("where", ["p", "x"])
async def test_a_key_that_the_state_lacks_names_the_node(where):
    builder = wired("START p x j END, p y j", join=Join(require=1), **{where: lambda s: {"lgo": 1}})
    with pytest.raises(FlowError, match=f'node "{where}" wrote "lgo"') as caught:
        await run(builder)
    assert (caught.value.code, caught.value.hint) == ("UNKNOWN_STATE_KEY", 'did you mean "log"?')


async def test_an_update_must_be_a_dict():
    with pytest.raises(FlowError, match='node "p" returned a str'):
        await run(wired("START p END", p=lambda state: "text"))


@pytest.mark.parametrize("meet", ["j", "k"], ids=["fan-out", "choice"])
async def test_a_routers_unknown_target_names_the_node(meet):
    builder = wired(f"START p, web {meet}, docs {meet} END")
    builder.conditional_edge("p", lambda state: "doc", ["web", "docs"])
    with pytest.raises(FlowError, match="router after \"p\" returned 'doc'") as caught:
        await run(builder)
    assert caught.value.hint == 'did you mean "docs"?'


async def test_a_new_turn_sees_nothing_of_the_last():
    outputs = []

    async def y(state):
        outputs.append(state.get("output"))
        return await (answers("y", "old text") if len(outputs) == 1 else fails())(state)

    graph = fan(x=answers("x"), y=y, join=Join(require=1)).build(InMemorySaver())
    await graph.ainvoke({"messages": [HumanMessage("one")]}, THREAD)
    state = await graph.ainvoke({"messages": [HumanMessage("two")]}, THREAD)
    assert data(state)["errors"] == {"y": "ValueError: broken"}
    assert "old text" not in str(state)
    assert outputs == [None, {}]
    assert [message.content for message in state["messages"]] == ["one", "two", "from x"]


async def test_a_failed_turn_leaves_nothing_half_done_for_the_next():
    nodes = iter([fails(), logs("y2")])
    builder = wired("START x j END, START y y2 j", y2=lambda state: next(nodes)(state))
    graph = builder.build(InMemorySaver())
    with pytest.raises(JoinFailed):
        await graph.ainvoke({"log": []}, THREAD)
    assert (await graph.ainvoke({"log": []}, THREAD))["log"] == ["x", "y", "x", "y", "y2", "j"]


async def test_hand_written_branches_and_merges_need_no_helpers():
    def by_hand(state):
        tags = {"source": "x", "raw_output": {"output_text": "one"}}
        return {"messages": [AIMessage(content="one", additional_kwargs=tags)]}

    def merges_by_hand(state):
        tags = [message.additional_kwargs for message in state["messages"]]
        return {"output": {tag["source"]: tag["raw_output"]["output_text"] for tag in tags}}

    def helped(state):
        return tagged("y", "two")

    assert (await run(fan(x=by_hand, y=helped, j=merges_by_hand)))["output"] == {
        "x": "one",
        "y": "two",
    }
    assert data(await run(fan(x=by_hand, y=helped)))["results"]["x"] == {"output_text": "one"}


async def test_concurrent_runs_of_one_graph_share_nothing():
    everyone = asyncio.Barrier(20)

    async def echo(state):
        await everyone.wait()
        return tagged("x", state["note"])

    graph = fan(x=echo, y=fails(), join=Join(first=1, max_concurrency=1)).build()
    states = await asyncio.gather(*(graph.ainvoke({"note": str(n)}) for n in range(20)))
    assert [data(s)["results"]["x"]["output_text"] for s in states] == [*map(str, range(20))]


def test_the_state_must_be_a_typed_dict():
    with pytest.raises(FlowError, match="must be a TypedDict"):
        GraphBuilder(dict)


async def test_messages_that_a_branch_hands_back_are_not_its_answer():
    def hands_back(state):
        return {"messages": state["messages"]}

    nodes = {"x": answers("x"), "y": answers("y"), "x2": hands_back}
    state = await run(wired("START x x2 j END, START y j", **nodes))
    assert data(state)["results"]["x"] == {"output_text": "from x"}


async def test_a_tagged_message_may_be_written_as_a_dict():
    message = {"role": "assistant", "content": "by hand", "additional_kwargs": {"source": "x"}}
    state = await run(fan(x=lambda state: {"messages": [message]}, y=logs("y")))
    assert data(state)["results"]["x"] == {"output_text": "by hand"}


@pytest.mark.parametrize("answer", ["text", ["item"], 2])
async def test_a_new_turn_empties_an_output_of_any_type(answer):
    class Summed(TypedDict):
        output: Annotated[type(answer), operator.add]

    builder = wired("START a END", state=Summed, a=lambda state: {"output": answer})
    graph = builder.build(InMemorySaver())
    assert [await graph.ainvoke({}, THREAD) for _ in range(2)] == [{"output": answer}] * 2


def routed(picked):
    return wired("x j END, y j").conditional_edge(START, lambda state: picked, ["x", "y"])


async def test_a_router_may_return_its_keys_in_any_iterable():
    assert (await run(routed(key for key in "yx")))["log"] == ["x", "y", "j"]


@pytest.mark.parametrize("picked", [Send("x", {}), [Send("x", {})]])
async def test_a_router_that_sends_is_pointed_to_fan_out(picked):
    with pytest.raises(FlowError, match="the router after START returned Send") as raised:
        await run(routed(picked))
    assert "fan_out" in raised.value.hint
