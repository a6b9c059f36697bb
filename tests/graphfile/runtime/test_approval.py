"""Pauses: what the person is asked, and that nothing is done or paid for twice."""

import pytest

from fanflow import AgentError, FlowError
from fanflow.testing import Fake, fake_agents
from tests.support.graph_files import (
    TRIP,
    Conversation,
    calling,
    edited,
    one_node,
    texts,
    verdict,
)

SEARCH = calling(("web.search", {"query": "맛집"}))
REPLIES = {"brief": "b", "draft": {"plan": "p"}, "critic": verdict("good")}


@pytest.fixture
def searched():
    return []


@pytest.fixture
def planner(tmp_path, searched):
    def search(query: str) -> str:
        searched.append(query)
        return "a result"

    return lambda fields: Conversation(tmp_path, one_node(fields), tools={"web.search": search})


async def test_a_node_waits_before_and_after_its_work_and_does_it_once(planner):
    graph = planner("interrupt_before: true, interrupt_after: true")
    with fake_agents({"solo": "the work"}) as calls:
        await graph.ask()
        assert (graph.questions, calls) == (['Run "solo"? (yes/no)'], [])
        await graph.answer("Yes, please")
        assert graph.questions == ['"solo" has finished:\n\nthe work\n\nGo on? (yes/no)']
        await graph.answer("y")
    assert (graph.text, len(calls)) == ("the work", 1)


async def test_an_unclear_answer_is_asked_again_and_a_no_stops_the_run(planner):
    graph = planner("interrupt_before: true, retries: 2")
    with fake_agents(default="the work") as calls:
        await graph.ask()
        for unclear in ("yesterday", ""):
            await graph.answer(unclear)
            assert graph.questions == ['Please answer yes or no.\nRun "solo"? (yes/no)']
        with pytest.raises(FlowError, match='"solo" was not approved: no, too dear') as error:
            await graph.answer("no, too dear")
    assert (error.value.code, calls) == ("NOT_APPROVED", [])


async def test_a_retry_neither_asks_again_nor_is_repeated_on_resume(planner):
    graph = planner("interrupt_before: true, interrupt_after: true, retries: 1")
    with fake_agents(default=Fake(AgentError("busy"), "the work")) as calls:
        await graph.ask()
        await graph.answer("yes")
        await graph.answer("yes")
    assert (graph.text, len(calls)) == ("the work", 2)


async def test_in_plan_mode_a_tool_runs_only_once_it_is_approved(planner, searched):
    graph = planner("runner: {mode: plan, force_tool: web.search}")
    with fake_agents(default=Fake({"query": "맛집"}, lambda result: f"I have {result}")) as calls:
        await graph.ask()
        question = '"solo" wants to call:\n  web_search {"query": "맛집"}\nAllow it? (yes/no)'
        assert (graph.questions, searched) == ([question], [])
        await graph.answer("yes")
    assert (graph.text, searched, len(calls)) == ("I have a result", ["맛집"], 2)


async def test_a_refused_call_goes_back_to_the_model_with_the_persons_words(planner, searched):
    graph = planner("runner: {mode: plan}")
    with fake_agents(default=Fake(SEARCH, lambda result: result)):
        await graph.ask()
        await graph.answer("No: use what you know")
    assert graph.text.endswith("the person said: No: use what you know")
    assert searched == []


async def test_in_plan_mode_a_retry_keeps_the_call_that_was_approved(planner, searched):
    graph = planner("runner: {mode: plan}, retries: 1")
    with fake_agents(default=Fake(AgentError("busy"), SEARCH, AgentError("busy"), "done")) as calls:
        await graph.ask()
        await graph.answer("yes")
    assert (graph.text, searched, len(calls)) == ("done", ["맛집"], 4)


@pytest.mark.parametrize(
    ("kind", "question"),
    [("llm", '"solo" has finished:\n\nmy plan'), ("agent, agent: planner", 'Run "solo"?')],
)
async def test_plan_mode_pauses_even_with_no_tool_to_call(planner, kind, question):
    graph = planner(f"runner: {{mode: plan}}, kind: {kind}")
    with fake_agents(default="my plan") as calls:
        await graph.ask()
        assert graph.questions[0].startswith(question)
        await graph.answer("ok")
    assert (graph.text, len(calls)) == ("my plan", 1)


async def test_paused_branches_are_answered_one_by_one_and_merge_as_declared(tmp_path):
    text = edited(
        TRIP,
        ("{id: food,", "{id: food, interrupt_after: true,"),
        ("{id: sights,", "{id: sights, runner: {mode: plan},"),
        ("{id: draft,", "{id: draft, interrupt_before: true,"),
        ("sights, to: draft", "sights, to: draft, when: approvals_resolved"),
    )
    trip = Conversation(tmp_path, text, tools={"web.search": lambda query: "a result"})
    branches = {"food": {"ideas": ["tapas"]}, "sights": Fake(SEARCH, {"ideas": ["castle"]})}
    with fake_agents({**REPLIES, **branches}) as calls:
        await trip.ask()
        assert len(trip.questions) == 2
        for _ in range(3):
            await trip.answer("yes")
    assert trip.data["state"] == {"ideas": ["tapas", "castle"], "idea_count": 2, "plan": "p"}
    assert [len(texts(calls, name)) for name in ("food", "sights", "draft")] == [1, 2, 1]


async def test_a_judge_that_pauses_in_a_loop_asks_each_time_and_keeps_its_count(tmp_path):
    trip = Conversation(
        tmp_path, edited(TRIP, ("{id: critic,", "{id: critic, interrupt_after: true,"))
    )
    with fake_agents(
        {**REPLIES, "critic": verdict("again", "slower"), "redo": "r"}, default={"ideas": []}
    ) as calls:
        await trip.ask()
        assert "again, with a score of 0.5: because\n- slower" in trip.questions[0]
        await trip.answer("yes")
        await trip.answer("yes")
    assert (trip.text, len(texts(calls, "critic"))) == ("r", 2)
    assert "The answer so far:\np\n\nThe judge suggests:\n- slower" in texts(calls, "redo")[0]
