"""Requests that a server refuses as they are, or fails at after HTTP 200."""

import json
import logging

import httpx
import pytest
from langchain.chat_models import init_chat_model

from fanflow import Agent, AgentError, AIMessage, HumanMessage, Usage, call_llm
from fanflow.calls.models.chat_models import chat_model_of
from fanflow.calls.retry import HttpFailure
from fanflow.testing import recorded
from fanflow.usage import Meter
from tests.support.models import (
    CHAT,
    PATHS,
    calls,
    claude_stream,
    named_event,
    says,
    whole_reply,
)
from tests.support.scripted import DROP, Response, Stream

OK = {"output_text": "ok"}


def refusal(message, status=400, **fields):
    return Response({"error": {"message": message, **fields}}, status)


def model(server, provider="openai", **options):
    return Agent("tiny", provider=provider, base_url=server.url, **options)


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def responses_api(request):
    """Reasons and calls `add`, and then says its result."""
    results = [each["output"] for each in request.body["input"] if "output" in each]
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"}
    call = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "add"}
    call["arguments"] = '{"a": 2, "b": 3}'
    text = {"type": "output_text", "text": "".join(results), "annotations": []}
    said = {"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}
    output = [said] if results else [thought, call]
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    whole = {"id": "resp_1", "object": "response", "created_at": 1, "model": "tiny"}
    whole |= {"status": "completed", "output": output, "usage": usage}
    if not request.body.get("stream"):
        return whole
    events = [
        named_event(f"response.output_item.{step}", output_index=index, item=item)
        for index, item in enumerate(output)
        for step in ("added", "done")
    ]
    place = {"output_index": 0, "content_index": 0, "item_id": "msg_1"}
    if results:
        events.insert(1, named_event("response.output_text.delta", delta=text["text"], **place))
    return Stream(*events, named_event("response.completed", response=whole))


@pytest.mark.parametrize("streams", [False, True])
async def test_tools_go_to_the_responses_api_once_the_server_says_so(server, attempt, streams):
    attempt.send_chunk = attempt.send_chunk if streams else None
    server.on(CHAT, refusal("Function tools are not supported here. Please use /v1/responses."))
    server.on("/responses", responses_api)
    for _ in range(2):
        agent = model(server, tools=[add], options={"reasoning_effort": "low", "max_tokens": 99})
        with Meter() as meter:
            assert await call_llm(agent, "2+3?") == {"output_text": "5"}
        assert meter.total == Usage(2, 20, 10)

    assert (len(server.seen[CHAT]), len(server.seen["/responses"])) == (1, 4)
    last = server.seen["/responses"][-1].body
    assert (last["store"], last["max_output_tokens"]) == (False, 99)
    assert last["reasoning"] == {"effort": "low"}
    assert "c2ln" in json.dumps(last["input"])


async def test_a_gateway_with_no_responses_api_still_serves_calls_without_tools(server):
    told = refusal("Function tools are not supported here. Please use /v1/responses.")
    server.on(CHAT, lambda request: told if "tools" in request.body else says("ok")(request))
    with pytest.raises(AgentError, match="tools are not supported here"):
        await call_llm(model(server, tools=[add]), "?")
    assert await call_llm(model(server), "?") == OK
    assert "include" not in server.seen[CHAT][-1].body


async def test_a_refusal_by_the_responses_api_changes_nothing(server):
    server.on("/responses", refusal("The Responses API does not take that."))
    with pytest.raises(AgentError, match="does not take that"):
        await call_llm(model(server, options={"use_responses_api": True}), "?")
    assert ["store" in each.body for each in server.seen["/responses"]] == [False]


async def test_max_tokens_keeps_its_name_until_the_server_asks_for_the_other(server):
    def limits():
        return [{k: v for k, v in r.body.items() if "max" in k} for r in server.seen[CHAT]]

    told = refusal("'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    server.on(CHAT, says("ok"), told, says("ok"))
    for _ in range(3):
        assert await call_llm(model(server, options={"max_tokens": 5}), "?") == OK
    assert limits() == [{"max_tokens": 5}] * 2 + [{"max_completion_tokens": 5}] * 2


def test_openai_itself_gets_the_newer_name_at_once():
    agent = Agent("gpt-5.4", provider="openai", options={"max_tokens": 5, "api_key": "unused"})
    payload = chat_model_of(agent).connect()._get_request_payload("?")  # Nothing is sent.
    assert (payload["max_completion_tokens"], "max_tokens" in payload) == (5, False)


async def test_a_refusal_that_its_remedy_does_not_cure_is_an_error(server):
    server.on(CHAT, refusal("Use 'max_completion_tokens' instead."))
    with pytest.raises(AgentError, match="max_completion_tokens"):
        await call_llm(model(server), "?")
    assert len(server.seen[CHAT]) == 2


def ollama_with(server, default, *, tells=True):
    """Returns the `num_ctx` of each chat. A token is four bytes."""
    loaded, sizes = [], []

    def chat(request):
        sizes.append(request.body["options"].get("num_ctx"))
        assert request.body["truncate"] is False
        if len(json.dumps(request.body["messages"])) / 4 > (sizes[-1] or default):
            return Response({"error": "the input length exceeds the context length"}, 400)
        return whole_reply("ollama", "ok")

    def load(request):
        loaded.append({"model": "tiny:latest", "context_length": default})
        return {"model": "tiny", "response": "", "done": True}

    server.on(PATHS["ollama"], chat)
    if tells:
        server.on("/api/generate", load)
        server.on("/api/ps", lambda request: {"models": loaded})
    return sizes


@pytest.mark.parametrize(
    ("default", "tells", "size", "sent"),
    [
        (4096, True, 100, [None]),
        (4096, True, 8000, [8192]),
        (32768, True, 8000, [32768]),
        (32768, True, 200_000, [131072]),
        (32768, False, 8000, [None]),
        (4096, False, 60_000, [None, 32768]),
    ],
)
async def test_ollamas_context_is_only_ever_raised(server, default, tells, size, sent):
    sizes = ollama_with(server, default, tells=tells)
    assert await call_llm(model(server, "ollama"), "x" * size) == OK
    assert sizes == sent


async def test_the_users_own_context_size_stands(server):
    sizes = ollama_with(server, 4096)
    with pytest.raises(AgentError, match="so long a prompt") as raised:
        await call_llm(model(server, "ollama", options={"num_ctx": 512}), "x" * 60_000)
    assert (sizes, '{"num_ctx": 32768}' in raised.value.hint) == ([512], True)


@pytest.mark.services
async def test_a_real_ollama_keeps_a_context_that_is_larger_than_the_prompt_needs(service):
    url = service("ollama")
    async with httpx.AsyncClient(base_url=url, timeout=60) as http:
        for name, size in (("roomy", 8000), ("cramped", 512)):
            parameters = {"num_ctx": size, "num_predict": 1}
            await http.post(
                "/api/create", json={"model": name, "from": "smollm2", "parameters": parameters}
            )
        # The first prompt is estimated at 4,096 tokens or fewer, and the second at more.
        for name, prompt, size in (("roomy", "Hi.", 8000), ("cramped", " " * 7000, 8192)):
            await call_llm(Agent(name, base_url=url, options={"max_tokens": 3}), prompt + "Hi.")
            loaded = (await http.get("/api/ps")).json()["models"]
            assert {m["name"]: m["context_length"] for m in loaded}[f"{name}:latest"] == size


def conversation(turns):
    earlier = [kind(f"turn {n}") for n in range(turns) for kind in (HumanMessage, AIMessage)]
    return {"messages": [*earlier, HumanMessage("hi")]}


def fits(room, reply, too_long):
    def answer(request):
        if sum("turn" in str(each["content"]) for each in request.body["messages"]) > 2 * room:
            return too_long
        return reply(request) if callable(reply) else reply

    return answer


@pytest.mark.parametrize(
    ("provider", "too_long"),
    [
        ("openai", refusal("Too much.", code="context_length_exceeded")),
        ("openai", refusal("The input token count (9) exceeds the maximum allowed (8).")),
        ("openai", refusal("the request exceeds the available context size", 500)),
        ("openai", refusal("Request too large for tiny on tokens per min", 429)),
        ("openai", Response(status=413)),
        ("anthropic", refusal("prompt is too long: 9 tokens > 8 maximum")),
        ("ollama", Response({"error": "the input length exceeds the context length"}, 400)),
    ],
)
async def test_the_oldest_turns_are_dropped_until_the_rest_fit(server, provider, too_long, caplog):
    server.on(PATHS[provider], fits(1, whole_reply(provider, "ok"), too_long))
    agent = model(server, provider, instructions="Be brief.")
    with Meter() as meter, caplog.at_level(logging.WARNING):
        assert await call_llm(agent, "hi", state=conversation(3)) == OK

    *_, last = server.seen[PATHS[provider]]
    sent = [each["content"] for each in last.body["messages"] if each["role"] != "system"]
    assert (sent, len(server.seen[PATHS[provider]])) == (["turn 2", "turn 2", "hi"], 3)
    assert ("Be brief." in json.dumps(last.body), meter.total.calls) == (True, 1)
    assert "was not sent the oldest 2 of 3 earlier turns" in caplog.text


async def test_a_tool_loop_finds_out_once_and_its_recording_replays(server, monkeypatch):
    def reply(request):
        last = request.body["messages"][-1]
        return (says("ok") if last["role"] == "tool" else calls("add", '{"a":2,"b":3}'))(request)

    server.on(CHAT, fits(0, reply, refusal("maximum context length is 8")))
    for may_record in ("1", ""):
        monkeypatch.setenv("FLOW_RECORD", may_record)
        with recorded("replies.jsonl"):
            assert await call_llm(model(server, tools=[add]), "hi", state=conversation(2)) == OK
    assert len(server.seen[CHAT]) == 4


async def test_a_model_of_ones_own_drops_turns_too_and_a_prompt_alone_can_be_too_long(server):
    agent = Agent(init_chat_model("openai:tiny", base_url=server.url, api_key="unused"))
    server.on(CHAT, fits(0, says("ok"), refusal("Too much.", code="context_length_exceeded")))
    assert await call_llm(agent, "hi", state=conversation(1)) == OK
    server.on(CHAT, refusal("maximum context length is 8"))
    with pytest.raises(AgentError, match="cannot take so long a prompt: maximum context length"):
        await call_llm(model(server), "hi", state=conversation(1))


def claude_error(kind):
    return named_event("error", error={"type": kind, "message": "Sorry."})


def streamed(provider):
    return claude_stream("ok") if provider == "anthropic" else whole_reply(provider, "ok")


@pytest.mark.parametrize(
    ("provider", "fault"),
    [
        ("anthropic", Stream(claude_error("overloaded_error"))),
        ("anthropic", Stream(claude_stream().events[0], claude_error("api_error"))),
        ("anthropic", Stream(claude_error("rate_limit_error"))),
        ("anthropic", Stream(claude_stream().events[0], DROP)),
        ("openai", Stream({"error": {"message": "Sorry.", "type": "server_error"}})),
        ("openai", Stream({"error": {"message": "Provider returned error", "code": 502}})),
        ("openai", says(finish="error")),
        ("openai", says(finish="insufficient_system_resource")),
        ("openai", says(finish=None)),
        ("ollama", {"error": "an error was encountered while running the model"}),
        ("ollama", DROP),
    ],
)
async def test_a_passing_error_after_http_200_is_sent_again(server, attempt, provider, fault):
    server.on(PATHS[provider], fault, streamed(provider))
    assert await call_llm(model(server, provider), "?") == OK
    assert (attempt.chunks, len(server.seen[PATHS[provider]])) == (["ok"], 2)


async def test_so_is_an_error_that_is_the_whole_body(server):
    server.on(CHAT, {"error": {"message": "Upstream is busy", "code": 503}}, says("ok"))
    assert await call_llm(model(server), "?") == OK


@pytest.mark.parametrize(
    ("provider", "fault", "calls"),
    [
        ("anthropic", Stream(claude_error("invalid_request_error")), 0),
        ("anthropic", Stream(*claude_stream("o").events[:3], claude_error("overloaded_error")), 1),
        ("openai", Stream({"error": {"message": "Sorry.", "code": "insufficient_quota"}}), 0),
        ("openai", Stream({"error": {"message": "Sorry.", "code": 400}}), 0),
    ],
)
async def test_but_not_a_lasting_error_or_one_after_a_chunk(
    server, attempt, provider, fault, calls
):
    server.on(PATHS[provider], fault, streamed(provider))
    with Meter() as meter, pytest.raises(AgentError, match=r"reported an error: Sorry\."):
        await call_llm(model(server, provider), "?")
    assert (len(server.seen[PATHS[provider]]), meter.total.calls) == (1, calls)


@pytest.mark.parametrize(
    ("body", "seconds"),
    [
        ("[{'error': {'details': [{'retryDelay': '17s'}]}}]", 17),
        ("Quota exceeded. Please retry in 3.5s.", 3.5),
        ("Please try again in 1m30.5s. Visit us.", 90.5),
        ("Please try again in 250ms.", 0.25),
        ("Please retry after 6 seconds.", 6),
        ("Try again in 2 minutes", 120),
        ('{"retry_after": 4}', 4),
        ("Try again in 500 milliseconds", 0.5),
        ("Try again in 1 minute 30 seconds", 90),
        ("Try again in 1 month", 0),
        ("Retry after 2031-01-01T00:00:00Z", 0),
        ("Try again later. Code 1234.", 0),
    ],
)
def test_a_wait_is_read_from_the_body_unless_a_header_gives_one(body, seconds):
    assert HttpFailure("", status=429, body=body).retry_after == seconds
    assert HttpFailure("", status=429, body=body, retry_after="1").retry_after == 1


@pytest.mark.parametrize(
    "limited",
    [
        Response([{"error": {"code": 429, "details": [{"retryDelay": "3000s"}]}}], 429),
        Response(status=429, headers={"retry-after-ms": "3000000"}),
    ],
)
async def test_a_wait_past_the_deadline_fails_at_once_wherever_it_is_given(server, limited):
    server.on(CHAT, limited)
    with pytest.raises(AgentError):
        await call_llm(model(server), "?")
    assert len(server.seen[CHAT]) == 1


SEARCH = {"type": "web_search_20250305", "name": "web_search"}
SEARCHING = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}


def paused(text):
    reply = whole_reply("anthropic", text) | {"stop_reason": "pause_turn"}
    return reply | {"content": [*reply["content"], SEARCHING]}


async def test_a_paused_turn_is_sent_back_and_is_one_answer(server):
    server.on(
        PATHS["anthropic"], paused("Let me look. "), paused("Hm. "), whole_reply("anthropic", "5")
    )
    with Meter() as meter:
        reply = await call_llm(model(server, "anthropic", tools=[SEARCH]), "?")
    assert (reply, meter.total) == ({"output_text": "Let me look. Hm. 5"}, Usage(3, 1500, 120))
    _, turn = server.seen[PATHS["anthropic"]][-1].body["messages"]
    assert [block["type"] for block in turn["content"]] == ["text", "server_tool_use"] * 2


async def test_a_paused_stream_goes_on_and_endless_pauses_are_an_error(server, attempt):
    server.on(PATHS["anthropic"], claude_stream("o", stop="pause_turn"), claude_stream("k"))
    assert await call_llm(model(server, "anthropic"), "?") == OK
    assert attempt.chunks == ["o", "k"]
    server.on(PATHS["anthropic"], claude_stream("o", stop="pause_turn"))
    with pytest.raises(AgentError, match="after pausing 10 times"):
        await call_llm(model(server, "anthropic"), "?")
