"""Answering a request from a recording, or sending it and recording its reply."""

import asyncio
import time
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from langchain_core.messages import AIMessage

from fanflow.attempt import Attempt, current_attempt
from fanflow.calls.models.agent import Agent
from fanflow.calls.models.prices import usage_of
from fanflow.calls.recording.file import Entry, Recording
from fanflow.calls.recording.fingerprint import fingerprint
from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.errors import AgentError
from fanflow.usage import Usage, as_fields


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
        entry = self.recording.get(self._key(mark))
        # One that a server refused is asked again in another way, and only that has a reply.
        question = (asker, request.target, request.messages[-1].text)
        if entry and "reply" in entry:
            self.missed.pop(question, None)
            self._answered[mark] += 1
            return _Replay(entry)
        if self.may_ask:
            return _Live(self, real, mark, asker)
        by = f' from "{asker}"' if asker else ""
        problem = f"no reply is recorded for this request{by} to {request.name}"
        if not (entry and self.replays_races):
            self.missed[question] = problem
        error = AgentError(problem, code="NOT_RECORDED", hint=self.hint)
        return _Miss(error, entry["seconds"] if entry and self.replays_races else 0)

    def keep(self, mark: str, entry: Entry) -> Entry:
        """Gives what a replay will give, as another run may have asked the same just now."""
        key = self._key(mark)
        self._answered[mark] += "reply" in entry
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

    async def prepare(self, request: Request) -> None:
        await self.real.prepare(request)

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        began = time.monotonic()

        def kept(**fields: object) -> Entry:
            seconds = round(time.monotonic() - began, 4)
            about = {"by": self.asker, "to": request.target, "seconds": seconds}
            return self.recorder.keep(self.mark, about | fields)

        try:
            reply = await self.real.send(request, on_chunk)
        except asyncio.CancelledError:
            if self.recorder.replays_races:
                kept()
            raise
        return _reply_in(kept(reply=_fields_of(reply)), request)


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
    error: AgentError
    delay: float
    is_replay = True

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        await asyncio.sleep(self.delay)
        raise self.error


def _fields_of(reply: Reply) -> Entry:
    message = reply.message and reply.message.model_dump(exclude_defaults=True)
    fields = {**vars(reply), "message": message, "usage": as_fields(reply.usage)}
    return {name: each for name, each in fields.items() if each or name in ("text", "data")}


def _reply_in(entry: Entry, request: Request) -> Reply:
    fields = entry["reply"]
    reply = Reply(**fields | {"usage": Usage(**fields["usage"]), "seconds": entry["seconds"]})
    if not (isinstance(request.callee, Agent) and "message" in fields):
        return reply
    message = AIMessage(**fields["message"])
    # At today's price, so that one that is added or corrected costs no call.
    return replace(reply, message=message, usage=usage_of(request.callee, message.usage_metadata))
