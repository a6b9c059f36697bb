"""A replay runs no tool: what a model's function tools gave is recorded with the replies."""

import asyncio
import threading
from contextlib import contextmanager
from datetime import date
from itertools import count
from unittest.mock import patch

import pytest
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from fanflow import END, START, Agent, AgentError, AIMessage, GraphBuilder, call_llm
from fanflow.testing import Fake, fake_agents, recorded
from fanflow.usage import Meter
from tests.support.graph_files import Conversation, calling, one_node
from tests.support.models import CHAT, calls, says
from tests.support.scripted import ScriptedServer

THREAD = {"configurable": {"thread_id": "1"}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "replies.jsonl"


@contextmanager
def recording(path, *script, fakes=None):
    """The model says what is in the script, and then repeats the last tool's result."""
    with (
        fake_agents(fakes, default=Fake(*script, str)),
        patch.dict("os.environ", FLOW_RECORD="1"),
        recorded(path),
    ):
        yield


async def ask(*tools, question="?"):
    return (await call_llm(Agent("tiny", tools=tools), question))["output_text"]


def ticket_machine():
    numbers = count(1)

    def ticket() -> int:
        """Take the next ticket."""
        return next(numbers)

    return ticket, numbers


async def test_a_tool_runs_once_with_a_real_server_and_not_in_the_replay(path):
    ticket, numbers = ticket_machine()
    async with ScriptedServer() as server:
        server.on(CHAT, calls("ticket"), says("You are first."))
        model = Agent("tiny", provider="openai", base_url=server.url, tools=[ticket])
        with patch.dict("os.environ", FLOW_RECORD="1"), recorded(path):
            await call_llm(model, "?")

    with recorded(path):
        assert await call_llm(model, "?") == {"output_text": "You are first."}
    assert next(numbers) == 2


async def test_equal_calls_each_have_their_own_result(path):
    ticket, numbers = ticket_machine()
    once, twice = calling(("ticket", {})), calling(("ticket", {}), ("ticket", {}))
    with recording(path, twice, once, str, once, str, once):
        live = [await ask(ticket, question=each) for each in ("a", "b", "b")]

    with recorded(path):
        replayed = [await ask(ticket, question=each) for each in ("b", "b", "a")]

    assert (live, replayed, next(numbers)) == (["3", "4", "5"], ["4", "5", "3"], 6)


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ({"day": date(2025, 1, 2)}, "{'day': datetime.date(2025, 1, 2)}"),
        ([{"type": "text", "text": "A block."}], "A block."),
        ("torn \ud800", "torn \ud800"),
        (None, "null"),
    ],
)
async def test_a_direct_result_of_any_type_comes_back(path, result, text):
    results = [result]

    @tool(return_direct=True)
    async def look() -> object:
        """Look."""
        return results.pop()

    with recording(path, calling(("look", {}))):
        assert await ask(look) == text
    with recorded(path):
        assert await ask(look) == text


@pytest.mark.parametrize(("artifact", "replayed"), [({"n": 1}, {"n": 1}), (threading.Lock(), None)])
async def test_an_artifact_reaches_a_later_tool_and_is_recorded_if_json(path, artifact, replayed):
    seen = []

    @tool(response_format="content_and_artifact")
    def fetch() -> tuple:
        """Fetch."""
        return "Fetched.", artifact

    def read(runtime: ToolRuntime) -> str:
        """Read."""
        seen.append(runtime.state["messages"][-2].artifact)
        raise ValueError("no good")

    for _ in range(2):  # The tool that fails runs again, after the replay of the first.
        script = calling(("fetch", {})), calling(("read", {}))
        with recording(path, *script), pytest.raises(ValueError, match="no good"):
            await ask(fetch, read)

    assert seen == [artifact, replayed]


async def test_a_command_is_replayed(path):
    notes = ["A note."]

    def remember(runtime: ToolRuntime) -> Command:
        """Remember."""
        done = ToolMessage("Done.", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [done, ("user", notes.pop())]})

    with recording(path, calling(("remember", {}))):
        assert await ask(remember) == "A note."
    with recorded(path):
        assert await ask(remember) == "A note."


async def test_a_tool_that_raised_is_not_run_by_a_replay_and_its_error_is_not_stored(path):
    errors = [ValueError("sk-secret")]

    def fail() -> str:
        """Fail."""
        raise errors.pop()

    with recording(path, calling(("fail", {}))), pytest.raises(ValueError, match="sk-secret"):
        await ask(fail)

    missing = 'no result is recorded for this call of the tool "fail"'
    with pytest.warns(match=missing), recorded(path), pytest.raises(AgentError, match=missing):
        await ask(fail)
    assert "sk-secret" not in path.read_text()


async def test_what_a_tools_own_calls_cost_counts_once_and_in_the_replay_too(path):
    expert = Agent("expert", price=(1000, 0))
    tokens = {"input_tokens": 7, "output_tokens": 0, "total_tokens": 7}

    def consult() -> str:
        """Consult."""
        return asyncio.run(call_llm(expert, "?"))["output_text"]

    fakes = {expert: AIMessage("Yes.", usage_metadata=tokens)}
    with recording(path, calling(("consult", {})), fakes=fakes), Meter() as live:
        await ask(consult)
    with recorded(path), Meter() as replayed:
        assert await ask(consult) == "Yes."

    assert (live.total.calls, live.total.cost, replayed.total) == (3, 0.007, live.total)


def graph_of(node, **options):
    return GraphBuilder().node("n", node).edge(START, "n").edge("n", END).build(**options)


async def converse(tool, *answers):
    async def node(state):
        return {"output": {"output_text": await ask(tool)}}

    graph, questions = graph_of(node, checkpointer=InMemorySaver()), []
    state = await graph.ainvoke({"messages": [("user", "?")]}, THREAD)
    for answer in answers:
        questions += [each.value for each in state["__interrupt__"]]
        state = await graph.ainvoke(Command(resume=answer), THREAD)
    return questions, state["output"]["output_text"]


async def test_a_tools_pauses_are_replayed_and_its_result_is_that_for_the_answers(path):
    paid = []

    def pay() -> str:
        """Pay."""
        paid.append(f"{interrupt('How much?')} to {interrupt('To whom?')}")
        return paid[-1]

    for answers in (("10", "Ann"), ("10", "Bo")):
        with recording(path, calling(("pay", {})) if not paid else str):
            await converse(pay, *answers)

    with recorded(path):
        assert await converse(pay, "10", "Bo") == (["How much?", "To whom?"], "10 to Bo")
    with pytest.warns(match='"pay"'), recorded(path), pytest.raises(AgentError):
        await converse(pay, "1000")
    assert paid == ["10 to Ann", "10 to Bo"]


async def test_the_pause_of_a_graph_inside_a_tool_is_recorded_too(path):
    inner, starts = graph_of(lambda state: {"output": {"output_text": interrupt("Sure?")}}), []

    async def delegate() -> str:
        """Delegate."""
        starts.append(None)
        return (await inner.ainvoke({"messages": [("user", "?")]}))["output"]["output_text"]

    with recording(path, calling(("delegate", {}))):
        live = await converse(delegate, "Yes.")
    with recorded(path):
        assert await converse(delegate, "Yes.") == live == (["Sure?"], "Yes.")
    assert len(starts) == 2


async def test_fakes_inside_a_replay_really_run_tools(path, recwarn):
    ticket, _ = ticket_machine()
    with recorded(path), fake_agents(default=Fake(calling(("ticket", {})), str)):
        assert await ask(ticket) == "1"
    assert not recwarn


async def test_a_graph_files_budget_holds_in_a_replay_and_its_file_is_written(path, tmp_path):
    ticket, numbers = ticket_machine()
    text = one_node(top="defaults: {max_total_tool_calls: 2}")
    write, take = ("file_write", {"path": "a.md", "content": "A."}), ("ticket", {})

    async def answer():
        talk = Conversation(tmp_path, text, tools=[ticket])
        await talk.ask()
        return talk.text, talk.data["artifacts"]

    with recording(path, calling(write), calling(take), calling(take)):
        live = await answer()
    with recorded(path):
        assert await answer() == live

    assert "max_total_tool_calls is used up" in live[0]
    assert next(numbers) == 2
    assert live[1] == ["a.md"]
