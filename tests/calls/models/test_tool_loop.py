"""A call with tools, in a node that runs again."""

import asyncio
import threading
from itertools import count

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from fanflow import Agent, AgentError, call_llm
from fanflow.testing import Fake, fake_agents
from tests.support.graph_files import calling
from tests.support.graphs import THREAD, wired


def ask() -> str:
    """Ask."""
    return interrupt("?")


def asks_then_repeats(text):
    return calling(("ask", {})) if text.startswith("Go") else text


def alone(node):
    return wired("START a END", a=node).build(InMemorySaver())


async def answered(graph, state, answer):
    (pause,) = state["__interrupt__"]
    return await graph.ainvoke(Command(resume={pause.id: answer}), THREAD)


async def test_a_tools_pause_is_answered_for_the_very_call_that_asked():
    paid = []

    def pay(euros: int) -> str:
        """Pay."""
        paid.extend([euros] * (interrupt(euros) == "yes"))
        return "done"

    async def buy(state):
        return {"output": await call_llm(Agent("m", tools=[pay]), "Buy.")}

    graph = alone(buy)
    both = calling(("pay", {"euros": 5}), ("pay", {"euros": 500}))
    with fake_agents(default=Fake(both, "Bought.")) as made:
        pauses = (await graph.ainvoke({}, THREAD))["__interrupt__"]
        answers = {each.id: "yes" if each.value == 5 else "no" for each in pauses}
        state = await graph.ainvoke(Command(resume=answers), THREAD)
    assert (paid, state["output"], len(made)) == ([5], {"output_text": "Bought."}, 2)


async def test_each_pause_of_a_node_is_asked_once():
    async def node(state):
        replies = [await call_llm(Agent("m", tools=[ask]), f"Go {n}.") for n in (1, 2)]
        return {"output": {"said": [*(each["output_text"] for each in replies), interrupt("!")]}}

    graph = alone(node)
    with fake_agents(default=asks_then_repeats) as made:
        state = await graph.ainvoke({}, THREAD)
        for answer in "abc":
            state = await answered(graph, state, answer)
    assert (state["output"], len(made)) == ({"said": ["a", "b", "c"]}, 4)


async def test_a_call_that_has_changed_since_its_pause_starts_over(caplog):
    prompts = iter(["Go left.", "Go right.", "Go right."])

    async def node(state):
        return {"output": await call_llm(Agent("m", tools=[ask]), next(prompts))}

    graph = alone(node)
    with fake_agents(default=asks_then_repeats) as made:
        state = await answered(graph, await graph.ainvoke({}, THREAD), "left")
        assert "starts over, as its prompt or instructions have changed" in caplog.text
        assert (await answered(graph, state, "right"))["output"] == {"output_text": "right"}
    assert [call.text for call in made] == ["Go left.", "Go right.", "right"]


@pytest.mark.parametrize("stop", [AgentError("down"), asyncio.CancelledError()])
async def test_a_call_that_was_stopped_does_not_come_back_in_place_of_another(stop, caplog):
    prompts = count()

    async def node(state):
        return {"output": await call_llm(Agent("m", tools=[ask]), f"Try {next(prompts)}.")}

    graph = alone(node)
    with fake_agents(default=Fake(stop, str.upper)):
        (outcome,) = await asyncio.gather(graph.ainvoke({}, THREAD), return_exceptions=True)
        assert isinstance(outcome, BaseException)
        assert (await graph.ainvoke(None, THREAD))["output"] == {"output_text": "TRY 1."}
    assert "starts over" not in caplog.text


async def test_a_tools_result_need_not_be_fit_to_store():
    @tool(response_format="content_and_artifact")
    def lock():
        """Lock."""
        return interrupt("?"), threading.Lock()

    async def node(state):
        return {"output": await call_llm(Agent("m", tools=[lock]), "Go.")}

    graph = alone(node)
    with fake_agents(default=Fake(calling(("lock", {})), str.upper)):
        state = await answered(graph, await graph.ainvoke({}, THREAD), "yes")
    assert state["output"] == {"output_text": "YES"}
