"""The results of a node's calls, kept across its pauses.

A paused node starts again from its top. A call that had ended then gives what it gave, so what a
person approved is what is used, and nothing is sent or paid for twice.
"""

import asyncio
import json
import uuid
from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, cast

from fanflow.attempt import Journals, Notes, current_journals
from fanflow.calls.request import Request
from fanflow.calls.retry import may_be_accepted
from fanflow.errors import AgentError, AgentTimeout, InputRequired
from fanflow.state.attachments import Attachments, attachments
from fanflow.state.plain import to_jsonable

Result = dict[str, Any]
Outcome = dict[str, Any]
"""How a call ended, as it is stored: a `reply`, an `error`, or a `question` with its `ids`."""
Entry = dict[str, Any]
"""A stored call: its `keys` and `outcome`, or a relayed one's `agent`, `text` and `outcomes`."""


async def journaled(
    request: Request, asked: object, attached: Attachments, make: Callable[[], Awaitable[Result]]
) -> Result:
    """Make a call, unless the node made it before a pause.

    `asked` and `attached` tell it from the node's other calls to the same callee.
    """
    if not (scope := current_journals.get()):
        return await make()
    journal, is_forwarded = journal_in(scope), attached == attachments(scope.state)
    call = _Call((request.endpoint, asked), deepcopy(attached), is_forwarded)
    if scope.is_resumed and (earlier := await journal.take(call)):
        return result_of(earlier)
    journal.unsaved.append(call)  # Now, as equal calls are told apart by the order of their starts.
    try:
        result = await make()
    except AgentError as error:
        call.outcome = outcome_of(error)
        raise
    call.outcome = {"reply": deepcopy(result)}
    return result


@dataclass
class _Call:
    asked: object
    attached: Attachments
    is_forwarded: bool
    """Whether the data and files are the request's, which those of an answer will replace."""
    outcome: Outcome | None = None

    def keys(self) -> list[str]:
        """Two calls are the same if they share one of these."""
        variants = [self.attached, "forwarded"] if self.is_forwarded else [self.attached]
        return [sha256(_as_json([self.asked, each]).encode()).hexdigest() for each in variants]


@dataclass
class CallJournal:
    """The calls of one LangGraph task, in one note of its conversation."""

    notes: Notes
    note: str
    unsaved: list[_Call] = field(default_factory=list)
    relay: Any = None
    """How far its relayed calls have come."""
    _entries: list[Entry] | None = None
    _unused: list[Entry] = field(default_factory=list)
    _reading: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def entries(self) -> list[Entry]:
        """The stored calls. `save` stores any change to them."""
        async with self._reading:
            if self._entries is None:
                self._entries = list(await self.notes.read(self.note) or ())
                self._unused = [entry for entry in self._entries if "keys" in entry]
        return self._entries

    async def take(self, call: _Call) -> Outcome | None:
        """The outcome of the same call before the pause. Each is given once."""
        await self.entries()
        keys = set(call.keys() if self._unused else ())
        for index, entry in enumerate(self._unused):
            if keys.intersection(entry["keys"]):
                return cast(Outcome, json.loads(self._unused.pop(index)["outcome"]))
        return None

    async def save(self) -> None:
        entries = await self.entries()
        ended = [call for call in self.unsaved if call.outcome]
        self.unsaved = [call for call in self.unsaved if not call.outcome]
        entries += [{"keys": call.keys(), "outcome": _as_json(call.outcome)} for call in ended]
        await self.notes.write(self.note, entries)


def journal_in(scope: Journals) -> CallJournal:
    """That of the current LangGraph task."""
    from langgraph.config import get_config  # Slow to import, but loaded once there is a scope.

    task = get_config()["configurable"]["checkpoint_ns"]
    new = CallJournal(scope.notes, f"relay_{text_id(task)}")
    return cast(CallJournal, scope.by_task.setdefault(task, new))


def outcome_of(error: AgentError) -> Outcome:
    if isinstance(error, InputRequired):
        ids = {"task_id": error.task_id, "context_id": error.context_id}
        return {"question": error.question or str(error), "message": str(error), "ids": ids}
    is_turned_away = not (may_be_accepted(error) or isinstance(error, AgentTimeout))
    fields = {"message": str(error), "code": error.code, "hint": error.hint}
    return {"error": fields, "is_turned_away": is_turned_away}


def result_of(outcome: Outcome, *, question_hint: str | None = None) -> Result:
    """Return or raise what the call did."""
    if "question" in outcome:
        question, ids = outcome["question"], outcome["ids"]
        raise InputRequired(outcome["message"], question=question, hint=question_hint, **ids)
    if error := outcome.get("error"):
        raise (AgentTimeout if error["code"] == AgentTimeout.code else AgentError)(**error)
    return deepcopy(dict(outcome["reply"]))


def text_id(text: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, ascii(text)))


def _as_json(value: object) -> str:
    return json.dumps(value, default=to_jsonable, skipkeys=True)
