"""What a model is shown of a conversation's earlier turns."""

from contextlib import suppress

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from fanflow import END, START, Agent, AIMessage, HumanMessage, chain, extract_query, tagged
from fanflow.calls.call_llm import messages_for
from tests.support.graphs import THREAD, fan, logs, wired


class Talk:
    """A flow that answers in capitals, and whose `check` fails or pauses when it is told to."""

    def __init__(self, shape):
        self.graph = shape(self).build(InMemorySaver())

    def answer(self, state):
        self.shown = [
            (each.type, each.text) for each in messages_for(Agent("m"), "the prompt", state)
        ]
        return tagged("a", extract_query(state).upper())

    def output(self, state):
        return {"output": self.answer(state)["messages"][0].text}

    def check(self, state):
        if extract_query(state) == "fail":
            raise ValueError("not good enough")
        if extract_query(state) == "pause":
            interrupt("Sure?")

    async def say(self, *questions):
        for question in questions:
            with suppress(Exception):
                await self.graph.ainvoke({"messages": [HumanMessage(question)]}, THREAD)
        return self.shown


SHAPES = {
    "an output": lambda t: wired("START a check END", a=t.output, check=t.check),
    "a tagged answer": lambda t: wired("START a check END", a=t.answer, check=t.check),
    "a plain message": lambda t: wired(
        "START a check END",
        a=lambda state: {"messages": [AIMessage(t.output(state)["output"])]},
        check=t.check,
    ),
    "a chain": lambda t: wired("START a b END", a=t.output, b=chain(t.check)),
    "a router to the end": lambda t: wired(
        "START a, b END", a=t.output, b=t.check
    ).conditional_edge(
        "a", lambda state: END if extract_query(state) == "one" else "b", ["b", END]
    ),
    "a first choice": lambda t: wired("a END", a=t.output).conditional_edge(
        START, lambda state: t.check(state) or "a", ["a"]
    ),
    "first items": lambda t: wired("w j END", j=t.output).fan_out(
        START, lambda state: [t.check(state)], "w"
    ),
    "branches with no join": lambda t: wired(
        "START p, p a END, p b END", p=t.output, a=t.check, b=logs("b")
    ),
}


@pytest.mark.parametrize("ending", ["fail", "pause"])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
async def test_a_turn_that_did_not_reach_its_end_is_left_out(shape, ending):
    assert await Talk(shape).say("one", ending, "two", ending, "three") == [
        ("human", "one"),
        ("ai", "ONE"),
        ("human", "two"),
        ("ai", "TWO"),
        ("human", "the prompt"),
    ]


async def test_a_question_that_a_node_adds_is_part_of_its_turn():
    def clarify(state):
        return {"messages": [HumanMessage(f"{extract_query(state)}!")]}

    def check(state):
        assert extract_query(state) != "fail!"

    talk = Talk(lambda t: wired("START c a check END", c=clarify, a=t.output, check=check))
    shown = await talk.say("one", "fail", "two")
    assert shown == [("human", "one\n\none!"), ("ai", "ONE!"), ("human", "two\n\nthe prompt")]


async def test_an_answer_of_only_data_is_shown_as_json():
    talk = Talk(lambda t: fan(a=t.answer, b=logs("b"), j=lambda state: {"output": {"n": 1}}))
    assert (await talk.say("one", "two"))[1] == ("ai", '{\n  "n": 1\n}')


def test_the_two_sides_take_turns_whatever_the_state_holds():
    messages = [AIMessage("Hello"), HumanMessage("a"), HumanMessage("b"), AIMessage("c")]
    messages += [AIMessage(""), AIMessage("d"), HumanMessage("e"), HumanMessage("now")]
    shown = [each.text for each in messages_for(Agent("m"), "the prompt", {"messages": messages})]
    assert shown == ["a\n\nb", "c\n\nd", "e\n\nthe prompt"]
