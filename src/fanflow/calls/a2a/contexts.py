"""The context that a conversation has with an agent, in which the agent remembers earlier runs."""

import re
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

from a2a.utils.errors import InvalidParamsError

from fanflow.attempt import Notes, current_attempt
from fanflow.calls.a2a.remote import Remote, reference_of
from fanflow.calls.a2a.reply_builder import ReplyBuilder
from fanflow.calls.request import Request
from fanflow.calls.retry import HttpFailure
from fanflow.errors import AgentError
from fanflow.urls import without_secrets

MAX_UNSTORED = 10_000

_UNKNOWN_CONTEXT = re.compile(
    r"(unknown|invalid|no such) context(?! (length|window))"
    r"|context([ _-]?id)?\W+(\S+ )?(is |was )?(unknown|not found|does not exist)",
    re.IGNORECASE,
)


class MemoryNotes(dict[str, Any]):
    """For a conversation with no checkpointer."""

    async def read(self, name: str) -> Any:
        return self.get(name)

    async def write(self, name: str, value: Any) -> None:
        if len(self) >= MAX_UNSTORED:
            self.clear()
        self[name] = value


_unstored = MemoryNotes()


@dataclass
class Context:
    """`id` is the one to send. With `notes` it is ours to change, and not the user's."""

    id: str | None
    notes: Notes | None = None
    note: str = ""

    def drop(self, error: AgentError, heard: ReplyBuilder) -> bool:
        """If the agent may have refused it, and has done no work, go on with none."""
        # The protocol asks only for an error. Whoever finds a request invalid has not acted on it.
        is_invalid = isinstance(error.__cause__, InvalidParamsError) or (
            isinstance(error, HttpFailure) and error.status in (400, 422)
        )
        is_refused = (is_invalid and not heard.task_id) or _UNKNOWN_CONTEXT.search(str(error))
        if not (self.notes is not None and self.id and is_refused and not heard.has_begun):
            return False
        self.id = None
        return True

    async def keep(self, given: str) -> None:
        """The agent's own, if it answered in another."""
        if self.notes is not None and given and given != self.id:
            await self.notes.write(self.note, given)


@asynccontextmanager
async def context_of(request: Request) -> AsyncIterator[Context]:
    """The same in every run and process.

    An agent takes a context's messages one at a time. So each branch has its own, and so does each
    further call that a node has under way with the same agent.
    """
    attempt = current_attempt.get()
    if request.context_id is not None or request.task_id or not (attempt and attempt.conversation):
        yield Context(request.context_id)
        return
    assert isinstance(request.callee, str | Remote)
    agent = without_secrets(reference_of(request.callee))
    place = (attempt.conversation, *attempt.outer_sources, attempt.source, agent)
    for lane in count():
        ours = str(uuid.uuid5(uuid.NAMESPACE_URL, repr((*place, lane) if lane else place)))
        if attempt.contexts_in_use.setdefault(ours, request) is request:
            break
    try:
        notes, note = _unstored if attempt.notes is None else attempt.notes, f"context_{ours}"
        yield Context(await notes.read(note) or ours, notes, note)
    finally:
        del attempt.contexts_in_use[ours]
