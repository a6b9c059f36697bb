"""Answering a request from a recording, or sending it and recording its reply."""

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
from fanflow.errors import AgentError
from fanflow.usage import Meter, Usage, as_fields


@dataclass(eq=False)
class Recorder:
    """A stand-in. The second time that it sees a request, it gives that request's second reply.

    With `replays_races`, a call that was cancelled is noted, and its replay waits to be cancelled.
    """

    recording: Recording
    may_ask: bool
    hint: str = ""
    replays_races: bool = False
    missed: dict[Hashable, str] = field(default_factory=dict)
    """The errors of the questions that had no reply, and could not be sent."""
    _answered: Counter[str] = field(default_factory=Counter)

    def __call__(self, request: Request, real: Transport) -> Transport:
        attempt = current_attempt.get() or Attempt(node="")
        mark, asker = fingerprint(request, attempt), attempt.source or attempt.node
        if self.recording.may_adopt(key := self._key(mark)):
            self.recording.adopt(key, fingerprint_of_0_1(request, attempt))
        entry = self.recording.get(key)
        if entry and "reply" in entry:
            # One that a server refused is asked again in another way, and only that has a reply.
            self.missed.pop(_question_of(request, asker), None)
            self._answered[mark] += _is_final(entry)
            return _Replay(entry)
        if self.may_ask:
            live = _LiveTool if isinstance(request, ToolRequest) else _Live
            return live(self, real, mark, asker)
        return _Miss(self, asker, entry["seconds"] if entry and self.replays_races else None)

    def keep(self, mark: str, entry: Entry) -> Entry:
        """Gives what a replay will give, as another run may have asked the same just now."""
        key = self._key(mark)
        self._answered[mark] += _is_final(entry)
        stored = self.recording.get(key)
        if stored and ("reply" in stored or "reply" not in entry):
            return stored
        self.recording.put(key, entry)
        return entry

    def _key(self, mark: str) -> str:
        return f"{mark}/{self._answered[mark]}"


@dataclass
class _Live(Transport):
    recorder: Recorder
    real: Transport
    mark: str
    asker: str
    began: float = 0

    async def prepare(self, request: Request) -> None:
        await self.real.prepare(request)

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        self.began = time.monotonic()
        try:
            return await self._record(request, on_chunk)
        except asyncio.CancelledError:
            if self.recorder.replays_races:
                self._keep(request)
            raise

    async def _record(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        reply = await self.real.send(request, on_chunk)
        return _reply_in(self._keep(request, reply=_fields_of(reply)), request)

    def _keep(self, request: Request, **fields: object) -> Entry:
        seconds = round(time.monotonic() - self.began, 4)
        to = request.tool if isinstance(request, ToolRequest) else request.target
        about = {"by": self.asker, "to": to, "seconds": seconds}
        return self.recorder.keep(self.mark, about | fields)


class _LiveTool(_Live):
    """Also records the usage of the tool's own calls, as a replay does not reach them."""

    async def _record(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        assert isinstance(request, ToolRequest)

        def fields_of(result: object) -> Entry:
            data = encode_result(result, request.call_id)
            return {"text": "", "data": data, "usage": as_fields(meter.total)}

        try:
            with Meter.within_current() as meter:
                reply = await self.real.send(request, on_chunk)
        except GraphInterrupt as pause:
            for asked in pause.args[0][:1]:
                question = RecordedPause(asked.value, asked.response_schema)
                self._keep(request, reply=fields_of(question), pauses=True)
            raise
        entry = self._keep(request, reply=(fields := fields_of(reply.data)))
        # The tool's own result, where it can be, since JSON may not hold all of it.
        data = reply.data if entry["reply"] is fields else _reply_in(entry, request).data
        return replace(reply, data=data, seconds=entry["seconds"])


@dataclass
class _Replay(Transport):
    entry: Entry
    is_replay = True

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        await asyncio.sleep(0)  # Calls that are made at once must all begin before one ends.
        reply = _reply_in(self.entry, request)
        if on_chunk and reply.text:
            on_chunk(reply.text)
        return reply


@dataclass
class _Miss(Transport):
    """Fails the request. If it lost a race when it was recorded, it first waits for as long."""

    recorder: Recorder
    asker: str
    cancelled_after: float | None
    is_replay = True

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        by = f' from "{self.asker}"' if self.asker else ""
        problem = f"no reply is recorded for this request{by} to {request.name}"
        if isinstance(request, ToolRequest):
            problem = f'no result is recorded for this call{by} of the tool "{request.tool}"'
        if self.cancelled_after is None:
            self.recorder.missed[_question_of(request, self.asker)] = problem
        await asyncio.sleep(self.cancelled_after or 0)
        raise AgentError(problem, code="NOT_RECORDED", hint=self.recorder.hint)


def _question_of(request: Request, asker: str) -> Hashable:
    return asker, request.endpoint, request.messages[-1].text


def _is_final(entry: Entry) -> bool:
    """A tool's pause is not: when the run goes on, the same call must find it again."""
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
    # At today's price, so that one that is added or corrected costs no call.
    return replace(reply, message=message, usage=usage_of(request.callee, message.usage_metadata))
