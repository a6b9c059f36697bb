"""Typed answers are read generously, and checked strictly."""

import json
from typing import Literal

import pytest
from pydantic import BaseModel

from fanflow import Agent, AgentError, call_llm
from tests.support.models import CHAT, calls, says


class Review(BaseModel):
    faults: list[str] = []
    blocks_release: bool = False


class Report(BaseModel):
    title: str
    reviews: list[Review] = []
    main: Review | None = None


class Sure(BaseModel):
    answer: str
    is_sure: bool


BAD = {"faults": ["loses data"], "blocks_release": True}
TEXT = json.dumps(BAD)
CLEAN = {"faults": [], "blocks_release": False}
OPEN_SCHEMA = {"properties": {"faults": {"type": "array"}, "blocks_release": {"type": "boolean"}}}
EXTENDED = OPEN_SCHEMA | {"allOf": [{"properties": {"note": {"type": "string"}}}]}
WITH_EXTRAS = OPEN_SCHEMA | {"additionalProperties": True}


def look() -> str:
    """Look."""


def ask(server, output, **more):
    return call_llm(Agent("m", provider="openai", base_url=server.url, output=output, **more), "?")


@pytest.mark.parametrize(
    ("output", "said", "value"),
    [
        (Review, f'{{"review": {TEXT}}}', BAD),
        (Review, f"[{TEXT}]", BAD),
        (OPEN_SCHEMA, f'{{"review": {TEXT}}}', BAD),
        (Review, f"Here is my review: {TEXT} I hope that helps.", BAD),
        (Review, f"See [1], and `f() {{}}`.\n```json\n{TEXT}\n```\nThat is {{all}}.", BAD),
        (Review, f'Given {{"file": "a.py"}}, I find {TEXT}. Again: {TEXT}', BAD),
        (Review, '{"faults": ["a } and a \\" ["]} Done.', CLEAN | {"faults": ['a } and a " [']}),
        (Review, '{"faults": ["two\nlines"]}', CLEAN | {"faults": ["two\nlines"]}),
        (Review, json.dumps(CLEAN | {"reasoning": "Fine."}), CLEAN),
        (EXTENDED, '{"note": "x"}', {"note": "x"}),
        (WITH_EXTRAS, '{"faults": [], "note": "x"}', {"faults": [], "note": "x"}),
        (WITH_EXTRAS, f'{{"review": {TEXT}}}', BAD),
        (Review, "{}", CLEAN),
        (Review | None, "null", None),
        (Review | None, "```json\nnull\n```", None),
        (Review | None, '{"answer": null}', None),
        (Review | None, TEXT, BAD),
        (Review | None, "Nothing to review:\n```json\nnull\n```", None),
        (Sure | None, '{"answer": "a", "is_sure": true}', {"answer": "a", "is_sure": True}),
        (int, "Here it is:\n```json\n5\n```", 5),
        (list[int], "[2, 3]\nThose are the primes.", [2, 3]),
        (list[Review], f'{{"reviews": [{TEXT}]}}', [BAD]),
        (list[int], "As in [1], the primes are: [2, 3].", [2, 3]),
        (int, '{"reason": "2 + 3", "answer": 5}', 5),
        (dict[str, int], '{"answer": 5, "question": 6}', {"answer": 5, "question": 6}),
        (Literal["refund", "bug"], "refund", "refund"),
    ],
)
async def test_what_plainly_means_the_type_is_read_at_once(server, output, said, value):
    server.on(CHAT, says(said))
    assert (await ask(server, output))["output_data"] == value
    assert len(server.seen[CHAT]) == 1


@pytest.mark.parametrize(
    ("output", "said", "reason"),
    [
        (Review, f'{{"review": {TEXT}, "note": "x"}}', "review: there is no such field"),
        (Review, f'{{"faults": [], "more": {TEXT}}}', "more: there is no such field"),
        (Review, '{"problems": ["loses data"]}', "problems: there is no such field"),
        (Review, '{"faults": [], "blocksRelease": true}', r"left out: blocks_release"),
        (Review, '{"issues": ["loses data"], "blocks_release": true}', "issues: there is no"),
        (Review, '{"faults": ["loses data"], "blocking": true}', "blocking: there is no"),
        (Review | None, '{"answer": null, "faults": ["loses data"]}', "answer: there is no"),
        (list[str], 'I see no fault in config["key"].', "it is not JSON"),
        (list[str], "Faults:\n[ ] loses data", "it is not JSON"),
        (list[int], "2, 3 and 5.\n\n[1] A book", "it is not JSON"),
        (str | None, "None", "it is not JSON"),
        (Review, '{"error": {}}', "error: there is no such field"),
        (Report, f'{{"title": "a", "main": {{"review": {TEXT}}}}}', "main.review: there is no"),
        (Report, '{"title": "a", "reviews": [{"Faults": ["b"]}]}', "reviews.0.Faults: there"),
        (Review, f'{{"faults": []}} or rather {TEXT}', "several JSON values"),
        (Review, '{"faults": []} or rather {"faults": 3}', "several JSON values"),
        (Review, f'Cut off: {{"reviews": [{TEXT}, {{"fau', "it is not JSON"),
        (Review, "I only see `class A {}`.", "it is not JSON"),
        (Review, "null", "should be an object"),
        (float, "NaN", "it is not JSON"),
        (Review, '[{"' * 30_000, "it is not JSON"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_nothing_is_lost_to_a_default_or_guessed(server, output, said, reason):
    server.on(CHAT, says(said))
    with pytest.raises(AgentError, match=reason) as raised:
        await ask(server, output)
    assert (raised.value.code, len(server.seen[CHAT])) == ("BAD_OUTPUT", 2)


async def test_the_arguments_of_the_answers_tool_are_read_in_the_same_way(server):
    server.on(CHAT, calls("final_answer", f'{{"review": {TEXT}}}'))
    assert (await ask(server, Review, tools=[look]))["output_data"] == BAD


async def test_a_remark_beside_an_omitted_field_is_asked_about_once(server):
    server.on(CHAT, says('{"faults": ["loses data"], "reasoning": "It deletes."}'))
    assert (await ask(server, Review))["output_data"] == BAD | {"blocks_release": False}
    assert "left out: blocks_release" in server.seen[CHAT][1].body["messages"][-1]["content"]
