"""The interceptor that replays a request's recorded reply, or sends the request and records it."""

import asyncio
import time
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from langchain_core.messages import AIMessage
from langgraph.errors import GraphInterrupt

from fanflow.attempt import Attempt, current_attempt
from fanflow.calls.function_tools import RecordedPause, ToolRequest
from fanflow.calls.models.agent import Agent
from fanflow.calls.models.prices import usage_of
from fanflow.calls.recording.file import Entry, Recording
from fanflow.calls.recording.fingerprint import fingerprint, fingerprint_of_0_1
from fanflow.calls.recording.tool_results import decode_result, encode_result
from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.calls.send import TransportWrapper
from fanflow.errors import AgentError
from fanflow.usage import Meter, Usage, as_fields


@dataclass(eq=False)
class Recorder:
    """An interceptor that answers requests from a recording.

    A request with no recorded reply is sent and recorded if `may_send`, and otherwise fails with
    `hint`. The Nth time that it sees a request, it replays that request's Nth reply. With
    `replays_races`, a cancelled call is recorded too, and its replay waits to be cancelled.
    """

    recording: Recording
    may_send: bool
    hint: str = ""
    replays_races: bool = False
    missed: dict[Hashable, str] = field(default_factory=dict)
    """The error of each request that had no recorded reply and could not be sent."""
    _replies_used: Counter[str] = field(default_factory=Counter)

    def __call__(self, request: Request, transport: Transport) -> Transport:
        attempt = current_attempt.get() or Attempt(node="")
        digest, sender = fingerprint(request, attempt), attempt.source or attempt.node
        if self.recording.may_adopt(key := self._key(digest)):
            self.recording.adopt(key, fingerprint_of_0_1(request, attempt))
        entry = self.recording.get(key)
        if entry and "reply" in entry:
            # A request that a server refused is sent again in another form, and only that form is
            # recorded. The first form must then not count as missed.
            self.missed.pop(_miss_key(request, sender), None)
            self._replies_used[digest] += _is_final(entry)
            return _Replay(entry)
        if self.may_send:
            live = _LiveTool if isinstance(request, ToolRequest) else _Live
            return live(transport, self, digest, sender)
        return _Miss(self, sender, entry["seconds"] if entry and self.replays_races else None)

    def store(self, digest: str, entry: Entry) -> Entry:
        """Record an entry, and return the one that a replay will use.

        That is an earlier one, if a concurrent run has just recorded the same request.
        """
        key = self._key(digest)
        self._replies_used[digest] += _is_final(entry)
        stored = self.recording.get(key)
        if stored and ("reply" in stored or "reply" not in entry):
            return stored
        self.recording.put(key, entry)
        return entry

    def _key(self, digest: str) -> str:
        return f"{digest}/{self._replies_used[digest]}"


class _Live(TransportWrapper):
    """Sends a request, and records its reply."""

    def __init__(self, inner: Transport, recorder: Recorder, digest: str, sender: str) -> None:
        super().__init__(inner)
        self.recorder, self.digest, self.sender = recorder, digest, sender
        self.began = 0.0

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        self.began = time.monotonic()
        try:
            return await self._record(request, on_chunk)
        except asyncio.CancelledError:
            if self.recorder.replays_races:
                self._store(request)
            raise

    async def _record(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        reply = await self.inner.send(request, on_chunk)
        return _reply_in(self._store(request, reply=_fields_of(reply)), request)

    def _store(self, request: Request, **fields: object) -> Entry:
        seconds = round(time.monotonic() - self.began, 4)
        to = request.tool if isinstance(request, ToolRequest) else request.target
        metadata = {"by": self.sender, "to": to, "seconds": seconds}
        return self.recorder.store(self.digest, metadata | fields)


class _LiveTool(_Live):
    """Runs a tool, and records its result with the usage of its calls, which a replay skips."""

    async def _record(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        assert isinstance(request, ToolRequest)

        def fields_of(result: object) -> Entry:
            data = encode_result(result, request.call_id)
            return {"text": "", "data": data, "usage": as_fields(meter.total)}

        try:
            with Meter.within_current() as meter:
                reply = await self.inner.send(request, on_chunk)
        except GraphInterrupt as pause:
            for asked in pause.args[0][:1]:
                question = RecordedPause(asked.value, asked.response_schema)
                self._store(request, reply=fields_of(question), pauses=True)
            raise
        entry = self._store(request, reply=(fields := fields_of(reply.data)))
        # The live result is preferred to the recorded one, as JSON may not hold all of it.
        data = reply.data if entry["reply"] is fields else _reply_in(entry, request).data
        return replace(reply, data=data, seconds=entry["seconds"])


@dataclass
class _Replay(Transport):
    entry: Entry
    is_replay = True

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        await asyncio.sleep(0)  # Concurrent calls must all begin before one ends.
        reply = _reply_in(self.entry, request)
        if on_chunk and reply.text:
            on_chunk(reply.text)
        return reply


@dataclass
class _Miss(Transport):
    """Fails a request that has no recorded reply.

    If the request was recorded as cancelled, this first waits for as long as that request ran.
    """

    recorder: Recorder
    sender: str
    cancelled_after: float | None
    is_replay = True

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        by = f' from "{self.sender}"' if self.sender else ""
        problem = f"no reply is recorded for this request{by} to {request.name}"
        if isinstance(request, ToolRequest):
            problem = f'no result is recorded for this call{by} of the tool "{request.tool}"'
        if self.cancelled_after is None:
            self.recorder.missed[_miss_key(request, self.sender)] = problem
        await asyncio.sleep(self.cancelled_after or 0)
        raise AgentError(problem, code="NOT_RECORDED", hint=self.recorder.hint)


def _miss_key(request: Request, sender: str) -> Hashable:
    return sender, request.endpoint, request.messages[-1].text


def _is_final(entry: Entry) -> bool:
    """Return whether an entry ends its call. A pause does not, as the resumed call replays it."""
    return "reply" in entry and not entry.get("pauses")


def _fields_of(reply: Reply) -> Entry:
    message = reply.message and reply.message.model_dump(exclude_defaults=True)
    fields = {**vars(reply), "message": message, "usage": as_fields(reply.usage)}
    return {name: each for name, each in fields.items() if each or name in ("text", "data")}


def _reply_in(entry: Entry, request: Request) -> Reply:
    fields = entry["reply"]
    reply = Reply(**fields | {"usage": Usage(**fields["usage"]), "seconds": entry["seconds"]})
    if isinstance(request, ToolRequest):
        return replace(reply, data=decode_result(reply.data, request.call_id))
    if not (isinstance(request.callee, Agent) and "message" in fields):
        return reply
    message = AIMessage(**fields["message"])
    # Usage is priced again, so that adding or correcting a price needs no new call.
    return replace(reply, message=message, usage=usage_of(request.callee, message))
