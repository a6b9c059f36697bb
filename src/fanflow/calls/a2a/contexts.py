"""The A2A context id that a conversation uses with an agent, so that the agent remembers it."""

import re
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

from a2a.utils.errors import InvalidParamsError

from fanflow.attempt import NoteStore, current_attempt
from fanflow.calls.a2a.remote import Remote, reference_of
from fanflow.calls.a2a.reply_builder import ReplyBuilder
from fanflow.calls.request import Request
from fanflow.calls.retry import HttpFailure
from fanflow.errors import AgentError
from fanflow.urls import without_secrets

MAX_MEMORY_NOTES = 10_000

_UNKNOWN_CONTEXT = re.compile(
    r"(unknown|invalid|no such) context(?! (length|window))"
    r"|context([ _-]?id)?\W+(\S+ )?(is |was )?(unknown|not found|does not exist)",
    re.IGNORECASE,
)


class MemoryNotes(dict[str, Any]):
    """A NoteStore in memory, for conversations that have no checkpointer."""

    async def read(self, name: str) -> Any:
        return self.get(name)

    async def write(self, name: str, value: Any) -> None:
        if len(self) >= MAX_MEMORY_NOTES:
            self.clear()
        self[name] = value


_memory_notes = MemoryNotes()


@dataclass
class AgentContext:
    """The context id to send to an agent, and the note in which a replacement is stored.

    `notes` is None if fanflow does not manage the id, as when the user gave it.
    """

    id: str | None
    notes: NoteStore | None = None
    note: str = ""

    def drop_if_rejected(self, error: AgentError, received: ReplyBuilder) -> bool:
        """Drop the id, and return True, if the agent may have rejected it and has done no work."""
        # A2A does not say which error rejects a context. Any invalid-request error is safe to
        # retry, because the agent has not acted on the request.
        is_invalid = isinstance(error.__cause__, InvalidParamsError) or (
            isinstance(error, HttpFailure) and error.status in (400, 422)
        )
        is_rejected = (is_invalid and not received.task_id) or _UNKNOWN_CONTEXT.search(str(error))
        if not (self.notes is not None and self.id and is_rejected and not received.has_begun):
            return False
        self.id = None
        return True

    async def remember(self, context_id: str) -> None:
        """Store the context id that the agent answered in, if it is not the one that was sent."""
        if self.notes is not None and context_id and context_id != self.id:
            await self.notes.write(self.note, context_id)


@asynccontextmanager
async def context_of(request: Request) -> AsyncIterator[AgentContext]:
    """Yield the context for a request. Its default id is the same in every run and process.

    An agent handles one context's messages one at a time. So each branch has its own context, and
    so does each additional call that a node has in flight to the same agent.
    """
    attempt = current_attempt.get()
    if request.context_id is not None or request.task_id or not (attempt and attempt.conversation):
        yield AgentContext(request.context_id)
        return
    assert isinstance(request.callee, str | Remote)
    agent = without_secrets(reference_of(request.callee))
    identity = (attempt.conversation, *attempt.outer_sources, attempt.source, agent)
    for index in count():
        name = repr((*identity, index) if index else identity)
        default_id = str(uuid.uuid5(uuid.NAMESPACE_URL, name))
        if attempt.contexts_in_use.setdefault(default_id, request) is request:
            break
    try:
        notes = _memory_notes if attempt.notes is None else attempt.notes
        note = f"context_{default_id}"
        yield AgentContext(await notes.read(note) or default_id, notes, note)
    finally:
        del attempt.contexts_in_use[default_id]
