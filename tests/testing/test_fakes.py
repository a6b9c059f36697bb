import asyncio

import pytest

from fanflow import (
    END,
    START,
    Agent,
    AgentError,
    AgentTimeout,
    AIMessage,
    GraphBuilder,
    HumanMessage,
    InputRequired,
    Join,
    Remote,
    branch_results,
    call_agent,
    call_llm,
    create_registry_node,
    merge_results,
    tagged,
)
from fanflow.testing import Call, Fake, fake_agents
from tests.support.scripted import ScriptedServer

MODEL = Agent("tiny")
QUESTION = {"messages": [HumanMessage("Why?")]}


@pytest.fixture(params=["agent", "model"])
def ask(request):
    if request.param == "agent":
        return lambda text, **options: call_agent("demo:echo", text, **options)
    return lambda text, **options: call_llm(MODEL, text, **options)


def merge(state):
    return merge_results(branch_results(state))


async def answers(builder):
    graph = builder.node("merge", merge, join=Join(require=1)).edge("merge", END).build()
    data = (await graph.ainvoke(QUESTION))["output"]["output_data"]
    return {source: each["output_text"] for source, each in data["results"].items()} | data[
        "errors"
    ]


async def test_replies_of_every_kind_come_in_turn_and_the_last_repeats(ask):
    async def shout(text):
        return text.upper()

    rich = {"output_text": "three", "output_data": {"n": 3}}
    script = Fake("one", AIMessage("two"), rich, {"n": 4}, KeyError("five"), str.title, shout)
    with fake_agents(default=script):
        assert await ask("?") == {"output_text": "one"}
        assert await ask("?") == {"output_text": "two"}
        assert await ask("?") == rich
        assert await ask("?") == {"output_text": "", "output_data": {"n": 4}}
        with pytest.raises(KeyError, match="five"):
            await ask("?")
        texts = [(await ask(text))["output_text"] for text in ("six", "seven", "eight")]
    assert texts == ["Six", "SEVEN", "EIGHT"]


async def test_a_fake_starts_again_in_each_block_and_ends_with_it():
    script = Fake("first", "second")
    for _ in range(2):
        with fake_agents(default=script):
            assert await call_agent("demo:echo", "real") == {"output_text": "first"}
    assert await call_agent("demo:echo", "real") == {"output_text": "real"}


async def test_a_slow_fake_meets_the_calls_timeout(ask):
    with fake_agents(default=Fake("late", delay=600)), pytest.raises(AgentTimeout):
        await ask("?", timeout=0.01)


async def test_a_call_with_no_fake_fails_without_reaching_the_network():
    async with ScriptedServer() as server:
        with pytest.warns(match="another"), fake_agents({"another": "hello"}):
            for call in (
                call_agent(server.url, "?"),
                call_llm(Agent("m", base_url=server.url), "?"),
            ):
                with pytest.raises(AgentError, match="no fake for this call"):
                    await call
    assert server.connections == 0


async def test_keys_are_nodes_sources_references_and_agents():
    async def think(state):
        return tagged("think", await call_llm(MODEL, "Think", state=state))

    builder = GraphBuilder().node("think", think)
    for name in ("web", "docs", "docs_again"):
        builder.node(name, create_registry_node("demo:echo", source=name))
    builder.node("news", create_registry_node("demo:echo", source="news"))
    for name in ("think", "web", "docs", "news"):
        builder.edge(START, name)
    builder.edge("docs", "docs_again").edge(["think", "web", "docs_again", "news"], "merge")

    fakes = {MODEL: "by object", "web": AgentError("down"), "docs": Fake("1", "by source")}
    with fake_agents({**fakes, "demo:echo": "by reference"}) as calls:
        given = await answers(builder)
    assert given == {
        "think": "by object",
        "web": "down",
        "docs": "by source",
        "news": "by reference",
    }
    assert {Call("think", MODEL, "Think"), Call("web", "demo:echo", "Why?")} < set(calls)
    assert len(calls) == 5


async def test_one_item_of_a_fan_out_can_have_its_own_fake():
    builder = GraphBuilder().node("worker", create_registry_node("demo:echo", source="worker"))
    builder.fan_out(START, lambda state: ["a", "b"], "worker").edge("worker", "merge")
    with fake_agents({"worker": "usual", "worker[1]": "special"}):
        assert await answers(builder) == {"worker[0]": "usual", "worker[1]": "special"}


async def test_a_failing_fake_lets_a_node_retry():
    builder = GraphBuilder().node("web", create_registry_node("demo:echo", source="web"), retries=1)
    graph = builder.edge(START, "web").edge("web", END).build()
    with fake_agents({"web": Fake(AgentError("down"), "back")}):
        assert (await graph.ainvoke(QUESTION))["messages"][-1].text == "back"


async def test_fakes_reach_a_thread_that_shares_no_context(ask):
    with fake_agents(default="hello"):
        reply = await asyncio.get_running_loop().run_in_executor(None, asyncio.run, ask("?"))
    assert reply == {"output_text": "hello"}


@pytest.mark.parametrize(
    ("first", "sends"),
    [
        (ValueError("plain"), 2),
        (AgentTimeout("plain"), 2),
        (InputRequired("it has a task"), 1),
        ("accepted, and then the node fails", 1),
    ],
)
async def test_as_with_a_real_agent_what_a_fake_accepted_is_not_sent_again(first, sends):
    async def node(state):
        await call_agent("demo:echo", "?")
        raise KeyError

    graph = GraphBuilder().node("a", node, retries=1).edge(START, "a").edge("a", END).build()
    with fake_agents(default=Fake(first, "ok")) as calls, pytest.raises((KeyError, InputRequired)):
        await graph.ainvoke(QUESTION)
    assert len(calls) == sends


@pytest.mark.parametrize("tools", [[], [{"type": "web_search"}]])
async def test_a_fake_model_is_heard_of_as_a_real_one_is(tools):
    async def node(state):
        await call_llm(Agent("tiny", tools=tools), "?")

    graph = GraphBuilder().node("a", node).edge(START, "a").edge("a", END).build()
    with fake_agents(default="hello there"):
        streamed = graph.astream(QUESTION, stream_mode="messages", subgraphs=True)
        assert [message.text async for _, (message, _) in streamed] == ["hello there"]
        kinds = [each["event"] async for each in graph.astream_events(QUESTION)]
    assert [kind for kind in kinds if "chat" in kind] == [
        "on_chat_model_start",
        "on_chat_model_end",
    ]


async def test_a_fake_agents_message_is_only_its_text():
    cut = AIMessage("<think>a</think>b", response_metadata={"finish_reason": "length"})
    with fake_agents(default=cut):
        assert await call_agent("demo:echo", "?") == {"output_text": "<think>a</think>b"}


@pytest.mark.parametrize("result", [{"output_data": None, "files": []}, {"files": [{}], "n": 1}])
async def test_a_result_is_returned_whole(ask, result):
    with fake_agents(default=result):
        assert await ask("?") == {"output_text": "", **result}


async def test_a_key_that_matched_no_call_gives_a_warning_with_the_near_one():
    fakes = {"wether": "sun", "tides": "high", Agent("tiny"): "unused"}
    with pytest.warns(UserWarning) as warned, fake_agents(fakes, default="ok"):
        await call_agent("weather", "?")
        assert await call_agent(Remote("tides"), "?") == {"output_text": "high"}
    assert [str(each.message) for each in warned] == [
        'the key "wether" of fake_agents matched no call; did you mean "weather"?',
        'the key "tiny" of fake_agents matched no call',
    ]
    assert {each.filename for each in warned} == {__file__}
