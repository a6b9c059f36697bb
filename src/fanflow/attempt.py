"""The context that a running node shares with the calls that it makes.

`engine/` sets the context variables here and `calls/` reads them, so neither imports the other.
"""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

# The config key for the `data` and `files` that came with the latest answer to a pause.
ANSWER_ATTACHMENTS = "__fanflow_answer"
# The config key for the entries that a request sets in the state's `metadata`, and those
# entries' own keys.
REQUEST_METADATA = "__fanflow_about"
REQUEST_METADATA_KEYS = ("request_metadata", "reference_task_ids")


class NoteStore(Protocol):
    """A key-value store of plain data, called notes, that belongs to one conversation.

    A note is stored at once, even if its node then fails or pauses. The graph's state cannot do
    that: such a node writes nothing, and parallel branches do not see each other's writes.
    """

    async def read(self, name: str) -> Any:
        """Return a note's value, or None if there is no such note."""

    async def write(self, name: str, value: Any) -> None:
        """Store a note, replacing any that has the same name."""


@dataclass
class Attempt:
    """One try at running a node."""

    node: str
    source: str | None = None
    """The innermost branch that the node is in, such as `web` or `worker[3]`."""
    thread_id: str | None = None
    conversation: str | None = None
    """An id that distinguishes the run's conversation from all others, even in other flows."""
    send_chunk: Callable[[str], None] | None = None
    """Streams a piece of the flow's answer, from any thread.

    It is set only in the exit node, and only if the caller wants chunks.
    """
    new_draft: Callable[[], Callable[[str], None]] | None = None
    """Returns a function that streams the pieces of one reply. Set if the watcher wants drafts."""
    accepted_sends: int = 0
    """How many requests an agent or a tool may have accepted. If any, the node is not retried."""
    outer_sources: tuple[str, ...] = ()
    """The branches that enclose `source`, outermost first, if its graph runs inside a node."""
    has_timeout: bool = False
    """Whether the node, or any node that encloses it, has a `timeout`."""
    notes: NoteStore | None = None
    """The conversation's notes, or None if the run has no checkpointer."""
    contexts_in_use: dict[str, object] = field(default_factory=dict)
    """The node's requests to agents that are in flight, by their default A2A context id."""

    @property
    def sources(self) -> tuple[str, ...]:
        """All the branches that the node is in, outermost first."""
        return (*self.outer_sources, self.source) if self.source else self.outer_sources


class Journal(Protocol):
    """The record of one LangGraph task's calls, which lets it reuse their results after a pause."""

    async def save(self) -> None:
        """Store the calls that have been made."""


@dataclass(frozen=True)
class JournalScope:
    """The journals of a running node or router, which the engine saves if it pauses.

    There is a scope only in a run that has notes.
    """

    notes: NoteStore
    state: Mapping[str, Any]
    is_stored: bool
    """Whether the graph has a checkpointer, without which a paused node is never resumed."""
    is_resumed: bool
    """Whether the node may have run before, and so may have stored calls."""
    asyncio_task: object
    """The asyncio task that awaits the node. Only its calls are sure to keep their order."""
    by_task: dict[str, Journal]
    """A journal for each LangGraph task, as a tool or a graph inside the node has its own tasks."""
    task: str | None = None
    """The task whose journal takes all the calls, if not the one that makes each."""
    outer: "JournalScope | None" = None
    """The scope of an enclosing node, if its pause would start this node's graph from nothing."""


current_attempt: ContextVar[Attempt | None] = ContextVar("current_attempt", default=None)
current_journal_scope: ContextVar[JournalScope | None] = ContextVar("journal_scope", default=None)
skip_side_effects: ContextVar[Callable[[str], None] | None] = ContextVar("skip", default=None)
"""If set, nodes with `side_effects=True` do not run, and this function is called with each name."""
