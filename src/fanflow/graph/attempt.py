"""What code that is called from a node can learn of that node, and tell it."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Attempt:
    """One try at running a node."""

    node: str
    source: str | None = None
    """The branch that the node is part of, such as `web` or `worker[3]`."""
    thread_id: str | None = None
    send_chunk: Callable[[str], None] | None = None
    """Set only in the exit node of a run whose caller wants chunks. Safe from any thread."""
    repeatable: bool = True
    """Cleared while an agent may have accepted a send, so that `retries` cannot send it twice."""


current_attempt: ContextVar[Attempt | None] = ContextVar("current_attempt", default=None)
