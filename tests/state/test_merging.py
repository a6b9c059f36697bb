import json
from dataclasses import dataclass
from datetime import date

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from fanflow import (
    AIMessage,
    BranchResult,
    HumanMessage,
    branch_results,
    build_agent_context,
    extract_latest_output_data,
    extract_latest_text,
    extract_query,
    merge_results,
    runtime_output_text,
    tagged,
)
from fanflow.state.reading import conversation_history
from tests.support.graphs import THREAD, answers, wired


def tagged_message(source, reply):
    return tagged(source, reply)["messages"][0]


def test_tagged_is_one_message_with_its_source_and_raw_output():
    reply = {"output_text": "hi", "output_data": {"n": 1}}
    tags = {"source": "web", "raw_output": reply}
    assert tagged("web", reply) == {"messages": [AIMessage("hi", additional_kwargs=tags)]}


def test_merging_keeps_answers_by_source_and_names_the_missing():
    results = [
        BranchResult("a", text="one", output={"output_text": "one"}),
        BranchResult("b", "timeout", error="timed out after 30 s"),
    ]
    assert merge_results(results)["output"] == {
        "output_text": "[a]\none\n\n---\n\n[b]\n(no answer: timed out after 30 s)",
        "output_data": {
            "results": {"a": {"output_text": "one"}},
            "errors": {"b": "timed out after 30 s"},
        },
    }


def test_outside_a_run_results_are_this_turns_last_tagged_messages():
    old, new = (
        [HumanMessage("1"), tagged_message("gone", "x")],
        [HumanMessage("2"), AIMessage("plain")],
    )
    state = {
        "messages": [
            *old,
            *new,
            tagged_message("a", "draft"),
            tagged_message("b", "two"),
            tagged_message("a", "one"),
        ]
    }
    assert [(each.source, each.text) for each in branch_results(state)] == [
        ("a", "one"),
        ("b", "two"),
    ]


def test_helpers_read_this_turn_only():
    state = {"messages": [HumanMessage("old"), tagged_message("a", "stale"), HumanMessage("new")]}
    assert (extract_query(state), extract_latest_text(state)) == ("new", "")
    assert (build_agent_context(state), extract_latest_output_data(state)) == ("new", {})
    state["messages"].append(tagged_message("a", {"output_text": "fresh", "output_data": [1]}))
    assert build_agent_context(state) == "new\n\nThe answer so far:\nfresh"
    assert extract_latest_output_data(state) == [1]
    assert (extract_query({}), extract_latest_text({}), branch_results({})) == ("", "", [])


@pytest.mark.parametrize(
    ("output", "text"), [({"output_text": "a"}, "a"), ("a", "a"), (None, ""), ({}, "")]
)
def test_output_text(output, text):
    assert runtime_output_text(output) == text


async def test_the_latest_answer_is_whichever_was_written_last():
    seen = []

    def reads(state):
        seen.append(extract_latest_text(state))

    nodes = {
        "o": lambda s: {"output": {"output_text": "set"}},
        "a": answers("a"),
        "b": answers("b"),
    }
    await wired("START a o r1 b r2 END", r1=reads, r2=reads, **nodes).build().ainvoke({"log": []})
    assert seen == ["set", "from b"]


async def test_earlier_answers_are_kept_for_models_but_not_in_messages():
    histories = []

    def answer(state):
        histories.append([message.text for message in conversation_history(state)])
        return {"output": {"output_text": extract_query(state).upper()}}

    graph = wired("START a END", a=answer).build(InMemorySaver())
    for question in "abc":
        state = await graph.ainvoke({"messages": [HumanMessage(question)]}, THREAD)
    assert histories == [[], ["a", "A"], ["a", "A", "b", "B"]]
    assert [message.text for message in state["messages"]] == ["a", "b", "c"]


class Review(BaseModel):
    day: date


@dataclass
class Score:
    points: int


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (Review(day=date(2026, 3, 2)), {"day": "2026-03-02"}),
        (Score(3), {"points": 3}),
        ([Score(3)], [{"points": 3}]),
    ],
)
def test_a_typed_value_is_tagged_as_data(value, data):
    (result,) = branch_results(tagged("a", value))
    assert result.output == {"output_text": json.dumps(data, indent=2), "output_data": data}


def test_the_merge_gathers_the_files_of_those_that_answered():
    outputs = [{"files": [{"url": "urn:a"}]}, {"files": ["a key of its own"]}, {}]
    merged = merge_results(BranchResult(str(n), output=each) for n, each in enumerate(outputs))
    assert merged["output"]["files"] == [{"url": "urn:a"}]
