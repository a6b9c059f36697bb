"""What code that is called from a node can learn of that node, and tell it."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

# In the config of a leg that an answer began: the `data` and `files` that came with that.
ANSWER_ATTACHMENTS = "__fanflow_answer"
# In the config of a stored run: its request's entries for the state's `metadata`, of these keys.
REQUEST_METADATA = "__fanflow_about"
REQUEST_METADATA_KEYS = ("request_metadata", "reference_task_ids")


class Notes(Protocol):
    """Plain data that is stored with a conversation at once, whatever becomes of the node."""

    async def read(self, name: str) -> Any: ...

    async def write(self, name: str, value: Any) -> None: ...


@dataclass
class Attempt:
    """One try at running a node."""

    node: str
    source: str | None = None
    """The branch that the node is part of, such as `web` or `worker[3]`."""
    conversation: str | None = None
    """Tells the run's conversation from all others, those of other flows included."""
    send_chunk: Callable[[str], None] | None = None
    """Set only in the exit node of a run whose caller wants chunks. Safe from any thread."""
    new_draft: Callable[[], Callable[[str], None]] | None = None
    """Set where someone watches every node. It gives where the pieces of one reply go."""
    sends: int = 0
    """The calls that an agent may have accepted. After any, the node is not retried."""
    outer_sources: tuple[str, ...] = ()
    """The branches around `source`, where its graph runs as another's node."""
    is_timed: bool = False
    """Whether the node has a `timeout`, or one around it has."""
    notes: Notes | None = None
    contexts_in_use: dict[str, object] = field(default_factory=dict)
    """The agents' contexts that its calls are under way in."""

    @property
    def sources(self) -> tuple[str, ...]:
        """All the branches that the node is in, outermost first."""
        return (*self.outer_sources, self.source) if self.source else self.outer_sources


class Journal(Protocol):
    """The calls of one LangGraph task."""

    async def save(self) -> None: ...


@dataclass(frozen=True)
class Journals:
    """The calls of a node or a router in a stored run. They are saved if it pauses."""

    notes: Notes
    state: Mapping[str, Any]
    is_resumed: bool
    """Whether it may have run before, and so have saved calls."""
    asyncio_task: object
    """The task that awaits it. Only calls made in that one are sure to keep their order."""
    by_task: dict[str, Journal]
    """By LangGraph task, as a tool or a graph inside the node has tasks of its own."""


current_journals: ContextVar[Journals | None] = ContextVar("current_journals", default=None)
skip_side_effects: ContextVar[Callable[[str], None] | None] = ContextVar("skip", default=None)
"""While set, a node with `side_effects=True` does not run, and this is called with its name."""
current_attempt: ContextVar[Attempt | None] = ContextVar("current_attempt", default=None)
