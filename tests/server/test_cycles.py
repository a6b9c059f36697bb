"""Flows whose branches lead back to themselves."""

import shutil
from contextlib import ExitStack

import pytest

from fanflow import Mcp, call_agent, call_tool, extract_query
from tests.support.callers import answer_of, state_of, words_of
from tests.support.flows import answer_to
from tests.support.graphs import wired
from tests.support.servers import served


@pytest.fixture
def ring():
    """Serves flows of which each asks the next, and the last the first. Gives their callers."""

    def serve(size, ask, **settings):
        callers = []

        def flow(number):
            async def onward(state):
                url = callers[(number + 1) % size].url
                return {"output": await ask(url, extract_query(state))}

            return served(lambda _: wired("START onward END", onward=onward).build(), **settings)

        callers += [servers.enter_context(flow(number)) for number in range(size)]
        return callers

    with ExitStack() as servers:
        yield serve


def runs_in(callers):
    return [caller.call("ListTasks")["totalSize"] for caller in callers]


@pytest.mark.parametrize("size", [1, 3])
def test_a_request_that_comes_round_is_refused_at_once(ring, size):
    callers = ring(size, call_agent)
    task = callers[0].send("go")
    assert state_of(task) == "failed"
    assert "a cycle: this flow has been sent the request that it is working on" in words_of(task)
    assert runs_in(callers) == [1] * size


def test_one_that_changes_on_the_way_is_refused_after_three_visits(ring):
    callers = ring(2, lambda url, text: call_agent(url, f"{text}!"))
    assert "already come through this flow 3 time(s)" in words_of(callers[0].send("go"))
    assert runs_in(callers) == [3, 3]


def test_a_cycle_through_mcp_ends_too(ring):
    callers = ring(1, lambda url, text: call_tool(Mcp(f"{url}/mcp"), "ask", text))
    assert "a cycle" in words_of(callers[0].send("go"))
    assert runs_in(callers) == [1]


def test_a_flow_and_its_copy_are_no_cycle(own_stage, tmp_path):
    async def onward(state):
        return {"output": await call_agent(copy.url, extract_query(state))}

    graph = wired("START onward END", onward=onward).build()
    first, second = (f"sqlite:///{tmp_path}/{name}.db" for name in ("first", "second"))
    with served(lambda _: graph, database_url=first):
        pass
    shutil.copy(tmp_path / "first.db", tmp_path / "second.db")
    with (
        served(lambda _: graph, database_url=first) as original,
        served(own_stage.build_graph, database_url=second) as copy,
    ):
        assert answer_of(original.send("go")) == answer_to("go")


def test_a_flow_may_call_itself_on_purpose(ring):
    async def shorter(url, text):
        return await call_agent(url, text[1:]) if text[1:] else {"output_text": text}

    assert answer_of(ring(1, shorter, max_nesting=5)[0].send("abcde")) == "e"
