"""Limits and the holds after a 429. Waits pass on a clock of the test's own."""

import asyncio
import threading
from collections import Counter
from itertools import pairwise
from types import SimpleNamespace

import pytest

from fanflow import Agent, AgentError, FlowError, HumanMessage, Limit, Remote, call_agent, call_llm
from fanflow.calls import rate_limits, retry
from fanflow.calls import send as sending
from fanflow.calls.request import Reply, Request, Transport
from fanflow.calls.retry import HttpFailure
from fanflow.testing import fake_agents
from tests.support.clock import SkippingLoop
from tests.support.models import CHAT, PATHS, says
from tests.support.scripted import Response
from tests.support.wire import STREAM


class Rationed(Transport):
    """It takes `count` requests in any `window` seconds."""

    def __init__(self, count, window=1.0, retry_after="1", seconds=0.2):
        self.taken, self.refused = [], []
        self._count, self._window, self._retry_after = count, window, retry_after
        self._seconds = seconds

    async def send(self, request, on_chunk):
        now = asyncio.get_running_loop().time()
        if sum(now - each < self._window for each in self.taken) >= self._count:
            self.refused.append(now)
            await asyncio.sleep(0.03)
            raise HttpFailure("slow down", status=429, retry_after=self._retry_after)
        self.taken.append(now)
        await asyncio.sleep(self._seconds)
        return Reply("ok")


@pytest.fixture
def batch(monkeypatch):
    """Make so many calls at once, and give their replies or errors."""
    with asyncio.Runner(loop_factory=SkippingLoop) as runner:
        clock = runner.get_loop().time
        for module in (rate_limits, sending):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=clock))
        monkeypatch.setattr(retry, "BACKOFF_SECONDS", (0.1, 0.2, 0.4))

        async def batch(server, calls, *callees, timeout=120):
            fields = {"messages": [HumanMessage("?")], "timeout_hint": "wait", "began": clock()}
            requests = [Request(callee=c, timeout=timeout, **fields) for c in callees or ["rows"]]
            sends = [sending.send(request, server) for request in requests * calls]
            ends = await asyncio.gather(*sends, return_exceptions=True)
            return Counter(getattr(each, "text", None) or str(each) for each in ends)

        yield lambda *args, **options: runner.run(batch(*args, **options))


@pytest.mark.parametrize(
    "rationing", [(20, 1, "1"), (20, 1, ""), (1, 0.05, "1"), (100, 60, "60"), (100, 60, "")]
)
def test_a_batch_loses_no_call_and_is_seldom_refused(batch, rationing):
    server = Rationed(*rationing)
    assert batch(server, 200) == {"ok": 200}
    assert len(server.refused) <= 400


def test_with_a_matching_limit_none_is_refused(batch):
    server = Rationed(20)
    assert batch(server, 200, Remote("rows", limit=Limit(per_minute=1200))) == {"ok": 200}
    assert server.refused == []
    assert all(after - before == pytest.approx(0.05) for before, after in pairwise(server.taken))


def test_a_hold_is_for_all_calls_to_that_model_and_for_no_other(batch):
    server, model = Rationed(0, retry_after="100"), {"base_url": "http://gpu.example"}
    assert batch(server, 1, Agent("a", **model), timeout=10) == {"slow down": 1}
    assert batch(server, 5, Agent("a", **model), timeout=10) == {"slow down": 5}
    assert len(server.refused) == 1
    other, same = Rationed(9), Rationed(9)
    batch(other, 1, Agent("b", **model))
    batch(same, 1, Agent("a", **model))
    assert other.taken[0] < 1 < 100 < same.taken[0]


def test_a_hold_keeps_no_place_in_a_limit_that_another_model_shares(batch):
    class OneIsHeld(Rationed):
        async def send(self, request, on_chunk):
            return await (held.send if request.target == "held" else super().send)(request, None)

    limit, held, free = Limit(concurrent=1, per_minute=600), Rationed(1, 30, "30"), OneIsHeld(9)
    callees = [Remote(name, limit=limit) for name in ("held", "held", "held", "free")]
    assert batch(free, 1, *callees) == {"ok": 4}
    assert free.taken[0] < 1


def test_a_server_that_takes_nobodys_requests_gets_four_tries(batch):
    server = Rationed(0, retry_after="")
    assert (batch(server, 1), len(server.refused)) == ({"slow down": 1}, 4)


def test_a_call_that_times_out_in_the_queue_says_so_and_frees_its_place(batch):
    remote = Remote("rows", limit=Limit(concurrent=1))
    assert batch(Rationed(9, seconds=2), 4, remote, timeout=3) == {
        "ok": 1,
        "the agent rows timed out after 3 s": 1,
        "the agent rows timed out after 3 s, waiting for a turn under its Limit": 2,
    }
    assert batch(Rationed(9), 2, remote) == {"ok": 2}


def test_one_limit_holds_across_agents_models_and_threads():
    limit, both, inside, most = Limit(concurrent=2), threading.Barrier(2), [], []

    def reply(text):
        inside.append(text)
        most.append(len(inside))
        both.wait(60)
        inside.remove(text)
        return text

    calls = [call_llm(Agent("m", limit=limit), f"model {n}") for n in range(4)]
    calls += [call_agent(Remote("a", limit=limit), f"agent {n}") for n in range(4)]
    threads = [threading.Thread(target=asyncio.run, args=[call]) for call in calls]
    with fake_agents(default=reply):
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, threads))
    assert (len(most), max(most)) == (8, 2)


async def test_a_real_429_is_waited_out_more_often_than_another_fault(server):
    server.on(CHAT, *[Response(status=429, headers={"Retry-After": "0.01"})] * 5, says("ok"))
    reply = await call_llm(Agent("tiny", provider="openai", base_url=server.url), "?")
    assert (reply["output_text"], len(server.seen[CHAT])) == ("ok", 6)


@pytest.mark.parametrize("provider", [*PATHS, None])
async def test_a_spent_quota_fails_at_once(agent, provider):
    said = {"message": "You exceeded your current quota", "code": "insufficient_quota"}
    key = PATHS.get(provider, STREAM)
    agent.on(key, Response({"error": said}, 429, {"Retry-After": "1"}))
    with pytest.raises(AgentError) as raised:
        if provider:
            await call_llm(Agent("tiny", provider=provider, base_url=agent.url), "?")
        await call_agent(agent.url, "?")
    assert ("waiting will not help" in raised.value.hint, len(agent.seen[key])) == (True, 1)


async def test_a_request_that_no_wait_would_let_in_fails_at_once(server):
    server.on(CHAT, Response({"error": {"message": "Request too large for tiny"}}, 429))
    with pytest.raises(AgentError, match="too large"):
        await call_llm(Agent("tiny", provider="openai", base_url=server.url), "?")
    assert len(server.seen[CHAT]) == 1


@pytest.mark.parametrize("given", [{"concurrent": 0}, {"concurrent": 1.5}, {"per_minute": "60"}])
def test_a_limit_is_a_number_above_zero(given):
    with pytest.raises(FlowError, match="cannot be"):
        Limit(**given)
