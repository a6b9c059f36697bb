"""Watching a run from outside: the events that it reports, and how to ask for them."""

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
    """What the page shows of a node, as JSON holds it. The first three come as the node starts."""

    kind: str
    branch: str
    item: Any
    data: Any
    """That of its answer, or with no answer, what it wrote to the state."""
    files: list[dict[str, str]]
    usage: dict[str, Any]
    """In a branch, that of all its nodes so far."""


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
    """A branch started, ended or was skipped. `hint` and `at` are not for remote callers."""

    source: str
    status: Literal["running", "ok", "failed", "timeout", "cancelled", "skipped"]
    text: str = ""
    error: str | None = None
    hint: str | None = None
    at: str | None = None


@dataclass(frozen=True)
class Chunk:
    """A piece of the exit node's answer, as it is made."""

    text: str


@dataclass(frozen=True)
class DraftChunk:
    """A piece of a reply to any other node. Unlike a chunk, it may yet be thrown away."""

    name: str
    reply: str
    """The same for all the pieces of one reply."""
    text: str


Event = NodeEvent | BranchEvent | Chunk | DraftChunk


@dataclass(frozen=True)
class TimedEvent:
    """`time` is in seconds since 1970, and `leg` counts the pauses that had been answered."""

    time: float
    event: Event
    leg: int = 0

    def as_progress(self) -> dict[str, Any]:
        """A node's or a branch's event, as a program on this machine is told of it."""
        fields = {name: value for name, value in vars(self.event).items() if name != "details"}
        return {**fields, "time": self.time}


@dataclass(frozen=True)
class Watcher:
    """Who is told of a run's events. Its functions run on the run's loop, and must not block."""

    listen: Callable[[Event], None] | None = None
    wants_chunks: bool = False
    hides_errors: bool = False
    count: Callable[[str, Usage], None] | None = None
    """It is given each call's usage, after the name of its node."""
    wants_drafts: bool = False
    wants_details: bool = False

    def describe(self, error: BaseException) -> str:
        """An error's text for this watcher. A hidden one is logged under a reference."""
        if isinstance(error, FlowError):
            return str(error)
        if not self.hides_errors:
            return f"{type(error).__name__}: {error}".removesuffix(": ")
        if "_log_reference" not in vars(error):  # Its node, and then its run, both report it.
            vars(error)["_log_reference"] = reference = uuid.uuid4().hex[:12]
            log.error("error %s", reference, exc_info=error)
        return f"internal error, logged as {vars(error)['_log_reference']}"

    def attach(self, config: RunnableConfig) -> RunnableConfig:
        """The config for a run that this watcher follows."""
        return {**config, "configurable": {**config.get("configurable", {}), WATCHER: self}}
