"""What a person approved is what is done, though a paused node starts again from its top."""

import asyncio
from itertools import chain as in_turn
from itertools import count, repeat

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel

from fanflow import (
    END,
    START,
    Agent,
    AgentError,
    FlowState,
    GraphBuilder,
    InputRequired,
    Mcp,
    Settings,
    attachments,
    call_agent,
    call_llm,
    call_tool,
    chain,
    tagged,
)
from fanflow.runs.identity import Identity
from fanflow.runs.run import Message
from fanflow.runs.service import open_flow
from fanflow.testing import Fake, fake_agents
from tests.support.graph_files import calling
from tests.support.graphs import fan, logs, wired

CALLS = {
    "model": lambda: call_llm(Agent("m"), "Draft."),
    "model with tools": lambda: call_llm(Agent("m", tools=[clock]), "Draft."),
    "agent": lambda: call_agent("writer", "Draft."),
    "tool": lambda: call_tool(Mcp("http://127.0.0.1:9/mcp"), "draft", {"to": "Ana"}),
}


def clock() -> str:
    """Tell the time."""
    return "noon"


def drafts():
    numbers = count(1)
    return fake_agents(default=lambda text: f"draft {next(numbers)}")


def alone(node, **options):
    return wired("START a END", a=node, options={"a": options})


async def talk(builder, *answers):
    """The questions that were asked, and the run after the last answer."""
    settings, questions = Settings(database_url="memory"), []
    async with open_flow(lambda _: builder.build(), settings, Identity("shop")) as service:
        run = await service.execute(await service.start("ana", Message("go")))
        for answer in answers:
            assert run.state == "paused", run.problem
            questions.append(run.messages[-1].text)
            message = answer if isinstance(answer, Message) else Message(answer)
            run = await service.execute(await service.answer("ana", run.id, message))
    return questions, run


def plain_graph(node):
    graph = StateGraph(FlowState).add_node("inner", node)
    return graph.add_edge(START, "inner").compile()


def as_tool(node):
    async def pay() -> str:
        """Pay."""
        await node({})
        return "paid"

    async def buyer(state):
        await call_llm(Agent("m", tools=[pay]), "Buy.")

    return alone(buyer)


def as_router(node):
    async def route(state):
        await node(state)
        return END

    builder = GraphBuilder().node("a", lambda state: {}).edge(START, "a")
    return builder.conditional_edge("a", route, [END])


PLACES = {
    "a node": alone,
    "a branch": lambda node: fan(x=node, y=logs("y")),
    "a chain": lambda node: alone(chain(lambda state: {}, node)),
    "a built graph": lambda node: alone(alone(node).build()),
    "a plain LangGraph graph": lambda node: alone(plain_graph(node)),
    "a tool": as_tool,
    "a router": as_router,
}


@pytest.mark.parametrize("place", PLACES)
async def test_a_price_that_has_changed_is_asked_about_and_not_paid(place):
    prices, paid = in_turn([10], repeat(1000)), []

    async def pay(state):
        price = next(prices)
        paid.append((price, interrupt(f"Pay {price}?")))

    with fake_agents(default=Fake(calling(("pay", {})), "Bought.")):
        questions, run = await talk(PLACES[place](pay), "yes", "no")

    assert (questions, paid, run.state) == (["Pay 10?", "Pay 1000?"], [(1000, "no")], "completed")


async def test_an_earlier_question_is_compared_at_every_start_and_takes_later_answers_with_it():
    prices, paid = in_turn([10, 10], repeat(1000)), []

    def pay(state):
        price = next(prices)
        paid.append((price, interrupt(f"Pay {price}?"), interrupt("Sure?")))

    questions, _ = await talk(alone(pay), "yes", "sure of 10", "no", "sure of 1000")

    assert questions == ["Pay 10?", "Sure?", "Pay 1000?", "Sure?"]
    assert paid == [(1000, "no", "sure of 1000")]


@pytest.mark.parametrize(("price", "state"), [(10, "completed"), (1000, "paused")])
async def test_a_retry_has_the_answer_only_for_the_same_question(price, state, monkeypatch):
    monkeypatch.setattr("fanflow.engine.node.FIRST_BACKOFF_SECONDS", 0)
    prices, faults = iter([10, 10, price]), [ConnectionError()]

    async def pay(state):
        interrupt(f"Pay {next(prices)}?")
        if faults:
            raise faults.pop()

    assert (await talk(alone(pay, retries=1), "yes"))[1].state == state


async def test_an_answer_that_does_not_fit_is_asked_for_again():
    class Seat(BaseModel):
        row: int

    async def book(state):
        return {"output": {"row": interrupt("Seat?", response_schema=Seat).row}}

    questions, run = await talk(alone(book), "the aisle", "null", '{"row": 12}')

    assert [each.count("must fit this JSON schema") for each in questions] == [0, 1, 1]
    assert run.output == {"row": 12}


@pytest.mark.parametrize("call", CALLS)
async def test_the_draft_that_was_shown_is_sent_and_paid_for_once(call):
    async def send(state):
        draft = (await CALLS[call]())["output_text"]
        interrupt(f"Send {draft}?")
        again = (await CALLS[call]())["output_text"]
        interrupt(f"And {again}?")
        return {"output": f"{draft}, {again}"}

    with drafts() as made:
        questions, run = await talk(alone(send), "yes", "yes")

    assert questions == ["Send draft 1?", "And draft 2?"]
    assert (run.output, len(made), run.usage["a"].calls) == (
        {"output_text": "draft 1, draft 2"},
        2,
        2,
    )


@pytest.mark.parametrize("place", sorted(set(PLACES) - {"a tool"}))
async def test_a_draft_is_kept_wherever_the_call_is_made(place):
    async def send(state):
        interrupt((await CALLS["model"]())["output_text"])

    with drafts() as made:
        questions, run = await talk(PLACES[place](send), "yes")

    assert (questions, run.state, len(made)) == (["draft 1"], "completed", 1)


async def test_a_node_keeps_its_draft_when_the_router_after_it_asks():
    async def write(state):
        return {"output": await CALLS["model"]()}

    def route(state):
        interrupt(state["output"]["output_text"])
        return END

    builder = GraphBuilder().node("write", write).edge(START, "write")
    with drafts():
        questions, run = await talk(builder.conditional_edge("write", route, [END]), "yes")

    assert (questions, run.output) == (["draft 1"], {"output_text": "draft 1"})


async def test_a_branch_that_waits_while_another_is_answered_calls_nobody():
    def asks(name):
        async def node(state):
            return tagged(name, interrupt((await CALLS["model"]())["output_text"]))

        return node

    with drafts() as made:
        _, run = await talk(fan(x=asks("x"), y=asks("y")), "yes", "yes")

    assert (run.state, len(made)) == ("completed", 2)


async def test_equal_calls_at_once_keep_their_order_whichever_ended_first():
    numbers, second_has_ended = count(1), asyncio.Event()

    async def reply(text):
        if (number := next(numbers)) == 1:
            await second_has_ended.wait()
        second_has_ended.set()
        return f"draft {number}"

    async def send(state):
        replies = await asyncio.gather(CALLS["agent"](), CALLS["agent"]())
        interrupt(", ".join(each.pop("output_text") for each in replies))

    with fake_agents(default=reply):
        questions, run = await talk(alone(send), "yes")

    assert (questions, run.state) == (["draft 1, draft 2"], "completed")


async def test_a_call_that_asks_something_else_is_made_and_its_question_asked():
    quantities = in_turn([1], repeat(100))

    async def buy(state):
        quote = await call_agent("shop", "Quote.", data={"quantity": next(quantities)})
        interrupt(f"Pay {quote['output_text']}?")

    with fake_agents(default=Fake("10", "1000")):
        questions, _ = await talk(alone(buy), "yes", "no")

    assert questions == ["Pay 10?", "Pay 1000?"]


async def test_data_that_comes_with_the_answer_does_not_make_an_earlier_call_a_new_one():
    async def send(state):
        draft = await call_llm(Agent("m"), "Draft.", **attachments(state))
        return {"output": {"draft": draft, "answer": interrupt(draft["output_text"])}}

    with drafts():
        _, run = await talk(alone(send), Message("", {"approved": True}))

    assert run.output == {"draft": {"output_text": "draft 1"}, "answer": {"approved": True}}


async def test_a_failure_that_the_node_caught_is_raised_again():
    async def send(state):
        with pytest.raises(AgentError, match="down"):
            await CALLS["agent"]()
        interrupt("Go on without it?")

    with fake_agents(default=Fake(AgentError("down"), "back up")) as made:
        _, run = await talk(alone(send), "yes")

    assert (run.state, len(made)) == ("completed", 1)


@pytest.mark.parametrize("other_tools", ["none", "the same"])
async def test_a_paused_call_does_not_take_the_result_of_a_like_one_that_had_ended(other_tools):
    refunded, second_has_answered = [], asyncio.Event()

    async def refund() -> str:
        """Refund."""
        await second_has_answered.wait()
        refunded.append(interrupt("Refund?"))
        return "refunded"

    async def second():
        tools = [refund] if other_tools == "the same" else []
        reply = await call_llm(Agent("m", tools=tools), "Help.")
        second_has_answered.set()
        return reply

    async def both(state):
        replies = await asyncio.gather(call_llm(Agent("m", tools=[refund]), "Help."), second())
        return {"output": {"said": [each["output_text"] for each in replies]}}

    replies = [calling(("refund", {})), "advice", str.upper]
    if other_tools == "none":
        replies[:2] = reversed(replies[:2])  # A call with no tool loop reaches the model first.
    with fake_agents(default=Fake(*replies)):
        _, run = await talk(alone(both), "yes")

    assert (refunded, run.output) == (["yes"], {"said": ["REFUNDED", "advice"]})


@pytest.mark.parametrize("checkpointer", [None, False, InMemorySaver()])
async def test_a_draft_from_a_flow_that_the_node_asks_is_kept(checkpointer):
    async def write(state):
        return {"output": await CALLS["model"]()}

    writer = alone(write).build(checkpointer)

    async def send(state):
        interrupt((await writer.ask("Draft."))["output_text"])

    with drafts() as made:
        questions, run = await talk(alone(send), "yes")

    assert (questions, run.state, len(made)) == (["draft 1"], "completed", 1)


async def test_a_second_answer_to_a_relayed_question_is_refused_and_not_dropped():
    prices = in_turn([10, 10, 10], repeat(1000))

    async def book(state):
        interrupt(f"Pay {next(prices)}?")
        await call_agent("airline", "Book.", relay=True)
        interrupt("Done?")

    with fake_agents(default=Fake(InputRequired("asks", question="Class?"), "Booked.")):
        _, run = await talk(alone(book), "yes", "economy", "yes", "yes", "business")

    assert (run.state, run.problem.code) == ("failed", "RELAY_MISMATCH")
