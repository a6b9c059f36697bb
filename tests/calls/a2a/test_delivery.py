"""A message is sent once, its task is followed, and a task that we leave is cancelled."""

import asyncio
import threading
import time
from contextlib import suppress
from email.utils import formatdate

import pytest

from fanflow import (
    END,
    START,
    AgentError,
    AgentTimeout,
    GraphBuilder,
    HumanMessage,
    Join,
    call_agent,
    call_agent_auto,
    chain,
    create_registry_node,
)
from fanflow.calls.a2a import delivery
from fanflow.calls.a2a.shielded_task import wait_for_shielded_tasks
from tests.support.agents import nobody_listening
from tests.support.graphs import run, wired
from tests.support.scripted import DROP, Response, Stream
from tests.support.wire import (
    CANCEL,
    CARD,
    GET,
    SEND,
    STREAM,
    WORKING,
    card,
    chunk,
    error,
    message,
    stored,
)


def setting(event, reply):
    """A reply that says when it has been asked for."""
    return lambda request: event.set() or reply


def our_tasks():
    return {each for each in asyncio.all_tasks() if "_connected" not in repr(each)}


@pytest.mark.parametrize("status", [429, 503])
async def test_a_busy_agent_is_asked_again(agent, status):
    agent.on(STREAM, Response(status=status), Response(status=status), message("at last"))
    assert await call_agent(agent.url, "?") == {"output_text": "at last"}


async def test_retry_after_is_waited_out(agent):
    asked = []

    def busy_once(request):
        asked.append(time.monotonic())
        return message("now") if asked[1:] else Response(status=429, headers={"Retry-After": "0.2"})

    agent.on(STREAM, busy_once)
    await call_agent(agent.url, "?")
    assert asked[1] - asked[0] >= 0.2


@pytest.mark.parametrize("later", ["3600", formatdate(time.time() + 3600, usegmt=True)], ids="sd")
async def test_retry_after_past_the_deadline_fails_at_once(agent, later):
    agent.on(STREAM, Response({"detail": "full"}, 503, {"Retry-After": later}))
    with pytest.raises(AgentError, match="HTTP 503: full"):
        await call_agent(agent.url, "?")
    assert len(agent.seen[STREAM]) == 1


@pytest.mark.parametrize(("status", "sends"), [(503, 4), (401, 1), (404, 1)])
async def test_a_refused_send_leaves_the_node_free_to_retry(agent, attempt, status, sends):
    agent.on(STREAM, Response(status=status))
    with pytest.raises(AgentError, match=f"HTTP {status}"):
        await call_agent(agent.url, "?")
    assert len(agent.seen[STREAM]) == sends
    assert attempt.accepted_sends == 0


async def test_an_agent_that_is_down_is_unreachable(attempt):
    with nobody_listening() as url, pytest.raises(AgentError) as raised:
        await call_agent(url, "?")
    assert str(raised.value) == f"the agent {url} is unreachable"
    assert "app/config.py" in raised.value.hint
    assert attempt.accepted_sends == 0


async def test_a_refused_call_does_not_make_its_node_forget_another(agent, attempt):
    answer = asyncio.Event()
    agent.on(STREAM, Stream(answer, message("yes")))
    with nobody_listening() as url:
        refused = asyncio.create_task(call_agent(url, "?"))
        accepted = asyncio.create_task(call_agent(agent.url, "?"))
        await asyncio.gather(refused, return_exceptions=True)
    assert attempt.accepted_sends == 1
    answer.set()
    await accepted
    assert attempt.accepted_sends == 1


@pytest.mark.parametrize(("first", "sends"), [(Response(status=404), 2), (DROP, 1)])
async def test_a_nodes_retries_resend_only_what_was_refused(agent, first, sends):
    agent.on(STREAM, first, message("yes"))
    builder = GraphBuilder().node("ask", create_registry_node(agent.url, source="ask"), retries=1)
    graph = builder.edge(START, "ask").edge("ask", END).build()
    with suppress(AgentError):
        await graph.ainvoke({"messages": [HumanMessage("?")]})
    assert len(agent.seen[STREAM]) == sends


@pytest.mark.parametrize("ending", [[], [DROP]], ids=["ends", "breaks"])
async def test_a_stream_that_stops_early_is_followed_up(agent, attempt, ending):
    agent.on(STREAM, Stream(WORKING, chunk("Lis"), *ending))
    agent.on(
        GET, DROP, Response(status=503), Response(status=502), stored("completed", ["Lis", "bon"])
    )
    assert await call_agent_auto(agent.url, "?") == {"output_text": "Lisbon"}
    assert attempt.chunks == ["Lis", "bon"]
    assert len(agent.seen[STREAM]) == 1


@pytest.mark.parametrize(
    ("poll", "reason"),
    [(error(-32001, "no such task"), "no such task"), (Response(status=503), "could not poll")],
)
async def test_a_lost_task_is_an_error_and_no_second_send(
    agent, attempt, monkeypatch, poll, reason
):
    monkeypatch.setattr(delivery, "OUTAGE_WAIT", 0.01)
    agent.on(STREAM, Stream(WORKING, DROP))
    agent.on(GET, poll)
    with pytest.raises(AgentError, match=reason):
        await call_agent(agent.url, "?")
    assert len(agent.seen[STREAM]) == 1
    assert attempt.accepted_sends == 1


async def test_a_timeout_cancels_the_task(agent, monkeypatch):
    limits, real_timeout = [], asyncio.timeout
    monkeypatch.setattr(asyncio, "timeout", lambda s: limits.append(real_timeout(s)) or limits[-1])
    agent.on(CARD, card(agent.url, streaming=False))
    agent.on(SEND, WORKING)
    agent.on(GET, lambda request: limits[0].reschedule(0) or Stream(asyncio.Event()))
    with pytest.raises(AgentTimeout, match="timed out after 120 s"):
        await call_agent(agent.url, "?")
    await wait_for_shielded_tasks()
    assert [each.body["params"]["id"] for each in agent.seen[CANCEL]] == ["job-7"]


async def test_a_task_is_cancelled_even_if_its_id_comes_after_we_were(agent, monkeypatch):
    monkeypatch.setattr(delivery, "TASK_ID_WAIT", 30)
    sent, name_it, before = asyncio.Event(), asyncio.Event(), our_tasks()
    agent.on(STREAM, setting(sent, Stream(name_it, WORKING, asyncio.Event())))
    call = asyncio.create_task(call_agent(agent.url, "?"))
    await sent.wait()
    for _ in range(3):  # By the node's timeout, then the join's, then the flow's end.
        call.cancel()
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError):
        await call
    name_it.set()
    await wait_for_shielded_tasks()
    assert len(agent.seen[CANCEL]) == 1
    assert our_tasks() == before


@pytest.mark.parametrize("events", [[], [WORKING]], ids=["names no task", "ignores the cancel"])
async def test_a_frozen_agent_cannot_hold_up_a_cancelled_call(agent, monkeypatch, events):
    monkeypatch.setattr(delivery, "TASK_ID_WAIT", 0.05)
    monkeypatch.setattr(delivery, "CANCEL_WAIT", 0.05)
    sent, before = asyncio.Event(), our_tasks()
    agent.on(STREAM, setting(sent, Stream(*events, asyncio.Event())))
    agent.on(CANCEL, Stream(asyncio.Event()))
    call = asyncio.create_task(call_agent(agent.url, "?"))
    await sent.wait()
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    await wait_for_shielded_tasks()
    assert our_tasks() == before


async def test_a_race_ends_at_once_and_its_loser_is_cancelled_before_the_loop_closes(
    agent, monkeypatch, caplog
):
    monkeypatch.setattr(delivery, "TASK_ID_WAIT", 600)
    sent, name_it, loop = threading.Event(), asyncio.Event(), asyncio.get_running_loop()
    agent.on(STREAM, setting(sent, Stream(name_it, WORKING, asyncio.Event())))

    async def quick(state):
        await asyncio.to_thread(sent.wait)
        return {}

    graph = (
        GraphBuilder()
        .node("slow", create_registry_node(agent.url, source="slow"))
        .node("quick", quick)
        .node("merge", lambda state: {}, join=Join(first=1))
        .edge(START, "slow")
        .edge(START, "quick")
        .edge(["slow", "quick"], "merge")
        .edge("merge", END)
        .build()
    )

    async def program():
        await graph.ainvoke({"messages": [HumanMessage("?")]})
        loop.call_soon_threadsafe(name_it.set)

    await asyncio.to_thread(asyncio.run, program())
    assert len(agent.seen[CANCEL]) == 1
    assert not caplog.records


@pytest.mark.parametrize("around", [lambda node: node, chain])
async def test_a_nodes_timeout_replaces_that_of_its_agent(agent, monkeypatch, around):
    monkeypatch.setattr("fanflow.calls.call_agent.TIMEOUT", 0)
    agent.on(STREAM, message("in time"))
    node = around(create_registry_node(agent.url, source="ask"))
    state = await run(wired("START ask END", ask=node, options={"ask": {"timeout": 600}}))
    assert state["messages"][-1].text == "in time"
    with pytest.raises(AgentTimeout) as raised:
        await run(wired("START ask END", ask=node))
    assert raised.value.hint == "give its node a longer `timeout`"
