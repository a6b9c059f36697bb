"""Models as they are on the wire: scripted in OpenAI's API, or real and listened in on."""

import asyncio
import json
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from tests.support.agents import listening, serving, url_of
from tests.support.scripted import Stream

CHAT = "/chat/completions"
PATHS = {"ollama": "/api/chat", "openai": CHAT, "anthropic": "/v1/messages"}


def says(*pieces, finish="stop", tokens=None, **fields):
    """A reply, streamed if its request asks. `fields`, such as `refusal`, go beside the content."""

    usage = {"usage": _usage(*tokens)} if tokens else {}

    def reply(request):
        if not request.body.get("stream"):
            message = {"role": "assistant", "content": "".join(pieces) or None, **fields}
            return _reply("chat.completion", finish, message=message) | usage
        deltas = [{"role": "assistant", **fields}, *({"content": piece} for piece in pieces)]
        chunks = [_reply("chat.completion.chunk", None, delta=delta) for delta in deltas]
        ending = [_reply("chat.completion.chunk", finish, delta={}), b"data: [DONE]\n\n"]
        if usage and request.body.get("stream_options"):
            ending.insert(1, ending[0] | {"choices": []} | usage)
        return Stream(*chunks, *(ending if finish else ()))

    return reply


def calls(tool, arguments="{}", *, finish="tool_calls", beside=None, **fields):
    """`beside` goes in the call itself."""
    function = {"name": tool, "arguments": arguments}
    call = {"index": 0, "id": "call-1", "type": "function", "function": function, **(beside or {})}
    return says(finish=finish, tool_calls=[call], **fields)


def whole_reply(provider, said, *, tool=None, tokens=(500, 40)):
    """In any provider's API, unstreamed. With `tool`, `said` is that tool's arguments."""
    if provider == "openai":
        return calls(tool, json.dumps(said), tokens=tokens) if tool else says(said, tokens=tokens)
    if provider == "ollama":
        call = {"tool_calls": [{"function": {"name": tool, "arguments": said}}], "content": ""}
        message = {"role": "assistant", **(call if tool else {"content": said})}
        counts = {"prompt_eval_count": tokens[0], "eval_count": tokens[1]}
        return {"model": "tiny", "message": message, "done": True, "done_reason": "stop", **counts}
    use = {"type": "tool_use", "id": "call-1", "name": tool, "input": said}
    return {
        "type": "message",
        "role": "assistant",
        "content": [use if tool else {"type": "text", "text": said}],
        "stop_reason": "tool_use" if tool else "end_turn",
        "usage": {"input_tokens": tokens[0], "output_tokens": tokens[1]},
    }


def _usage(taken, given):
    return {"prompt_tokens": taken, "completion_tokens": given, "total_tokens": taken + given}


@contextmanager
def relay_to(server):
    """`said` gets the text of each reply, as a tiny model's words differ between processors."""

    async def app(scope, receive, send):
        request = Request(scope, receive)
        async with httpx.AsyncClient(timeout=120) as http:
            reply = await http.post(server + request.url.path, json=await request.json())
        if reply.is_success:
            lines = (line.removeprefix("data: ") for line in reply.text.split("\n"))
            relay.said.append("".join(_text_in(json.loads(each)) for each in lines if "{" in each))
        headers = {"Content-Type": reply.headers["Content-Type"]}
        await Response(reply.content, reply.status_code, headers)(scope, receive, send)

    with listening() as listener, serving(app, listener):
        relay = SimpleNamespace(url=url_of(listener), said=[])
        yield relay


@contextmanager
def watched_ollama(server):
    """It passes on a real reply as that comes, but holds it after some words until `let_go`."""
    events = {name: threading.Event() for name in ("is_held", "let_go", "was_hung_up_on")}
    watched = SimpleNamespace(said="", **events)

    async def lines(path, body):
        try:
            async with (
                httpx.AsyncClient(timeout=120) as http,
                http.stream("POST", server + path, json=body) as reply,
            ):
                async for line in reply.aiter_lines():
                    watched.said += _text_in(json.loads(line))
                    yield f"{line}\n"
                    while len(watched.said.split()) > 2 and not watched.let_go.is_set():
                        watched.is_held.set()
                        await asyncio.sleep(0.02)
        except asyncio.CancelledError:
            watched.was_hung_up_on.set()
            raise

    async def app(scope, receive, send):
        request = Request(scope, receive)
        await StreamingResponse(lines(request.url.path, await request.json()))(scope, receive, send)

    with listening() as listener, serving(app, listener):
        watched.url = url_of(listener)
        yield watched


def _text_in(event):
    (choice,) = event.get("choices") or [event]
    return (choice.get("message") or choice.get("delta") or {}).get("content") or ""


def _reply(kind, finish, **choice):
    choices = [{"index": 0, "finish_reason": finish, **choice}]
    return {"id": "reply", "object": kind, "created": 1, "model": "tiny", "choices": choices}


def claude_stream(*pieces, start=None, end=None, stop="end_turn"):
    """Anthropic's events. `start` and `end` are the usage in the first and the last."""
    message = {"type": "message", "role": "assistant", "content": [], "model": "tiny"}
    usage = start or {"input_tokens": 1, "output_tokens": 1}
    deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
    return Stream(
        named_event("message_start", message=message | {"usage": usage}),
        named_event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        *(named_event("content_block_delta", index=0, delta=delta) for delta in deltas),
        named_event("message_delta", delta={"stop_reason": stop}, usage=end or usage),
        named_event("message_stop"),
    )


def named_event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()
