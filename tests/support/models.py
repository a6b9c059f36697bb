"""Models as they are on the wire: scripted in OpenAI's API, or real and listened in on."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
from starlette.requests import Request
from starlette.responses import Response

from tests.support.agents import listening, serving, url_of
from tests.support.scripted import Stream

CHAT = "/chat/completions"


def says(*pieces, finish="stop", **fields):
    """A reply, streamed if its request asks. `fields`, such as `refusal`, go beside the content."""

    def reply(request):
        if not request.body.get("stream"):
            message = {"role": "assistant", "content": "".join(pieces) or None, **fields}
            return _reply("chat.completion", finish, message=message)
        deltas = [{"role": "assistant", **fields}, *({"content": piece} for piece in pieces)]
        chunks = [_reply("chat.completion.chunk", None, delta=delta) for delta in deltas]
        ending = [_reply("chat.completion.chunk", finish, delta={}), b"data: [DONE]\n\n"]
        return Stream(*chunks, *(ending if finish else ()))

    return reply


def calls(tool, arguments="{}", *, finish="tool_calls", beside=None, **fields):
    """`beside` goes in the call itself."""
    function = {"name": tool, "arguments": arguments}
    call = {"index": 0, "id": "call-1", "type": "function", "function": function, **(beside or {})}
    return says(finish=finish, tool_calls=[call], **fields)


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


def _text_in(event):
    (choice,) = event.get("choices") or [event]
    return (choice.get("message") or choice.get("delta") or {}).get("content") or ""


def _reply(kind, finish, **choice):
    choices = [{"index": 0, "finish_reason": finish, **choice}]
    return {"id": "reply", "object": kind, "created": 1, "model": "tiny", "choices": choices}
