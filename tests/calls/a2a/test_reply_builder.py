"""Every reply that the protocol allows gives the right result, or the agent's own reason."""

import asyncio
import gzip
import json

import pytest

from fanflow import AgentError, InputRequired, call_agent, call_agent_auto
from fanflow.testing import fake_agents
from tests.support.scripted import DROP, Response, Stream
from tests.support.wire import (
    CANCEL,
    CARD,
    DONE,
    GET,
    IDS,
    SEND,
    STREAM,
    WORKING,
    card,
    chunk,
    error,
    message,
    more,
    result,
    said,
    status,
    stored,
    task,
)

THOUGHT = {"text": "They mean the city.", "metadata": {"adk_thought": True}}
TIDE = ["High ", "tide ", "is at ", "noon."]
WHOLE_TASK = task("completed", history=[said("High tide is at noon.")])
PARAGRAPHS = ["First paragraph.", "Second paragraph."]


def adk_calls(name, **arguments):
    return {"data": {"name": name, "args": arguments}, "metadata": {"adk_type": "function_call"}}


def separately(texts):
    return [message(text, messageId=str(number)) for number, text in enumerate(texts)]


def spelt(state, **more):
    return result({"statusUpdate": {**IDS, "status": {"state": state, **more}}})


ANSWERS = {
    "a message": ([message("Lisbon")], "Lisbon"),
    "a message's parts are lines": ([message("Lisbon", "Porto")], "Lisbon\nPorto"),
    "chunks": ([WORKING, chunk("Lis"), more("bon "), more("🌞"), DONE], "Lisbon 🌞"),
    "a chunk that replaces": ([WORKING, chunk("Porto"), chunk("Lisbon"), DONE], "Lisbon"),
    "an append to nothing": ([WORKING, more("Lis"), more("bon"), DONE], "Lisbon"),
    "no task first": ([chunk("Lisbon"), DONE], "Lisbon"),
    "interleaved artifacts": (
        [WORKING, chunk("Lis"), chunk("Por", of="b"), more("bon"), more("to", of="b"), DONE],
        "Lisbon\n\nPorto",
    ),
    "a status that repeats": ([WORKING, chunk("Lisbon"), status("completed", "Lisbon")], "Lisbon"),
    "a closing remark": ([WORKING, chunk("Lisbon"), status("completed", "Done!")], "Lisbon"),
    "only a status": ([WORKING, status("working", "hm"), status("completed", "Lisbon")], "Lisbon"),
    "an empty text that is meant": ([WORKING, chunk(""), DONE], ""),
    "one snapshot": ([task("completed", ["Lis", "bon"], ["Porto"])], "Lisbon\n\nPorto"),
    "a snapshot after chunks": ([WORKING, chunk("Lis"), task("completed", ["Lisbon"])], "Lisbon"),
    "chunks after a snapshot": ([task("working", ["Lis"]), more("bon"), DONE], "Lisbon"),
    "a snapshot without the chunks": ([WORKING, chunk("Lisbon"), task("completed")], "Lisbon"),
    "only in the history": ([task("completed", history=[said("Lisbon")])], "Lisbon"),
    "a message ends a task": ([WORKING, message("Lisbon")], "Lisbon"),
    "a message along the way": ([WORKING, message("hm"), chunk("Lisbon"), DONE], "Lisbon"),
    "every state before the end": (
        [task("submitted"), status("unspecified"), status("working"), chunk("Lisbon"), DONE],
        "Lisbon",
    ),
    "pings and unknown events": ([b": ping\n\n", result({"news": 1}), message("Lisbon")], "Lisbon"),
    "noise after the end": ([WORKING, chunk("Lisbon"), DONE, more("!"), error(1, "no")], "Lisbon"),
    "a drop after the end": ([WORKING, chunk("Lisbon"), DONE, DROP], "Lisbon"),
    "a stream left open": ([WORKING, chunk("Lisbon"), DONE, asyncio.Event()], "Lisbon"),
    "a message, then a drop": ([message("Lisbon"), DROP], "Lisbon"),
    "a message, then its task": ([message("On it."), WORKING, chunk("Lisbon"), DONE], "Lisbon"),
    "our message back first": ([message("Where?", role="ROLE_USER"), message("Lisbon")], "Lisbon"),
    "messages, an end, then the task": (
        [WORKING, *map(message, TIDE), DONE, WHOLE_TASK],
        "".join(TIDE),
    ),
    "the task has the last word": ([WORKING, message("Hm"), DONE, WHOLE_TASK], "".join(TIDE)),
    "messages as chunks": ([WORKING, *map(message, ["Lis", "bon"]), DONE], "Lisbon"),
    "chunks with an id each": ([WORKING, *separately(TIDE), DONE], "".join(TIDE)),
    "chunks with no task": (separately(TIDE), "".join(TIDE)),
    "whole messages": ([WORKING, *separately(["Looking.", "Lisbon"]), DONE], "Lisbon"),
    "whole messages, one a line": (
        [WORKING, *separately(["Looking.\n", "Lisbon"]), DONE],
        "Lisbon",
    ),
    "a remark after a lone message": (separately(["Lisbon", "Done"]), "Lisbon"),
    "history that ends in progress": (
        [WORKING, message("Lisbon", messageId="1"), DONE, task("completed", history=[said("Hm")])],
        "Lisbon",
    ),
    "stored parts with numbers": (
        [task("completed", ["It is 5.", "Go on.", "2 more"])],
        "It is 5.\nGo on.\n2 more",
    ),
    "a thought": ([WORKING, chunk(THOUGHT, "Lisbon"), DONE], "Lisbon"),
    "a thought in chunks": (
        [WORKING, chunk(THOUGHT), more(THOUGHT), more("Lisbon"), DONE],
        "Lisbon",
    ),
    "a stored thought": ([task("completed", [THOUGHT], ["Lisbon"])], "Lisbon"),
    "a thought in a message": ([message(THOUGHT, "Lisbon")], "Lisbon"),
    "no thought": ([message({"text": "Lisbon", "metadata": {"adk_thought": False}})], "Lisbon"),
    "a message of reasoning": (
        [
            WORKING,
            message("Lisbon"),
            message("Hm", metadata={"agno_content_category": "reasoning"}),
            DONE,
        ],
        "Lisbon",
    ),
    "a tool call on the way": (
        [WORKING, chunk(adk_calls("find"), of="b"), chunk("Lisbon"), DONE],
        "Lisbon",
    ),
    "whole parts": ([WORKING, chunk("Lisbon", "Porto"), DONE], "Lisbon\nPorto"),
    "whole parts with their own space": ([WORKING, chunk("In ", "Porto"), DONE], "In Porto"),
    "whole parts, stored": ([task("completed", PARAGRAPHS)], "\n".join(PARAGRAPHS)),
    "whole parts, then stored": ([chunk("a", "b"), task("completed", ["a", "b"])], "a\nb"),
    "chunks, then all again": ([chunk("Lis"), more("bon"), chunk("Lis", "bon"), DONE], "Lisbon"),
    "chunks that end sentences": ([chunk("See."), more("Sea."), DONE], "See.Sea."),
    "stored chunks of a number": ([task("completed", ["It is 13.", "5 km"])], "It is 13.5 km"),
    "stored chunks of code": (
        [task("completed", ["System.", "Console", ".Out"])],
        "System.Console.Out",
    ),
    "a split emoji": ([WORKING, chunk("Hi \ud83c"), more("\udf1e!"), DONE], "Hi 🌞!"),
    "a split emoji, stored": ([task("completed", ["Hi \ud83c", "\udf1e"])], "Hi 🌞"),
    "a split emoji in messages": ([WORKING, message("\ud83c"), message("\udf1e"), DONE], "🌞"),
    "half an emoji": ([WORKING, chunk("Hi \ud83c"), DONE], "Hi \ufffd"),
    "an escape as text": ([message("\\ud83c")], "\\ud83c"),
    "a time with no zone": (
        [chunk("Lisbon"), spelt("TASK_STATE_COMPLETED", timestamp="2030-01-02T03:04:05.678")],
        "Lisbon",
    ),
    "a state as 0.3 spelt it": ([chunk("Lisbon"), spelt("completed")], "Lisbon"),
}


@pytest.mark.parametrize(("events", "text"), ANSWERS.values(), ids=ANSWERS)
async def test_the_answer_is_put_together(agent, events, text):
    agent.on(STREAM, Stream(*events))
    assert await call_agent(agent.url, "Where?") == {"output_text": text}
    assert not agent.seen[CANCEL]


async def test_data_keeps_its_types(agent):
    data = {"rooms": 4, "rate": 0.25, "far": 1e300, "tags": [1, None, True, "x", {"in": -2}]}
    data |= {"timestamp": "2030-01-02", "state": "open"}
    agent.on(STREAM, Stream(WORKING, chunk("Found"), more({"data": data}), DONE))
    reply = await call_agent(agent.url, "Where?")
    assert reply["output_text"] == "Found"
    assert json.dumps(reply["output_data"]) == json.dumps(data, sort_keys=True)


async def test_several_data_parts_are_a_list_and_the_status_gives_the_missing_text(agent):
    agent.on(STREAM, Stream(task("completed", [{"data": {"a": 1}}], [{"data": [2]}], words="Two")))
    assert await call_agent(agent.url, "?") == {
        "output_text": "Two",
        "output_data": [{"a": 1}, [2]],
    }


async def test_files_are_passed_on_and_never_fetched(agent, server):
    link = {"url": f"{server.url}/map.png", "mediaType": "image/png"}
    agent.on(STREAM, Stream(message(link, {"raw": "aGk=", "filename": "hi.txt"})))
    assert (await call_agent(agent.url, "?"))["files"] == [
        {"url": link["url"], "media_type": "image/png"},
        {"base64": "aGk=", "filename": "hi.txt"},
    ]
    assert server.connections == 0


FAILURES = {
    "failed": (Stream(WORKING, chunk("Lis"), status("failed", "no maps")), "failed: no maps"),
    "failed in silence": (Stream(task("failed")), "failed"),
    "failed with data": (Stream(task("failed", words={"data": {"why": 1}})), 'failed: {"why": 1}'),
    "failed, then the task": (
        Stream(WORKING, status("failed"), task("failed", history=[said("no maps")])),
        "failed: no maps",
    ),
    "only progress": (Stream(WORKING, status("working", "hm"), DONE), "without an answer"),
    "only our own question": (
        Stream(task("completed", history=[said("Where?", role="ROLE_USER")])),
        "without an answer",
    ),
    "only a thought": (Stream(WORKING, chunk(THOUGHT), DONE), "without an answer"),
    "a thought, closed by nothing": (Stream(chunk(THOUGHT), more(""), DONE), "without an answer"),
    "a thought, and progress": (
        Stream(task("completed", [THOUGHT], history=[said("Hm")])),
        "without an answer",
    ),
    "a chunk, then a drop": (Stream(message("High "), DROP), "broke"),
    "a chunk of a task, then nothing": (Stream(WORKING, message("High ")), "HTTP 404"),
    "a message with no parts": (Stream(message()), "without an answer"),
    "chunks, then a drop": (Stream(*separately(TIDE[:2]), DROP), "broke"),
    "chunks of a task, then nothing": (Stream(WORKING, *map(message, TIDE[:2])), "HTTP 404"),
    "rejected": (Stream(task("rejected", words="not my job")), "rejected the request: not my job"),
    "cancelled": (Stream(WORKING, status("canceled")), "cancelled the task"),
    "unauthorised": (Stream(WORKING, status("auth_required", "sign in")), "authorisation: sign in"),
    "an error at once": (error(-32602, "too short"), "reported an error: too short"),
    "an error of its own": (error(-32050, "no credit"), "no credit"),
    "an error mid-stream": (Stream(WORKING, error(-32603, "disk full")), "error: disk full"),
    "an error with a status": (Response(error(-32603, "disk full"), 500), "HTTP 500: disk full"),
    "a proxy's page": (Response(b"<h1>Bad gateway</h1>", 502), "answered HTTP 502"),
    "an empty stream": (Stream(), "ended its reply without an answer"),
    "not JSON": (Response(b"<html>"), "sent a reply that is not valid"),
    "not UTF-8": (Response(b"\xff\xfe"), "sent a reply that is not valid"),
    "a wrong type": (Stream(result({"task": {"artifacts": 3}})), "sent a reply that is not valid"),
    "no reply": (DROP, "broke"),
}


@pytest.mark.parametrize(("reply", "ending"), FAILURES.values(), ids=FAILURES)
async def test_a_failure_gives_its_reason_and_is_not_sent_again(agent, attempt, reply, ending):
    agent.on(STREAM, reply)
    with pytest.raises(AgentError) as raised:
        await call_agent(agent.url, "Where?")
    assert agent.url in str(raised.value)
    assert str(raised.value).endswith(ending)
    assert len(agent.seen[STREAM]) == 1
    assert attempt.accepted_sends == 1


async def test_a_question_can_be_answered_though_the_agent_first_repeats_it(agent):
    asking = task("input_required", words="Which city?")
    agent.on(STREAM, Stream(asking, asyncio.Event()), Stream(asking, chunk("Sunny"), DONE))
    with pytest.raises(InputRequired, match="needs input: Which city") as raised:
        await call_agent(agent.url, "Weather?")
    asked = raised.value
    assert (asked.question, asked.task_id, asked.context_id) == ("Which city?", "job-7", "talk-3")

    reply = await call_agent(agent.url, "Faro", task_id=asked.task_id, context_id=asked.context_id)
    assert reply == {"output_text": "Sunny"}
    assert agent.seen[STREAM][1].body["params"]["message"]["taskId"] == "job-7"
    assert not agent.seen[CANCEL]


@pytest.mark.parametrize(
    ("part", "question"),
    [
        (adk_calls("adk_request_input", message="Which city?"), "Which city?"),
        (adk_calls("get_user_choice", options=["Faro", "Porto"]), "Choose one of: Faro, Porto"),
        (adk_calls("approve", euros=3), 'approve {"euros": 3}'),
        (adk_calls("adk_request_credential", clientSecret="hunter2"), ""),
        ({"data": {"need": "도시"}}, '{"need": "도시"}'),
    ],
)
async def test_a_question_that_comes_as_data_is_put_in_words(agent, part, question):
    agent.on(
        STREAM, Stream(WORKING, spelt("TASK_STATE_INPUT_REQUIRED", message=said(THOUGHT, part)))
    )
    with pytest.raises(InputRequired) as raised:
        await call_agent(agent.url, "?")
    assert raised.value.question == question


async def test_a_text_in_messages_is_kept_beside_a_file_but_progress_is_not(agent):
    file, history = [{"url": "urn:map"}], [said("Lisbon")]
    agent.on(
        STREAM, Stream(WORKING, message("Lis"), DONE, task("completed", file, history=history))
    )
    assert await call_agent(agent.url, "?") == {"output_text": "Lisbon", "files": file}
    agent.on(STREAM, Stream(task("completed", file, history=[said("Drawing…")])))
    assert await call_agent(agent.url, "?") == {"output_text": "", "files": file}


async def test_a_lone_message_is_the_answer_though_its_stream_stays_open(agent, monkeypatch):
    monkeypatch.setattr("fanflow.calls.a2a.delivery.FINAL_CONTENT_WAIT", 0.01)
    agent.on(STREAM, Stream(message("Lisbon"), asyncio.Event()))
    assert await call_agent(agent.url, "?") == {"output_text": "Lisbon"}


async def test_an_agent_that_does_not_stream_is_polled(agent):
    agent.on(CARD, card(agent.url, streaming=False))
    agent.on(SEND, task("submitted"))
    agent.on(GET, stored("working"), stored("working", ["Lis"]), stored("completed", ["Lisbon"]))
    assert await call_agent(agent.url, "Where?") == {"output_text": "Lisbon"}
    assert (len(agent.seen[SEND]), len(agent.seen[GET])) == (1, 3)


@pytest.mark.parametrize("compress", [False, True])
async def test_a_reply_over_32_mib_is_cut_off(agent, compress):
    body = b" " * (32 * 2**20 + 1)
    zipped = {"Content-Encoding": "gzip"}
    agent.on(STREAM, Response(gzip.compress(body, 1), 200, zipped) if compress else Response(body))
    with pytest.raises(AgentError, match="over 32 MiB"):
        await call_agent(agent.url, "Everything?")


async def test_a_compressed_reply_is_read(agent):
    body = gzip.compress(json.dumps(message("Lisbon")).encode())
    agent.on(STREAM, Response(body, headers={"Content-Encoding": "gzip"}))
    assert await call_agent(agent.url, "Where?") == {"output_text": "Lisbon"}


CHUNKS = {
    "as they come": (
        [WORKING, chunk("a"), more("b"), chunk("c", of="z"), DONE],
        ["a", "b", "\n\nc"],
    ),
    "of growing snapshots": ([task("working", ["a"]), task("completed", ["ab"])], ["a", "b"]),
    "in whole characters": (
        [chunk("a"), more("b\ud83c"), more("\udf1e"), more("c"), DONE],
        ["a", "b", "🌞", "c"],
    ),
    "without thoughts": ([chunk(THOUGHT), more("a"), more(THOUGHT), more("b"), DONE], ["a", "b"]),
    "of a message": ([message("ab")], ["ab"]),
    "until it changes its mind": ([WORKING, chunk("a"), chunk("x"), more("y"), DONE], ["a"]),
    "until it goes back": (
        [WORKING, chunk("a"), chunk("x", of="z"), more("b"), more("y", of="z"), DONE],
        ["a", "\n\nx"],
    ),
}


@pytest.mark.parametrize(("events", "chunks"), CHUNKS.values(), ids=CHUNKS)
async def test_only_call_agent_auto_passes_chunks_on(agent, attempt, events, chunks):
    agent.on(STREAM, Stream(*events))
    plain = await call_agent(agent.url, "?")
    assert attempt.chunks == []
    assert await call_agent_auto(agent.url, "?", state={}) == plain
    assert attempt.chunks == chunks


async def test_a_fakes_answer_is_passed_on_too(attempt):
    with fake_agents(default="whole"):
        await call_agent_auto("demo:echo", "?", state={})
    assert attempt.chunks == ["whole"]


async def test_a_chunk_is_passed_on_before_the_agent_has_finished(agent, attempt):
    passed_on = asyncio.Event()
    attempt.send_chunk = lambda text: passed_on.set()
    agent.on(STREAM, Stream(WORKING, chunk("Lis"), passed_on, more("bon"), DONE))
    assert await call_agent_auto(agent.url, "?", state={}) == {"output_text": "Lisbon"}


async def test_a_large_integer_in_an_agents_data_keeps_its_digits(agent):
    sent = {"id": 1234567890123456789, "more": [-(2**63), 10**20, 10**20 + 1, "9007199254740993"]}
    agent.on(STREAM, Stream(WORKING, chunk({"data": sent}), DONE))
    assert json.dumps((await call_agent(agent.url, "?"))["output_data"]) == json.dumps(
        {"id": 1234567890123456789, "more": [-(2**63), 1e20, str(10**20 + 1), "9007199254740993"]}
    )
