"""An agent's questions reach the flow's caller, and the answers that agent's one task."""

import asyncio
import threading
from contextlib import closing

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from fanflow import AgentError, FlowError, InputRequired, call_agent, extract_latest_text, tagged
from fanflow.testing import Fake, fake_agents
from tests.support.agents import Booking, sdk_agent
from tests.support.callers import answer_of, words_of
from tests.support.graph_files import Conversation, one_node
from tests.support.graphs import THREAD, fan, wired
from tests.support.servers import Project

BOOKED = "agent: Book a flight / Economy / 12A"
GRAPH = """\
import os

from fanflow import END, START, GraphBuilder, attachments, call_agent, extract_query


async def book(state):
    url, text = os.environ["AGENT_URL"], extract_query(state)
    return {"output": await call_agent(url, text, relay=True, **attachments(state))}


def build_graph(settings):
    return GraphBuilder().node("book", book).edge(START, "book").edge("book", END).build()
"""


@pytest.fixture(params=[True, False], ids=["streamed", "polled"])
def booking(request):
    with sdk_agent(kind=Booking, streaming=request.param) as agent:
        yield agent


@pytest.fixture
def project(tmp_path, booking):
    with closing(Project(tmp_path, AGENT_URL=booking.url)) as project:
        project.write("app/graph.py", GRAPH)
        yield project


async def talk(builder, *answers):
    """The questions that were asked, and the final state."""
    graph, asked = builder.build(InMemorySaver()), []
    state = await graph.ainvoke({"log": []}, THREAD)
    for answer in answers:
        asked.append((pause := state["__interrupt__"][0]).value)
        state = await graph.ainvoke(Command(resume={pause.id: answer}), THREAD)
    assert "__interrupt__" not in state
    return asked, state


@pytest.mark.slow
def test_three_commands_make_one_task(project, booking):
    project.write("wish.txt", "a window")
    project.write("pass.txt", "gold")
    first = project.flow("run", "--thread", "t", "Book a flight", "--file", "wish.txt")
    assert (first.status, "Class?" in first.err) == (1, True)
    assert "Seat?" in project.flow("run", "--thread", "t", "Economy", "--file", "pass.txt").err
    assert project.flow("run", "--thread", "t", "12A").out == f"{BOOKED}\n"
    assert len({each.task_id for each in booking.received}) == 1
    assert [[part.raw for part in each.parts[1:]] for each in booking.received] == [
        [b"a window"],
        [b"gold"],
        [],
    ]


@pytest.mark.slow
def test_an_answer_that_arrived_before_a_crash_is_not_sent_again(project, booking):
    booking.held, server = threading.Event(), project.serve()
    task = server.caller().send("Book a flight")
    server.caller().start("Economy", task=task)
    assert booking.working.wait(60)
    server.kill()
    booking.held.set()
    caller = project.serve().caller()
    assert words_of(caller.settled(task)) == "Seat?"
    assert answer_of(caller.send("12A", task=task)) == BOOKED


async def test_a_nodes_calls_take_turns_and_none_is_made_twice(booking):
    async def both(state):
        trips = [call_agent(booking.url, trip, relay=True) for trip in ("out", "back")]
        return tagged("a", "; ".join(each["output_text"] for each in await asyncio.gather(*trips)))

    asked, state = await talk(wired("START a END", a=both), "1st", "1A", "2nd", "9F")
    assert asked == ["Class?", "Seat?"] * 2
    assert extract_latest_text(state) == "agent: out / 1st / 1A; agent: back / 2nd / 9F"
    assert booking.heard == ["out", "1st", "1A", "back", "2nd", "9F"]


async def test_calls_at_once_that_come_in_another_order_are_refused(booking):
    trips = ["car", "hotel"]

    async def both(state):
        trips.reverse()
        await asyncio.gather(*(call_agent(booking.url, trip, relay=True) for trip in trips))

    with pytest.raises(FlowError) as raised:
        await talk(wired("START a END", a=both), "1st")
    assert (raised.value.code, booking.heard) == ("RELAY_MISMATCH", ["hotel"])


async def test_a_failure_and_a_text_that_changes_are_not_sent_again(booking, caplog):
    times = iter(range(9))

    async def second_choice(state):
        with pytest.raises(AgentError, match="out of paper"):
            await call_agent(first_choice.url, "fail", relay=True)
        return tagged("a", await call_agent(booking.url, f"at {next(times)}", relay=True))

    with sdk_agent() as first_choice:
        _, state = await talk(wired("START a END", a=second_choice), "1st", "1A")
    assert (extract_latest_text(state), len(first_choice.received)) == ("agent: at 0 / 1st / 1A", 1)
    assert "has changed since the pause" in caplog.text


async def test_a_retry_sends_what_was_turned_away():
    async def book(state):
        return tagged("a", await call_agent("booking", "Book", relay=True))

    with fake_agents(default=Fake(AgentError("down"), "Booked.")):
        _, state = await talk(wired("START a END", a=book, options={"a": {"retries": 1}}))
    assert extract_latest_text(state) == "Booked."


async def test_each_branch_has_a_task_of_its_own(booking):
    def books(name):
        async def node(state):
            return tagged(name, await call_agent(booking.url, name, relay=True))

        return node

    _, state = await talk(fan(x=books("x"), y=books("y")), *"1234")
    results = state["output"]["output_data"]["results"]
    assert sorted(booking.heard) == [*"1234xy"]
    assert [results[name]["output_text"].count("/") for name in "xy"] == [2, 2]


async def test_a_graph_files_agent_can_relay(booking, tmp_path):
    graph = Conversation(tmp_path, one_node(f"kind: agent, agent: '{booking.url}', relay: true"))
    await graph.ask("Book a flight")
    await graph.answer("Economy")
    await graph.answer("12A")
    assert graph.text == BOOKED


@pytest.mark.parametrize(("relay", "hint"), [(False, "relay=True"), (True, "needs a stored flow")])
async def test_a_question_that_reaches_nobody_says_what_to_do(booking, relay, hint):
    with pytest.raises(InputRequired, match=r"Class\?") as raised:
        await call_agent(booking.url, "Book a flight", relay=relay)
    assert hint in raised.value.hint
