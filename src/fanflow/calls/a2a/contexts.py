"""The context that a conversation has with an agent, in which the agent remembers earlier runs."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from a2a.utils.errors import InvalidParamsError

from fanflow.attempt import Attempt
from fanflow.calls.retry import HttpFailure
from fanflow.errors import AgentError

MOST_REMEMBERED = 10_000

_BLAMES_CONTEXT = re.compile(
    r"(context|session|conversation)([ _-]?id|.{0,50} (unknown|not found|expired|does not exist))"
    r"|(unknown|invalid|no such) (context|session|conversation)(?! (length|window))",
    re.IGNORECASE,
)

# By the id that we made, the one that an agent gave us in its place. Also kept in the database.
_granted: dict[str, str] = {}


class Context:
    """`id` is the one to send: ours, or for an agent that refuses that, one of its own."""

    def __init__(self, ours: str, attempt: Attempt) -> None:
        self.id = _granted.get(ours, ours)
        self._ours, self._notes = ours, attempt.notes
        self._refused: set[str] = set()

    async def replace(self) -> None:
        """Take the id that an earlier run was given, or else none, to be given a new one."""
        self._refused.add(self.id)
        stored = await self._notes.read(self._note) if self._notes else None
        self.id = stored if stored and stored not in self._refused else ""

    async def keep(self, given: str) -> None:
        if self._refused and given:
            if len(_granted) >= MOST_REMEMBERED:
                _granted.clear()
            _granted[self._ours] = given
            if self._notes and given != self.id:
                await self._notes.write(self._note, given)

    @property
    def _note(self) -> str:
        return f"context_{self._ours}"


@contextmanager
def context_with(agent: str, attempt: Attempt) -> Iterator[Context]:
    """The same in every run and process.

    An agent takes a context's messages one at a time. So each branch has its own, and so does each
    further call that a node has under way with the same agent.
    """
    place = (attempt.thread_id, *attempt.outer_sources, attempt.source, agent)
    call = object()
    for lane in count():
        ours = str(uuid.uuid5(uuid.NAMESPACE_URL, repr((*place, lane) if lane else place)))
        if attempt.contexts_in_use.setdefault(ours, call) is call:
            break
    try:
        yield Context(ours, attempt)
    finally:
        del attempt.contexts_in_use[ours]


def may_refuse_context(error: AgentError) -> bool:
    """The protocol asks only for an error. Whoever finds a request invalid has not acted on it."""
    is_invalid = isinstance(error, HttpFailure) and error.status in (400, 422)
    return is_invalid or isinstance(error.__cause__, InvalidParamsError) or blames_context(error)


def blames_context(error: AgentError) -> bool:
    return bool(_BLAMES_CONTEXT.search(str(error).partition(": ")[2]))
