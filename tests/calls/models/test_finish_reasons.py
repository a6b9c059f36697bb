"""A model's reply is an answer only if it ended as one, by every way in which a model is asked."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.chat_models import init_chat_model

from fanflow import Agent, AgentError, Join, call_llm, tagged
from fanflow.calls.models.thinking import ThinkingFilter, without_thinking
from tests.support.graph_files import Conversation, one_node
from tests.support.graphs import data, fan, run
from tests.support.models import CHAT, calls, says
from tests.support.scripted import Response, Stream

TYPED = "state_schema: {topic: {type: string}}"


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.fixture(params=["whole", "streamed", "with tools", "streamed with tools", "graph file"])
def ask(request, server, attempt, tmp_path):
    async def ask(provider="openai", **options):
        tools = [add] if "tools" in request.param else []
        agent = Agent("m", provider=provider, base_url=server.url, tools=tools, options=options)
        if request.param != "graph file":
            return (await call_llm(agent, "?"))["output_text"]
        graph = Conversation(tmp_path, one_node(), agent=agent)
        await graph.ask()
        return graph.text

    if "streamed" not in request.param:
        attempt.send_chunk = None
    return ask


NO_ANSWERS = {
    "filtered": (says(finish="content_filter"), "stopped by a content filter"),
    "filtered halfway": (says("Take ", finish="content_filter"), "stopped by a content filter"),
    "filtered by Gemini": (says("Take ", finish="RECITATION"), r"content filter \(recitation\)"),
    "refused": (says(refusal="I cannot."), "refused to answer: I cannot."),
    "cut": (says("High ti", finish="length"), "cut off at its token limit"),
    "cut in a call": (calls("add", '{"a": 1, "b": 2', finish="length"), "cut off"),
    "aborted": (says("High ti", finish="abort"), "stopped before it had answered: abort"),
    "empty": (says(), "gave an empty answer"),
    "blank": (says("\n\n"), "gave an empty answer"),
    "all reasoning": (says(reasoning_content="Hm."), "gave its reasoning, and no answer"),
    "all thinking": (says("<think>Hm.</think>"), "gave its reasoning, and no answer"),
    "still thinking": (says("<think>Hm."), "gave its reasoning, and no answer"),
    "a broken call": (calls("add", "one and two"), "a tool call that cannot be run"),
    "a call that is lost": (says("One moment.", finish="tool_calls"), "call that cannot be run"),
}


@pytest.mark.parametrize(("reply", "cause"), NO_ANSWERS.values(), ids=NO_ANSWERS)
async def test_a_reply_without_an_answer_is_an_error_that_names_the_cause(
    server, ask, reply, cause
):
    server.on(CHAT, reply)
    with pytest.raises(AgentError, match=f"^the model m .*{cause}") as raised:
        await ask()
    assert raised.value.code == ("CUT_OFF" if "cut" in cause else "AGENT_ERROR")


ANSWERS = {
    "thinking": (says("<thi", "nk>Not stats.</th", "ink>\n", "\nsummary"), "summary"),
    "null as a word": (says("summary", finish="nullnullstop"), "summary"),
    "another word for stop": (says("summary", finish="eos"), "summary"),
    "a split emoji": (says("Hi \ud83c", "\udf1e"), "Hi 🌞"),
}


@pytest.mark.parametrize(("reply", "text"), ANSWERS.values(), ids=ANSWERS)
async def test_the_answer_alone_is_returned_and_streamed(server, ask, attempt, reply, text):
    server.on(CHAT, reply)
    assert await ask() == text
    assert "".join(attempt.chunks) == (text if attempt.send_chunk else "")


async def test_a_limit_of_ones_own_gives_what_fits_unless_that_is_nothing(server, ask):
    server.on(CHAT, says("High ti", finish="length"), says("<think>Hm", finish="length"))
    assert await ask(max_tokens=2) == "High ti"
    with pytest.raises(AgentError, match="cut off"):
        await ask(max_tokens=2)


def ollama(*texts, **ending):
    events = [{"message": {"role": "assistant", "content": text}, "done": False} for text in texts]
    events[-1] |= ending
    return Response("".join(f"{json.dumps(each)}\n" for each in events).encode())


def anthropic(text, reason):
    def reply(request):
        block, usage = {"type": "text", "text": text}, {"input_tokens": 1, "output_tokens": 1}
        whole = {"type": "message", "role": "assistant", "model": "m", "usage": usage}
        if not request.body.get("stream"):
            return {**whole, "content": [block], "stop_reason": reason}
        events = {
            "message_start": {"message": {**whole, "content": []}},
            "content_block_start": {"index": 0, "content_block": {**block, "text": ""}},
            "content_block_delta": {"index": 0, "delta": {**block, "type": "text_delta"}},
            **(
                {"message_delta": {"delta": {"stop_reason": reason}, "usage": usage}}
                if reason
                else {}
            ),
        }
        lines = (f"event: {k}\ndata: {json.dumps({'type': k, **v})}\n\n" for k, v in events.items())
        return Stream(*map(str.encode, lines))

    return reply


@pytest.mark.parametrize(
    ("provider", "reply", "cause"),
    [
        ("ollama", ollama("High ti", done=True, done_reason="length"), "cut off"),
        ("ollama", ollama("High ", "ti"), "no finish reason"),
        ("anthropic", anthropic("High ti", "max_tokens"), "cut off"),
        ("anthropic", anthropic("High ti", "model_context_window_exceeded"), "cut off"),
        ("anthropic", anthropic("Take ", "refusal"), "refused"),
        ("anthropic", anthropic("Searching.", "pause_turn"), "after pausing 10 times"),
    ],
)
async def test_the_other_providers_endings_are_known(server, ask, provider, reply, cause):
    server.on("/api/chat" if provider == "ollama" else "/v1/messages", reply)
    with pytest.raises(AgentError, match=cause):
        await ask(provider)


@pytest.mark.parametrize("tools", [[], [add]])
@pytest.mark.parametrize("is_own", [False, True])
@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_a_stream_with_no_finish_reason_is_no_answer(
    server, attempt, provider, is_own, tools
):
    server.on(CHAT, says("High ti", finish=None))
    server.on("/v1/messages", anthropic("High ti", None))
    own = init_chat_model(f"{provider}:m", base_url=server.url, api_key="none")
    agent = Agent(own if is_own else "m", provider=provider, base_url=server.url, tools=tools)
    with pytest.raises(AgentError, match="ended its stream with no finish reason"):
        await call_llm(agent, "?")


async def test_a_server_that_never_gives_a_finish_reason_can_be_used(server, ask):
    server.on(CHAT, says("Noon.", finish=None))
    assert await ask(require_finish_signal=False) == "Noon."


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_a_langchain_models_limit_counts_only_if_its_user_set_it(server, provider):
    server.on(CHAT, says("High ti", finish="length"))
    server.on("/v1/messages", anthropic("High ti", "max_tokens"))
    place = {"model": f"{provider}:m", "base_url": server.url, "api_key": "none"}
    reply = await call_llm(Agent(init_chat_model(**place, max_tokens=2)), "?")
    assert reply == {"output_text": "High ti"}
    with pytest.raises(AgentError, match="cut off"):
        await call_llm(Agent(init_chat_model(**place)), "?")


@pytest.mark.parametrize("runner", ["{}", "{exclude_tools: [file.write]}"])
@pytest.mark.parametrize("name", ["filtered", "refused", "cut"])
async def test_typed_values_are_not_taken_from_such_a_reply(server, tmp_path, runner, name):
    reply, cause = NO_ANSWERS[name]
    server.on(CHAT, reply)
    agent = Agent("m", provider="openai", base_url=server.url, options={"max_tokens": 2})
    text = one_node(f"writes_state: [topic], runner: {runner}", TYPED)
    with pytest.raises(AgentError, match=cause):
        await Conversation(tmp_path, text, agent=agent).ask()


async def test_typed_values_are_read_after_the_thinking(server, tmp_path):
    server.on("/api/chat", ollama('<think>{"topic": "stats"}</think>{"topic": "tides"}', done=True))
    graph = Conversation(
        tmp_path, one_node("writes_state: [topic]", TYPED), agent=Agent("m", base_url=server.url)
    )
    await graph.ask()
    assert graph.data["state"] == {"topic": "tides"}


async def test_a_refusal_does_not_win_a_race(server):
    server.on(CHAT, says(finish="content_filter"), says("Noon."))
    agent = Agent("m", provider="openai", base_url=server.url)

    async def branch(state):
        return tagged("model", await call_llm(agent, "?"))

    state = await run(fan(a=branch, b=branch, join=Join(first=1, max_concurrency=1)))
    assert data(state)["results"] == {"b": {"output_text": "Noon."}}


THINKING = {
    " <think>a</think>\n\nb </think>": "b </think>",
    "<think></think><thinking>a</thinking>b": "b",
    "[THINK]a[/THINK]b": "b",
    "Write <think>a</think>\n\nso.": "Write <think>a</think>\n\nso.",
    "End with </think> so.": "End with </think> so.",
    "As:\n```\n</think>\n```": "As:\n```\n</think>\n```",
    "  <thin ice>": "  <thin ice>",
}


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(list(THINKING)), st.sets(st.integers(0, 40)))
def test_thinking_is_left_out_wherever_the_chunks_end(text, cuts):
    sent = []
    chunks = ThinkingFilter(sent.append)
    for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
        chunks.add(text[start:end])
    assert "".join(sent) == without_thinking(text) == THINKING[text]


@pytest.mark.parametrize("between", ["\n</think>\n\n", "</think>", "</think>\n"])
def test_thinking_that_a_template_opened_is_left_out(between):
    assert without_thinking(f"Not `stats`.{between}summary") == "summary"
