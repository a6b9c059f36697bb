import asyncio
import itertools
import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from fanflow import (
    START,
    FlowError,
    HumanMessage,
    Join,
    JoinFailed,
    build_agent_context,
    chain,
    create_registry_node,
    extract_query,
    tagged,
)
from fanflow.engine.fan_out import gate
from fanflow.testing import fake_agents
from tests.support.graphs import THREAD, Logged, data, run, wired


@pytest.fixture(params=[2, 512], ids=["in waves", "at once"])
def any_width(request, monkeypatch):
    monkeypatch.setattr(gate, "WAVE_SIZE", request.param)


async def shout(state):
    return {"log": [state["item"]], **tagged("w", state["item"].upper())}


def mapping(items, w=shout, paths="START p, w j END", **options):
    return wired(paths, w=w, **options).fan_out("p", lambda state: items, "w")


async def test_items_merge_by_index_from_one_snapshot(any_width):
    saw = []

    async def slower_first(state):
        saw.append(state["log"])
        await asyncio.sleep(0.01 * (5 - "abcde".index(state["item"])))
        return await shout(state)

    state = await run(mapping(list("abcde"), slower_first))
    assert state["log"] == list("pabcdej")
    assert saw == [["p"]] * 5
    assert data(state)["results"]["w[4]"] == {"output_text": "E"}
    assert [m.additional_kwargs["source"] for m in state["messages"]][:2] == ["w[0]", "w[1]"]


async def test_a_reducer_that_works_in_place_gets_each_write_once(any_width):
    class InPlace(TypedDict):
        log: Annotated[list, operator.iadd]

    nodes = {"w": lambda state: {"log": [state["item"]]}, "j": lambda state: None}
    assert await run(mapping(list("abc"), state=InPlace, **nodes)) == {"log": list("pabc")}


async def test_more_items_than_one_real_wave():
    items = [str(number) for number in range(gate.WAVE_SIZE + 20)]
    assert (await run(mapping(items)))["log"] == ["p", *items, "j"]


async def test_join_runs_once_with_no_items():
    assert (await run(mapping([], join=Join(require=1))))["log"] == ["p", "j"]


async def test_an_item_stays_with_its_branch_through_later_steps(any_width):
    def again(state):
        return {"log": [state["item"] * 2]}

    builder = mapping(list("abc"), chain(shout, again), "START p, w k j END", k=again)
    assert " ".join((await run(builder))["log"]) == "p a aa b bb c cc aa bb cc j"


async def test_with_no_declared_join_the_items_meet_after_the_worker():
    assert (await run(mapping(["a", "b"], paths="START p, w k END")))["log"] == list("pabk")
    assert (await run(mapping(["a", "b"], paths="START p, w END")))["log"] == list("pab")


async def test_a_failed_item_is_named_or_stops_all_writes(any_width):
    items = ["a", "b", "c", None, "e"]
    state = await run(mapping(items, join=Join(require=1)))
    assert (state["log"], list(data(state)["errors"])) == (list("pabcej"), ["w[3]"])
    graph = mapping(items).build(InMemorySaver())
    with pytest.raises(JoinFailed):
        await graph.ainvoke({"log": []}, THREAD)
    assert graph.get_state(THREAD).values["log"] == ["p"]


async def test_first_cancels_the_items_still_queued(any_width):
    state = await run(mapping(list("abcdefg"), join=Join(first=3)))
    assert state["log"] == list("pabcj")
    assert list(data(state)["errors"]) == ["w[3]", "w[4]", "w[5]", "w[6]"]


async def test_a_paused_item_resumes_alone(any_width):
    calls = []

    async def asks_about_c(state):
        calls.append(state["item"])
        return {"log": [interrupt("?") if state["item"] == "c" else state["item"]]}

    graph = mapping(list("abcde"), asks_about_c).build(InMemorySaver())
    await graph.ainvoke({"log": []}, THREAD)
    assert (await graph.ainvoke(Command(resume="C"), THREAD))["log"] == list("pabCdej")
    assert sorted(calls) == list("abccde")


@pytest.mark.parametrize("items", [[0] * 10_001, itertools.count()], ids=["list", "endless"])
async def test_more_than_ten_thousand_items_are_refused(items):
    with pytest.raises(FlowError, match="more than 10,000 items"):
        await run(mapping(items))


@pytest.mark.parametrize("items", ["text", {"a": 1}, None])
async def test_items_must_be_a_list(items):
    with pytest.raises(FlowError, match=f"was given a {type(items).__name__} as its items"):
        await run(mapping(items))


class WithItem(Logged, total=False):
    item: dict


@pytest.mark.parametrize(("state", "question"), [(Logged, '{\n  "n": 1\n}'), (WithItem, "All?")])
async def test_a_built_flows_question_is_its_item_unless_its_state_has_a_key_for_it(
    state, question
):
    def node(state):
        return {"messages": state["messages"], "output": f"{extract_query(state)} {state['item']}"}

    outer = wired("w j END", w=wired("START a END", a=node, state=state).build())
    graph = outer.fan_out(START, lambda state: [{"n": 1}], "w").build()
    end = await graph.ainvoke({"messages": [HumanMessage("All?")]})
    assert data(end)["results"] == {"w[0]": {"output_text": f"{question} {{'n': 1}}"}}
    assert extract_query(end) == "All?"


async def test_a_built_flow_in_an_items_chain_gets_the_answer_before_it():
    inner = wired("START a END", a=lambda state: {"output": build_agent_context(state)}).build()
    worker = chain(lambda state: tagged("w", state["item"].upper()), inner)
    graph = wired("w j END", w=worker).fan_out(START, lambda state: ["x"], "w").build()
    end = await graph.ainvoke({"messages": [HumanMessage("All?")]})
    assert data(end)["results"]["w[0]"]["output_text"] == "x\n\nThe answer so far:\nX"


ASKS = create_registry_node("agent", source="w")


@pytest.mark.parametrize(
    "worker",
    [ASKS, chain(ASKS), wired("START a END", a=ASKS, state=WithItem).build()],
    ids=["a registry node", "a chain", "a built flow that declares item"],
)
async def test_a_worker_sends_its_item_and_not_the_whole_question(worker):
    graph = wired("w j END", w=worker).fan_out(START, lambda state: ["tea", "cake"], "w").build()
    with fake_agents(default="ok") as made:
        await graph.ask("Price tea and cake.")
    assert sorted(call.text for call in made) == ["cake", "tea"]


async def test_a_states_own_item_is_not_taken_for_the_question():
    graph = wired("START a END", a=ASKS, state=WithItem).build()
    with fake_agents(default="ok") as made:
        await graph.ainvoke({"messages": [HumanMessage("In stock?")], "item": {"sku": 7}})
    assert [call.text for call in made] == ["In stock?"]
