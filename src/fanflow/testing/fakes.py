"""Interceptors that answer calls with scripted replies, or with recorded ones."""

import asyncio
import inspect
import json
import os
import uuid
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from enum import Enum
from itertools import chain, repeat
from pathlib import Path
from typing import Any, TypeAlias
from unittest.mock import patch

from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage

from fanflow.attempt import current_attempt
from fanflow.calls.a2a.remote import Remote, reference_of
from fanflow.calls.function_tools import ToolRequest, ToolTransport
from fanflow.calls.mcp.server import Mcp
from fanflow.calls.models.agent import Agent, model_name
from fanflow.calls.models.finish_reasons import reply_of
from fanflow.calls.recording.file import Recording
from fanflow.calls.recording.transport import Recorder
from fanflow.calls.request import Callee, OnChunk, Reply, Request, Transport
from fanflow.calls.send import intercept_process
from fanflow.errors import AgentError, did_you_mean
from fanflow.settings import load_settings
from fanflow.state.json_values import to_jsonable
from fanflow.state.merging import RESULT_KEYS, as_output
from fanflow.testing.samples import Sample, Sampler
from fanflow.urls import display_address
from fanflow.usage import NO_USAGE

_Reply: TypeAlias = object


class Fake:
    """A fake agent or model, which gives its replies in turn, and then repeats the last.

    Each reply comes after `delay` seconds. It is a text, a dict, a pydantic object or dataclass, an
    `AIMessage`, a `Sample`, or an exception to raise. It may also be a function, sync or async,
    that takes the text that was sent and returns one of those.
    """

    def __init__(self, *replies: _Reply, delay: float = 0) -> None:
        self.replies = replies or ("",)
        self.delay = delay


@dataclass(frozen=True)
class Call:
    """One call that a fake answered.

    `node` is None for a call from outside a graph. `agent` is the object that the call was given.
    """

    node: str | None
    agent: str | Remote | Agent | Mcp
    text: str


@contextmanager
def fake_agents(
    fakes: Mapping[Any, Fake | _Reply] | None = None, *, default: Fake | _Reply | None = None
) -> Iterator[list[Call]]:
    """Answer every `call_agent`, `call_llm` and `call_tool` in this process, and list the calls.

    A key is a node's name, a branch's source, or the agent that is called, tried in that order.
    A call that matches no key gets the `default`, or fails. An unused key gives a warning.
    Nothing reaches the network, unless a reply calls an Agent's tools, which then really run.
    """
    fakes = {**(fakes or {}), **({} if default is None else {None: default})}
    transport = FakeTransport(fakes, Sampler())
    with intercept_process(transport.intercept):
        yield transport.calls
    for unused in transport.unused_keys():
        warnings.warn(unused, stacklevel=3)


@contextmanager
def recorded(path: str | os.PathLike[str]) -> Iterator[None]:
    """Answer every call in this process with the reply that the file holds for it.

    A model's tools do not run: their results are in the file too.
    With `FLOW_RECORD=1`, a call with no recorded reply is really made, and recorded.
    Otherwise that call fails, and gives a warning, as a join may hide the failure.
    `.env` is loaded for the block, as it holds the keys, and maybe the models' addresses.
    """
    may_send = os.environ.get("FLOW_RECORD", "").strip().lower() in ("1", "true", "yes")
    hint = f"run the test with FLOW_RECORD=1 to add it to {path}"
    with Recording(Path(path), read_only=not may_send) as recording, patch.dict(os.environ):
        load_settings()
        recorder = Recorder(recording, may_send=may_send, hint=hint, replays_races=True)
        with intercept_process(recorder):
            yield
    for problem in dict.fromkeys(recorder.missed.values()):
        warnings.warn(f"{problem}; {hint}", stacklevel=3)


class FakeTransport(Transport):
    """Answers requests from the fakes of one `with` block. The default fake's key is None."""

    def __init__(self, fakes: Mapping[Any, Fake | _Reply], sampler: Sampler) -> None:
        self.calls: list[Call] = []
        self._sampler = sampler
        self._called: set[object] = {None}
        self._fakes = {key: f if isinstance(f, Fake) else Fake(f) for key, f in fakes.items()}
        self._scripts = {
            fake: chain(fake.replies, repeat(fake.replies[-1])) for fake in self._fakes.values()
        }

    def intercept(self, request: Request, transport: Transport) -> Transport:
        """Return the transport for a request: these fakes, except for a model's tools.

        A function tool really runs. An Agent's MCP server is really contacted only if a scripted
        reply calls tools.
        """
        if isinstance(request, ToolRequest):
            return ToolTransport()
        replies = (reply for fake in self._fakes.values() for reply in fake.replies)
        is_needed = request.is_model_tool and any(getattr(r, "tool_calls", ()) for r in replies)
        return transport if is_needed else self

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        if request.is_listing:
            return Reply("", [], usage=NO_USAGE)
        attempt, text = current_attempt.get(), str(request.messages[-1].text)
        node, source = (attempt.node, attempt.source) if attempt else (None, None)
        self.calls.append(Call(node, request.callee, text))
        fake = self._fake_for(node, source, request.callee)
        scripted = next(self._scripts[fake])
        await asyncio.sleep(fake.delay)
        if callable(scripted):
            scripted = scripted(text)
            scripted = await scripted if inspect.isawaitable(scripted) else scripted
        if isinstance(scripted, Sample):
            scripted = self._sampler.reply(scripted, request)
        if isinstance(request.callee, Agent):
            reply = await _model_reply(scripted, request)
        else:
            reply = _reply_of(scripted)
        if on_chunk and reply.text:
            on_chunk(reply.text)
        return reply

    def unused_keys(self) -> Iterator[str]:
        names = sorted(each for each in self._called if isinstance(each, str))
        for key in (key for key in self._fakes if key not in self._called):
            unclaimed = [name for name in names if name not in self._fakes]
            hint = did_you_mean(_display_key(key), map(display_address, unclaimed))
            problem = f'the key "{_display_key(key)}" of fake_agents matched no call'
            yield f"{problem}; {hint}" if hint else problem

    def _fake_for(self, node: str | None, source: str | None, agent: Callee) -> Fake:
        is_item = source and source.startswith(f"{node}[")  # `worker[3]` goes before `worker`.
        reference = reference_of(agent) if isinstance(agent, str | Remote) else None
        keys = (source if is_item else node, node, source, agent, reference)
        self._called.update(keys)
        for key in keys:
            if key is not None and key in self._fakes:
                return self._fakes[key]
        if None in self._fakes:
            return self._fakes[None]
        caller = f'the node "{node}"' if node else "this call"
        raise AgentError(
            f"there is no fake for {caller}",
            code="NO_FAKE",
            hint="give fake_agents a key for it, or a default",
        )


def _display_key(key: object) -> str:
    if isinstance(key, str | Remote):
        return display_address(reference_of(key))
    return model_name(key) if isinstance(key, Agent) else repr(key)


async def _model_reply(scripted: object, request: Request) -> Reply:
    """Return a scripted reply by way of a LangChain model, so that streams and callbacks see it."""
    reply = _reply_of(scripted)
    message = scripted if isinstance(scripted, AIMessage) else _message_of(reply, request)
    # Each use of a message needs new ids, or the tool loop would take it for the previous one.
    calls = [{**call, "id": str(uuid.uuid4())} for call in message.tool_calls]
    fresh = message.model_copy(update={"id": None, "tool_calls": calls}, deep=True)
    received = await FakeMessagesListChatModel(responses=[fresh]).ainvoke(request.messages)
    if message is scripted:
        return reply_of(received, request)
    return replace(reply, message=received, is_meant=True)


def _message_of(reply: Reply, request: Request) -> AIMessage:
    """Return the message in which a model would give this reply.

    If a tool call is forced, the data becomes its arguments. The tool for typed output is the last.
    """
    if reply.data is None:
        return AIMessage(reply.text)
    if not request.settings.get("tool_choice"):
        return AIMessage(reply.text or json.dumps(reply.data, ensure_ascii=False, default=str))
    call = {"name": request.tools[-1].name, "args": reply.data, "id": None}
    return AIMessage(reply.text, tool_calls=[call])


def _reply_of(scripted: object) -> Reply:
    match scripted:
        case BaseException():
            raise scripted
        case str():
            return Reply(scripted)
        case AIMessage():
            return Reply(str(scripted.text))
        case Mapping():
            is_result = scripted.keys() & RESULT_KEYS
            return Reply.of(
                deepcopy(dict(scripted) if is_result else {"output_data": dict(scripted)})
            )
    if "output_data" in (typed := as_output(scripted)):
        return Reply.of(typed)
    if isinstance(scripted, list | int | float | Enum):
        return Reply("", to_jsonable(scripted))
    raise TypeError(f"a fake's reply cannot be {scripted!r}")
