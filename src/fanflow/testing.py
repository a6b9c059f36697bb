"""Scripted, slow, failing or recorded agents and models, to stand in for real ones in a test.

with fake_agents({"web": "an answer", "docs": Fake(AgentError("down"))}) as calls:
    state = await graph.ainvoke({"messages": [HumanMessage("a question")]})
"""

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
from fanflow.calls.models.endings import reply_of
from fanflow.calls.recording.file import Recording
from fanflow.calls.recording.transport import Recorder
from fanflow.calls.request import Callee, OnChunk, Reply, Request, Transport
from fanflow.calls.send import intercept
from fanflow.errors import AgentError, did_you_mean
from fanflow.settings import load_settings
from fanflow.state.merging import RESULT_KEYS, as_output
from fanflow.state.plain import to_jsonable
from fanflow.urls import display_address
from fanflow.usage import NO_USAGE

__all__ = ["Call", "Fake", "fake_agents", "recorded"]

_Reply: TypeAlias = object


class Fake:
    """Gives its replies in turn, each after `delay` seconds, and repeats the last.

    A reply is a text, a dict, a pydantic object or dataclass, an `AIMessage`, an exception to
    raise, or a function, sync or async, from the text that was sent to one of those.
    """

    def __init__(self, *replies: _Reply, delay: float = 0) -> None:
        self.replies = replies or ("",)
        self.delay = delay


@dataclass(frozen=True)
class Call:
    """`node` is None for a call from outside a graph. `agent` is as the call was given it."""

    node: str | None
    agent: str | Remote | Agent | Mcp
    text: str


@contextmanager
def fake_agents(
    fakes: Mapping[Any, Fake | _Reply] | None = None, *, default: Fake | _Reply | None = None
) -> Iterator[list[Call]]:
    """Answer every `call_agent`, `call_llm` and `call_tool` in this process, and record them.

    A key is a node's name, a branch's source, or whom the call asks, tried in that order.
    A call that matches none gets the `default`, or fails. A key that matches none gives a warning.
    Nothing reaches the network, unless a reply calls an Agent's tools, which then really run.
    """
    transport = _FakeTransport({**(fakes or {}), **({} if default is None else {None: default})})
    with intercept(transport.or_real):
        yield transport.calls
    for unused in transport.unused_keys():
        warnings.warn(unused, stacklevel=3)


@contextmanager
def recorded(path: str | os.PathLike[str]) -> Iterator[None]:
    """Answer every call in this process with the reply that the file holds for it.

    A model's tools do not run: their results are in the file too.
    With `FLOW_RECORD=1`, a call that has none is really made, and its reply is added to the file.
    Otherwise that call fails, and gives a warning, as a join may well go on without it.
    `.env` is in force meanwhile, as it holds the keys, and maybe the models' addresses.
    """
    may_ask = os.environ.get("FLOW_RECORD", "").strip().lower() in ("1", "true", "yes")
    hint = f"run the test with FLOW_RECORD=1 to add it to {path}"
    with Recording(Path(path), read_only=not may_ask) as recording, patch.dict(os.environ):
        load_settings()
        recorder = Recorder(recording, may_ask=may_ask, hint=hint, replays_races=True)
        with intercept(recorder):
            yield
    for problem in dict.fromkeys(recorder.missed.values()):
        warnings.warn(f"{problem}; {hint}", stacklevel=3)


class _FakeTransport(Transport):
    """The fakes of one `with` block, each as far as it has got. The default's key is None."""

    def __init__(self, fakes: Mapping[Any, Fake | _Reply]) -> None:
        self.calls: list[Call] = []
        self._called: set[object] = {None}
        self._fakes = {key: f if isinstance(f, Fake) else Fake(f) for key, f in fakes.items()}
        self._scripts = {
            fake: chain(fake.replies, repeat(fake.replies[-1])) for fake in self._fakes.values()
        }

    def or_real(self, request: Request, real: Transport) -> Transport:
        """An Agent's MCP server is left alone, unless the script has the model call tools."""
        if isinstance(request, ToolRequest):
            return ToolTransport()
        replies = (reply for fake in self._fakes.values() for reply in fake.replies)
        is_needed = request.is_for_a_model and any(getattr(r, "tool_calls", ()) for r in replies)
        return real if is_needed else self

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
        if isinstance(request.callee, Agent):
            reply = await _as_a_model(scripted, request)
        else:
            reply = _reply_of(scripted)
        if on_chunk and reply.text:
            on_chunk(reply.text)
        return reply

    def unused_keys(self) -> Iterator[str]:
        names = sorted(each for each in self._called if isinstance(each, str))
        for key in (key for key in self._fakes if key not in self._called):
            free = [name for name in names if name not in self._fakes]
            hint = did_you_mean(_shown(key), map(display_address, free))
            problem = f'the key "{_shown(key)}" of fake_agents matched no call'
            yield f"{problem}; {hint}" if hint else problem

    def _fake_for(self, node: str | None, source: str | None, agent: Callee) -> Fake:
        is_item = source and source.startswith(f"{node}[")  # `worker[3]` says more than `worker`.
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


def _shown(key: object) -> str:
    if isinstance(key, str | Remote):
        return display_address(reference_of(key))
    return model_name(key) if isinstance(key, Agent) else repr(key)


async def _as_a_model(scripted: object, request: Request) -> Reply:
    """It passes through a LangChain model, so that streams and callbacks hear of it."""
    reply = _reply_of(scripted)
    message = scripted if isinstance(scripted, AIMessage) else _message_of(reply, request)
    # Each use of it needs ids of its own, or a tool loop takes it for the one before.
    calls = [{**call, "id": str(uuid.uuid4())} for call in message.tool_calls]
    fresh = message.model_copy(update={"id": None, "tool_calls": calls}, deep=True)
    said = await FakeMessagesListChatModel(responses=[fresh]).ainvoke(request.messages)
    if message is scripted:
        return reply_of(said, request)
    return replace(reply, message=said, is_meant=True)


def _message_of(reply: Reply, request: Request) -> AIMessage:
    """Data fills in the tool that must be called. That for typed output is the last."""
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
