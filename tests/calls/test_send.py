"""What any transport gets from `send`, whoever it carries requests to."""

import asyncio

import pytest

from fanflow import Agent, AgentError, AgentTimeout, HumanMessage
from fanflow.calls.request import Reply, Request, Transport
from fanflow.calls.retry import HttpFailure
from fanflow.calls.send import send
from fanflow.testing import fake_agents

HANG = object()


class Scripted(Transport):
    def __init__(self, *failures):
        self.failures, self.tries = list(failures), 0

    async def send(self, request, on_chunk):
        self.tries += 1
        if self.failures and self.failures[0] is HANG:
            await asyncio.Event().wait()
        if self.failures:
            raise self.failures.pop(0)
        if on_chunk:
            on_chunk("chunk")
        return Reply("done")


def request(callee="tides", timeout=30, **fields):
    messages = [HumanMessage("?")]
    return Request(callee=callee, messages=messages, timeout=timeout, timeout_hint="wait", **fields)


def answered(status, **fields):
    return HttpFailure(f"HTTP {status}", status=status, **fields)


@pytest.mark.parametrize(
    ("failures", "tries", "accepted"),
    [
        ([answered(503)] * 4, 4, 0),
        ([HttpFailure("no connection", connected=False), answered(429), answered(401)], 3, 0),
        ([answered(429, retry_after="31")], 1, 0),
        ([answered(503), answered(500)], 2, 1),
        ([HttpFailure("the connection broke")], 1, 1),
        ([AgentError("it was never sent")], 1, 0),
    ],
)
async def test_only_what_was_turned_away_is_sent_again(attempt, failures, tries, accepted):
    transport = Scripted(*failures)
    with pytest.raises(AgentError) as caught:
        await send(request(), transport)
    assert (caught.value, transport.tries, attempt.accepted_sends) == (
        failures[-1],
        tries,
        accepted,
    )


@pytest.mark.parametrize(
    ("callee", "name", "accepted"),
    [("tides", "the agent tides", 1), (Agent("tiny"), "the model tiny", 0)],
)
async def test_after_a_timeout_only_an_agent_may_have_acted(attempt, callee, name, accepted):
    with pytest.raises(AgentTimeout, match=f"^{name} timed out after 0.05 s"):
        await send(request(callee, timeout=0.05), Scripted(HANG))
    assert attempt.accepted_sends == accepted


@pytest.mark.parametrize(("streams", "chunks"), [(True, ["chunk"]), (False, [])])
async def test_chunks_are_passed_on_only_if_the_request_streams(attempt, streams, chunks):
    assert await send(request(streams=streams), Scripted(answered(503))) == Reply("done")
    assert (attempt.chunks, attempt.accepted_sends) == (chunks, 1)


async def test_a_fake_takes_the_place_of_any_transport():
    transport = Scripted()
    with fake_agents({"tides": "faked"}):
        assert await send(request(), transport) == Reply("faked")
    assert transport.tries == 0
