"""The results of a node's calls, kept across its pauses.

A paused node runs again from its first line. A call that had ended then returns its stored result,
so the node uses exactly what a person approved, and nothing is sent or paid for twice.
"""

import asyncio
import json
import uuid
from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from typing import Any, cast

from fanflow.attempt import JournalScope, NoteStore, current_journal_scope
from fanflow.calls.request import Request
from fanflow.calls.retry import may_be_accepted
from fanflow.errors import AgentError, AgentTimeout, InputRequired
from fanflow.state.attachments import Attachments, attachments
from fanflow.state.json_values import to_jsonable

Result = dict[str, Any]
Outcome = dict[str, Any]
"""How a call ended, as it is stored: a `reply`, an `error`, or a `question` with its `ids`."""
Entry = dict[str, Any]
"""A stored call: its `keys` and `outcome`, or a relayed one's `agent`, `text` and `outcomes`."""


async def journaled(
    request: Request,
    content: object,
    attached: Attachments,
    make_call: Callable[[], Awaitable[Result]],
) -> Result:
    """Make a call, or return its stored result if the node made it before a pause.

    `content` and `attached` distinguish it from the node's other calls to the same callee.
    """
    scope = current_journal_scope.get()
    while scope:
        if scope.is_stored:
            is_forwarded = attached == attachments(scope.state)
            call = _Call((request.endpoint, content), deepcopy(attached), is_forwarded)
            make_call = partial(_once, scope, call, make_call)
        scope = scope.outer
    return await make_call()


async def _once(
    scope: JournalScope, call: "_Call", make_call: Callable[[], Awaitable[Result]]
) -> Result:
    journal = journal_in(scope)
    if scope.is_resumed:
        call.entry = await journal.take(call)
    if call.entry and call.entry["outcome"]:
        return result_of(json.loads(call.entry["outcome"]))
    # Added before it ends, as equal calls are told apart by the order in which they start.
    journal.unsaved.append(call)
    try:
        result = await make_call()
    except AgentError as error:
        call.outcome = outcome_of(error)
        raise
    call.outcome = {"reply": deepcopy(result)}
    return result


@dataclass
class CallJournal:
    """The calls of one LangGraph task, stored in one of its conversation's notes."""

    notes: NoteStore
    note: str
    unsaved: list["_Call"] = field(default_factory=list)
    relay: Any = None
    """The progress of the task's relayed calls, which `calls/a2a/relay.py` keeps here."""
    _entries: list[Entry] | None = None
    _unused: list[Entry] = field(default_factory=list)
    _read_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def entries(self) -> list[Entry]:
        """Return the stored calls, reading them on first use. `save` stores any change to them."""
        async with self._read_lock:
            if self._entries is None:
                self._entries = list(await self.notes.read(self.note) or ())
                self._unused = [entry for entry in self._entries if "keys" in entry]
        return self._entries

    async def take(self, call: "_Call") -> Entry | None:
        """Return the entry of a matching call from before the pause. Each is returned once."""
        await self.entries()
        keys = set(call.keys() if self._unused else ())
        for index, entry in enumerate(self._unused):
            if keys.intersection(entry["keys"]):
                return self._unused.pop(index)
        return None

    async def save(self) -> None:
        """Store the calls. One that has not ended gets an empty entry, which holds its place."""
        entries = await self.entries()
        for call in self.unsaved:
            if call.entry is None:
                call.entry = {"keys": call.keys()}
                entries.append(call.entry)
            call.entry["outcome"] = call.outcome and _as_json(call.outcome)
        self.unsaved = [call for call in self.unsaved if not call.outcome]
        await self.notes.write(self.note, entries)


def journal_in(scope: JournalScope) -> CallJournal:
    """Return the journal of the current LangGraph task, creating it if need be."""
    from langgraph.config import get_config  # Slow to import, and needed only inside a graph.

    task = scope.task or get_config()["configurable"]["checkpoint_ns"]
    new = CallJournal(scope.notes, f"relay_{stable_uuid(task)}")
    return cast(CallJournal, scope.by_task.setdefault(task, new))


def outcome_of(error: AgentError) -> Outcome:
    """Return a call's error as it is stored."""
    if isinstance(error, InputRequired):
        ids = {"task_id": error.task_id, "context_id": error.context_id}
        return {"question": error.question or str(error), "message": str(error), "ids": ids}
    is_turned_away = not (may_be_accepted(error) or isinstance(error, AgentTimeout))
    fields = {"message": str(error), "code": error.code, "hint": error.hint}
    return {"error": fields, "is_turned_away": is_turned_away}


def result_of(outcome: Outcome, *, question_hint: str | None = None) -> Result:
    """Return the reply in a stored outcome, or raise its error or question."""
    if "question" in outcome:
        question, ids = outcome["question"], outcome["ids"]
        raise InputRequired(outcome["message"], question=question, hint=question_hint, **ids)
    if error := outcome.get("error"):
        raise (AgentTimeout if error["code"] == AgentTimeout.code else AgentError)(**error)
    return deepcopy(dict(outcome["reply"]))


def stable_uuid(text: str) -> str:
    """Return a UUID that is always the same for the same text."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, ascii(text)))


@dataclass
class _Call:
    content: object
    attached: Attachments
    is_forwarded: bool
    """Whether it forwards the request's data and files, which an answer's attachments replace."""
    outcome: Outcome | None = None
    entry: Entry | None = None

    def keys(self) -> list[str]:
        """Return the hashes that identify this call. Two calls match if they share one."""
        variants = [self.attached, "forwarded"] if self.is_forwarded else [self.attached]
        return [sha256(_as_json([self.content, each]).encode()).hexdigest() for each in variants]


def _as_json(value: object) -> str:
    return json.dumps(value, default=to_jsonable, skipkeys=True)
