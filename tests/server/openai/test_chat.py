"""A served flow, as the openai package and LangChain see it."""

import json
import re
from typing import TypedDict

import httpx
import openai
import pytest
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from fanflow import END, START, GraphBuilder
from fanflow.server.openai import routes
from tests.support.flows import CARD
from tests.support.models import CHAT, says

RETRY = {"x-stainless-retry-count": "1"}


def user(text):
    return [{"role": "user", "content": text}]


def ask(client, text="hello", **options):
    return client.chat.completions.create(**{"model": "any", "messages": user(text), **options})


def error_of(client, text="hello", **options):
    with pytest.raises(openai.APIError) as raised:
        list(ask(client, text, **options))
    return raised.value


def post(client, body, **headers):
    return httpx.post(f"{client.base_url}chat/completions", json=body, headers=headers)


def test_a_completion_is_a_stored_run_with_its_usage(client, model):
    reply = ask(
        client, temperature=0, max_tokens=1, seed=1, stop=["a"], tools=[], n=1, logprobs=False
    )

    (choice,) = reply.choices
    assert (choice.message.role, choice.message.content) == ("assistant", "It is a refund.")
    assert (reply.object, reply.model, choice.finish_reason) == ("chat.completion", "any", "stop")
    assert reply.usage.to_dict() == {
        "prompt_tokens": 1000,
        "completion_tokens": 100,
        "total_tokens": 1100,
        "cost": 0.003,
        "flow_calls": 1,
    }
    assert model.asked[0].body.keys() == {"model", "messages", "stream"}
    task = client.caller.call("GetTask", id=reply.id.removeprefix("chatcmpl-"))
    assert task["history"][0]["parts"] == [{"text": "hello"}]


def test_the_flow_is_the_one_model_and_any_name_is_its_own(client):
    assert [each.id for each in client.models.list()] == [CARD.name]
    assert client.models.retrieve("org/gpt-5.4").id == "org/gpt-5.4"


def test_a_stream_has_only_the_final_answer(client):
    chunks = list(ask(client, "shout", stream=True, stream_options={"include_usage": True}))

    assert [
        (each.delta.role, each.delta.content, each.finish_reason)
        for chunk in chunks
        for each in chunk.choices
    ] == [("assistant", "", None), (None, "IT IS A REFUND.", None), (None, None, "stop")]
    assert (chunks[-1].choices, chunks[-1].usage.cost) == ([], 0.003)
    assert all(chunk.choices for chunk in ask(client, stream=True))


def test_a_stream_is_kept_alive_by_comments(client, flow, monkeypatch):
    monkeypatch.setattr(routes, "PING_SECONDS", 0.01)
    lines = []
    create = client.chat.completions.with_streaming_response.create
    with create(model="any", messages=user("wait"), stream=True) as reply:
        for line in filter(None, reply.iter_lines()):
            lines.append(line)
            if lines.count(": ping") == 2:
                flow.go_on.set()
    assert lines[-1] == "data: [DONE]"
    assert {line.partition(":")[0] for line in lines} == {"data", ""}


@pytest.mark.parametrize("stream", [False, True])
def test_a_failure_is_an_error_object_and_is_not_retried(client, model, stream):
    for text, code, message in [
        ("fail", "MINE", "no good"),
        ("crash", "PROJECT_ERROR", r"internal error, logged as \w+"),
        ("nothing", "EMPTY_ANSWER", "the flow's answer is empty"),
    ]:
        error = error_of(client, text, stream=stream)
        assert (error.code, error.type) == (code, "flow_error")
        assert re.fullmatch(message, error.body["message"])
    assert len(model.asked) == 3
    if not stream:
        assert (error.status_code, error.response.headers["x-should-retry"]) == (424, "false")


def test_a_pause_is_an_error_whose_step_works(client):
    error = error_of(client, "pause")
    assert error.code == "INPUT_REQUIRED"
    assert "waiting for an answer: Sure?" in error.body["message"]

    step = json.loads(re.search(r'{"message".*', error.body["message"])[0])
    done = httpx.post(
        f"{client.caller.url}/message:send", json=step, headers={"A2A-Version": "1.0"}
    )
    assert done.json()["task"]["artifacts"][0]["parts"] == [{"text": "ANSWER"}]


@pytest.mark.slow
@pytest.mark.parametrize("local_routes", [None, lambda service: []], ids=["serve", "dev"])
def test_an_automatic_retry_joins_the_run_and_pays_nothing(serve, flow, model, local_routes):
    def after_a_retry(request):
        if request.headers["x-stainless-retry-count"] != "0":
            request.extensions["timeout"]["read"] = 60
            flow.go_on.set()

    http = openai.DefaultHttpxClient(event_hooks={"request": [after_a_retry]})
    client = serve(flow.builder, local_routes=local_routes).copy(http_client=http, timeout=0.2)
    assert ask(client, "wait").choices[0].message.content == "It is a refund."
    assert len(model.asked) == 1


@pytest.mark.slow
def test_the_same_question_is_a_new_run_and_a_retry_gets_the_latest(serve, flow, model, database):
    client = serve(flow.builder, api_keys=f"{flow.key},other", database_url=database.url)
    first, second = ask(client).id, ask(client).id
    assert first != second
    assert ask(client, extra_headers=RETRY).id == second
    assert len(model.asked) == 2
    assert ask(client, "another", extra_headers=RETRY).id != second
    assert ask(client.copy(api_key="other"), extra_headers=RETRY).id != second

    keyed = [ask(client, extra_headers={"Idempotency-Key": key}).id for key in "aab"]
    assert second != keyed[0] == keyed[1] != keyed[2]


@pytest.mark.slow
def test_a_full_server_asks_for_a_retry_and_lets_one_join(serve, flow, model):
    client = serve(flow.builder, max_runs=1).copy(max_retries=0)
    first = ask(client, "wait", stream=True)
    busy = error_of(client, "wait", stream=True)
    joined = ask(client, "wait", stream=True, extra_headers=RETRY)
    flow.go_on.set()
    assert list(joined) == list(first)
    assert len(model.asked) == 1
    assert (busy.status_code, busy.code) == (503, "BUSY")
    assert busy.response.headers["x-should-retry"] == "true"


def part(kind, **fields):
    return {"messages": user([{"type": kind, kind: fields}])}


def schema(value):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": value}}}


def test_what_a_flow_cannot_do_is_refused_by_name_before_anything_is_paid(client, model):
    for param, fields in [
        ("tools", {"tools": [{"type": "function", "function": {"name": "f"}}]}),
        ("functions", {"functions": [{"name": "f"}]}),
        ("web_search_options", {"web_search_options": {}}),
        ("n", {"n": 2}),
        ("logprobs", {"logprobs": True}),
        ("top_logprobs", {"top_logprobs": 3}),
        ("audio", {"audio": {"voice": "alloy"}}),
        ("messages", {"messages": []}),
        ("messages", {"messages": user(" ")}),
        ("messages", {"messages": [*user("a"), {"role": "assistant", "content": "It is"}]}),
        ("messages.0", {"messages": [{"role": "tool", "content": "3"}, *user("a")]}),
        ("messages.0.role", {"messages": [{"role": "me", "content": "a"}]}),
        ("messages.0.content", {"messages": user(0)}),
        ("messages.0.content.0.type", part("video_url", url="a")),
        ("messages", part("image_url", url="file:///picture.png")),
        ("messages", part("image_url", url="data:image/png;base64,a")),
        ("messages", part("file", file_data="docs/a 1.pdf")),
        ("messages", part("image_url", url="data:image/png;base64,aGk_-_-h")),
        ("messages", part("file", file_id="file-1")),
        ("response_format", {"response_format": {"type": "json_schema"}}),
        ("response_format", schema({"type": "thing"})),
    ]:
        error = error_of(client, extra_body=fields)
        assert (error.status_code, error.type, error.param) == (400, "invalid_request_error", param)
    assert "`tools`" in error_of(client, tools=[{}]).message
    assert "the body is not valid" in post(client, [1]).json()["error"]["message"]
    assert model.asked == []


def test_other_apis_say_what_is_served(client):
    with pytest.raises(openai.NotFoundError, match="POST /v1/chat/completions"):
        client.responses.create(model="any", input="hello")
    with pytest.raises(openai.NotFoundError, match="ends in /v1"):
        ask(client.copy(base_url=client.caller.url))


@pytest.mark.slow
def test_the_guard_refuses_in_the_form_of_the_api(serve, flow):
    client = serve(flow.builder, api_keys="another", max_body_bytes=200)
    for call in (client.models.list, lambda: ask(client)):
        with pytest.raises(openai.AuthenticationError) as refused:
            call()
        assert refused.value.body.keys() == {"message", "type", "param", "code"}
    assert error_of(client.copy(api_key="another"), "long" * 50).status_code == 413
    foreign = post(serve(flow.builder), {"messages": user("a")}, origin="https://site.example")
    assert (foreign.status_code, foreign.json()["error"]["type"]) == (403, "permission_error")


@pytest.mark.slow
def test_a_flow_that_takes_no_text_says_so(serve):
    class Order(TypedDict):
        amount: int

    builder = GraphBuilder(Order, inputs=["amount"]).node("a", lambda state: {})
    assert "no text" in error_of(serve(builder.edge(START, "a").edge("a", END))).message


class Ticket(BaseModel):
    kind: str
    urgent: bool


def test_a_response_format_is_asked_for_and_checked(client, model):
    model.on(
        CHAT,
        says('Sure:\n```json\n{"kind": "bug", "urgent": true}\n```'),
        says('{"kind": "bug"}'),
        says("[1]"),
    )
    parse = client.chat.completions.parse
    reply = parse(model="any", messages=user("a"), response_format=Ticket)
    assert reply.choices[0].message.parsed == Ticket(kind="bug", urgent=True)
    assert re.match(r'(?s)Sort it\.\n\n.*"urgent"', model.asked[0].body["messages"][0]["content"])
    assert reply.usage.cost is None

    with pytest.raises(openai.APIStatusError, match="'urgent' is a required property"):
        parse(model="any", messages=user("a"), response_format=Ticket)
    error = error_of(client, response_format={"type": "json_object"}, stream=True)
    assert (error.code, error.param) == ("BAD_OUTPUT", "response_format")


def test_langchain_can_invoke_stream_and_parse(client, model):
    chat = ChatOpenAI(model="any", base_url=str(client.base_url), api_key="-", stream_usage=True)
    assert chat.invoke("a").usage_metadata["total_tokens"] == 1100
    assert "".join(chunk.text for chunk in chat.stream("a")) == "It is a refund."
    model.on(CHAT, says('{"kind": "bug", "urgent": false}'))
    assert chat.with_structured_output(Ticket).invoke("a") == Ticket(kind="bug", urgent=False)
