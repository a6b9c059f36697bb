"""Each conversation has a context with each agent, in which the agent can remember it."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph

from fanflow import START, AgentError, FlowState, call_agent, chain
from fanflow.attempt import current_attempt
from fanflow.calls.a2a import contexts
from fanflow.calls.a2a.contexts import context_of
from fanflow.calls.request import Request
from tests.support.graphs import THREAD, fan, logs, wired
from tests.support.scripted import Response, Stream
from tests.support.wire import CARD, STREAM, card, error, message, task


def contexts_sent(agent):
    return [each.body["params"]["message"].get("contextId") for each in agent.seen[STREAM]]


async def test_each_conversation_and_branch_has_a_stable_context_with_each_agent(agent, attempt):
    agent.on(f"/other{CARD}", card(agent.url))
    agent.on(STREAM, message("ok"))

    async def context(thread, source="web", path="", **given):
        attempt.conversation, attempt.source = thread, source
        await call_agent(agent.url + path, "?", **given)
        return contexts_sent(agent)[-1]

    first = await context("monday")
    assert await context("monday") == first
    others = [await context("friday"), await context("monday", "docs")]
    assert len({first, *others, await context("monday", path="/other"), None}) == 5
    assert await context("monday", context_id="mine") == "mine"
    assert await context("monday", context_id="") is None
    assert await context("monday", task_id="job-7") is None
    assert await context(None) is None


async def test_the_id_is_the_one_that_agents_already_know_a_conversation_by(attempt):
    attempt.conversation, attempt.source = "monday", "web"
    request = Request(callee="https://a.example?key=1", messages=[], timeout=1, timeout_hint="")
    async with context_of(request) as context:
        assert context.id == "523d8185-2c99-58b2-aae4-8778395684bb"


async def test_a_branch_inside_each_item_has_a_context_of_its_own(agent):
    agent.on(STREAM, message("ok"))

    async def web(state):
        await call_agent(agent.url, "?")

    outer = wired("w j END", w=fan(web=web, other=logs("other")).build())
    await outer.fan_out(START, lambda state: [1, 2], "w").build().ainvoke({}, THREAD)
    assert len(set(contexts_sent(agent))) == 2


async def test_calls_at_once_have_a_context_each_and_the_first_has_the_usual_one(agent, attempt):
    attempt.conversation = "monday"
    agent.on(STREAM, lambda request: message(request.body["params"]["message"]["contextId"]))
    alone = await call_agent(agent.url, "?")
    at_once = await asyncio.gather(*(call_agent(agent.url, "?") for _ in range(4)))
    assert at_once[0] == alone
    assert len({each["output_text"] for each in at_once}) == 4
    assert await asyncio.gather(*(call_agent(agent.url, "?") for _ in range(4))) == at_once


def accepting_only_its_own(agent, refusal):
    made = []

    def reply(request):
        context = request.body["params"]["message"].get("contextId")
        if context is None:
            made.append(context := f"own-{len(agent.seen[STREAM])}")
        return message(context, contextId=context) if context in made else refusal

    agent.on(STREAM, reply)
    return made


REFUSALS = [
    error(-32602, "Invalid params"),
    error(-32603, "unknown contextId"),
    Response({"detail": "bad request"}, 400),
    Response({"detail": "Context abc was not found"}, 404),
    Stream(task("rejected", words="no such context")),
    Stream(task("failed", words="Unknown contextId")),
]


@pytest.mark.parametrize("refusal", REFUSALS)
async def test_an_agent_that_refuses_our_context_gives_one_that_is_kept(agent, attempt, refusal):
    attempt.conversation = "monday"
    accepting_only_its_own(agent, refusal)
    for _ in range(2):
        assert await call_agent(agent.url, "?") == {"output_text": "own-2"}
    assert contexts_sent(agent)[1:] == [None, "own-2"]


async def test_an_agent_that_answers_in_a_context_of_its_own_is_sent_that_one(agent, attempt):
    attempt.conversation = "monday"
    agent.on(STREAM, message("ok", contextId="own"))
    for _ in range(2):
        await call_agent(agent.url, "?")
    assert contexts_sent(agent)[1] == "own"


@pytest.mark.parametrize("around", [lambda node: node, chain])
async def test_it_is_stored_with_the_conversation_and_renewed_once_it_has_expired(agent, around):
    made = accepting_only_its_own(agent, REFUSALS[0])

    async def ask(state):
        return {"output": await call_agent(agent.url, "?")}

    async def answer():
        return (await graph.ainvoke({}, THREAD))["output"]["output_text"]

    graph = wired("START ask END", ask=around(ask)).build(InMemorySaver())
    first = await answer()
    assert await answer() == first
    assert not contexts._memory_notes
    made.clear()
    second = await answer()
    assert await answer() == second != first


@pytest.mark.parametrize(
    ("reply", "given"),
    [
        (error(-32602, "unknown contextId"), {"context_id": "mine"}),
        (error(-32603, "invalid context length"), {}),
        (error(-32603, "order placed, but session id 41 has expired"), {}),
        (Response({"detail": "timed out in contextId 9"}, 504), {}),
        (Stream(task("failed", ["Half"], words="unknown contextId")), {}),
        (Stream(task("rejected", words="not my job")), {}),
    ],
)
async def test_no_other_failure_is_sent_again(agent, attempt, reply, given):
    attempt.conversation = "monday"
    agent.on(STREAM, reply)
    with pytest.raises(AgentError):
        await call_agent(agent.url, "?", **given)
    assert len(agent.seen[STREAM]) == 1


async def test_two_flows_that_use_one_thread_id_have_a_context_each(agent):
    agent.on(STREAM, message("ok"))

    async def ask(state):
        await call_agent(agent.url, "?")

    for _ in range(2):
        flow = wired("START ask END", ask=chain(ask)).build(InMemorySaver())
        for _ in range(2):
            await flow.ainvoke({}, THREAD)

    first, its_next_turn, second, _ = contexts_sent(agent)
    assert first == its_next_turn != second


async def test_a_conversation_that_was_stored_with_no_id_keeps_its_context(agent, attempt):
    agent.on(STREAM, message("ok"))
    attempt.conversation = THREAD["configurable"]["thread_id"]
    await call_agent(agent.url, "?")
    current_attempt.set(None)

    async def ask(state):
        await call_agent(agent.url, "?")

    saver = InMemorySaver()
    earlier = StateGraph(FlowState).add_node("ask", lambda state: {}).add_edge(START, "ask")
    await earlier.compile(saver).ainvoke({"messages": []}, THREAD)
    await wired("START ask END", ask=ask).build(saver).ainvoke({}, THREAD)

    by_thread_id, sent = contexts_sent(agent)
    assert sent == by_thread_id


@pytest.mark.parametrize("parent", ["a node that invokes it", "a plain LangGraph graph"])
async def test_a_flow_inside_another_graph_keeps_its_context_across_turns(agent, parent):
    agent.on(STREAM, message("ok"))

    async def ask(state):
        await call_agent(agent.url, "?")

    inner = wired("START ask END", ask=ask).build()

    async def invokes(state):
        await inner.ainvoke({})

    if parent == "a node that invokes it":
        graph = wired("START a END", a=invokes).build(InMemorySaver())
    else:
        plain = StateGraph(FlowState).add_node("flow", inner).add_edge(START, "flow")
        graph = plain.compile(InMemorySaver())
    for _ in range(2):
        await graph.ainvoke({"messages": []}, THREAD)

    first, second = contexts_sent(agent)
    assert first == second
