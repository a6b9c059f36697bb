"""The events that a run reports as it goes, and the Watcher that receives them."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from fanflow.errors import FlowError
from fanflow.log import log
from fanflow.usage import Usage

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

WATCHER = "__fanflow_watcher"  # LangGraph keeps keys that start with __ out of checkpoints.

Status = Literal["running", "paused", "ok", "failed", "timeout", "cancelled"]


class Details(TypedDict, total=False):
    """What the `flow dev` page shows of a node, in JSON types.

    The keys before `data` come when the node starts, and the others when it ends.
    """

    kind: str
    branch: str
    weight: float
    arbiter: str
    """The branch that is the arbiter of this node's fan-out."""
    item: Any
    data: Any
    """The data of the node's answer. If it gave no answer, what it wrote to the state."""
    vote: dict[str, Any]
    """The vote in the data, if that is too large to keep whole."""
    files: list[dict[str, str]]
    data_files: list[dict[str, str]]
    """The files whose content was taken out of the data."""
    usage: dict[str, Any]
    """The node's usage. For a node in a branch, the usage of the whole branch so far."""


@dataclass(frozen=True)
class NodeEvent:
    """A node started or stopped. `name` is `node`, or `worker[3]` for one item of a fan_out."""

    node: str
    name: str
    status: Status
    text: str = ""
    error: str | None = None
    details: Details | None = None


@dataclass(frozen=True)
class BranchEvent:
    """A branch started, ended or was skipped.

    `hint` says how to fix a failure, or why a standby was skipped. It and `at` are not for remote
    callers.
    """

    source: str
    status: Literal["running", "ok", "failed", "timeout", "cancelled", "skipped"]
    text: str = ""
    error: str | None = None
    hint: str | None = None
    at: str | None = None


@dataclass(frozen=True)
class Chunk:
    """A streamed piece of the answer of the flow's last node."""

    text: str


@dataclass(frozen=True)
class DraftChunk:
    """A streamed piece of a reply to a node other than the last. The reply may be discarded."""

    name: str
    reply: str
    """An id that all the pieces of one reply share."""
    text: str


Event = NodeEvent | BranchEvent | Chunk | DraftChunk


@dataclass(frozen=True)
class TimedEvent:
    """An event, with the time at which it happened.

    `time` is in seconds since 1970, and `leg` is the number of pauses answered before it.
    """

    time: float
    event: Event
    leg: int = 0


@dataclass(frozen=True)
class Watcher:
    """The callbacks that receive a run's events and usage, and the detail that they want.

    The callbacks run on the run's event loop, and must not block.
    """

    listen: Callable[[Event], None] | None = None
    wants_chunks: bool = False
    hides_errors: bool = False
    count: Callable[[str, Usage], None] | None = None
    """Called with a node's name and the usage of one of its calls."""
    wants_drafts: bool = False
    wants_details: bool = False

    def describe(self, error: BaseException) -> str:
        """Return an error's text for this watcher.

        With `hides_errors`, any error but a FlowError is logged, and only a reference is returned.
        """
        if isinstance(error, FlowError):
            return str(error)
        if not self.hides_errors:
            return f"{type(error).__name__}: {error}".removesuffix(": ")
        if "_log_reference" not in vars(error):  # Log once, though node and run both report it.
            vars(error)["_log_reference"] = reference = uuid.uuid4().hex[:12]
            log.error("error %s", reference, exc_info=error)
        return f"internal error, logged as {vars(error)['_log_reference']}"

    def attach(self, config: RunnableConfig) -> RunnableConfig:
        """Return a copy of a run's config that has this watcher in it."""
        return {**config, "configurable": {**config.get("configurable", {}), WATCHER: self}}
