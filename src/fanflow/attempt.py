"""What code that is called from a node can learn of that node, and tell it."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

# In the config of a leg that an answer began: the `data` and `files` that came with that.
WITH_THE_ANSWER = "__fanflow_answer"
# In the config of a stored run: its request's entries for the state's `metadata`, of these keys.
ABOUT_THE_REQUEST = "__fanflow_about"
ABOUT_KEYS = ("request_metadata", "reference_task_ids")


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
    thread_id: str | None = None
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
    relays: dict[str, Any] = field(default_factory=dict)
    """Its calls with `relay=True`, by the LangGraph task that makes them."""
    task: object = None
    """The asyncio task that awaits the node."""

    @property
    def sources(self) -> tuple[str, ...]:
        """All the branches that the node is in, outermost first."""
        return (*self.outer_sources, self.source) if self.source else self.outer_sources


current_attempt: ContextVar[Attempt | None] = ContextVar("current_attempt", default=None)
