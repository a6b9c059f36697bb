"""A run as it is stored. Callers see it as an A2A task. None of these names can change."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from fanflow.call_chain import CALL_CHAIN
from fanflow.errors import Problem
from fanflow.usage import Usage

LOCAL = "local"  # The caller of `flow run` and `flow dev`, who is shown errors in full.
ANYONE = "anyone"  # Every caller of a server that has no keys.
TEMPORAL = "temporal"  # How the holder of a run starts, once Temporal has it.
ARTIFACTS = Path(".flow/artifacts")
MAX_ID_LENGTH = 256
TRACE_KEYS = ("traceparent", "tracestate", CALL_CHAIN)  # Those of a request that its run keeps.
FRESH_FOR = 60 * 10**6  # For so long after a run, the same request is a retry. In microseconds.

State = Literal["submitted", "working", "cancelling", "paused", "completed", "failed", "cancelled"]
ACTIVE: tuple[State, ...] = ("submitted", "working", "cancelling")
FINISHED: tuple[State, ...] = ("completed", "failed", "cancelled")


def new_id() -> str:
    return str(uuid.uuid4())


def is_id(text: str) -> bool:
    return 0 < len(text) <= MAX_ID_LENGTH and text.isprintable()


def now() -> int:
    """Microseconds since 1970."""
    return time.time_ns() // 1000


@dataclass(frozen=True)
class Message:
    text: str
    data: Any = None
    files: list[dict[str, str]] = field(default_factory=list)
    id: str = field(default_factory=new_id)
    interrupt: str | None = None
    """Set on a question from the flow: LangGraph's id for the pause."""
    schema: dict[str, Any] | None = None
    """What the answer to that question must fit."""
    about: dict[str, Any] = field(default_factory=dict)
    """What else the caller sent, by its key in the state's `metadata`."""
    replaces: str | None = None
    """The id of an earlier wording of this question, whose answer went unused."""
    in_reply_to: str | None = None
    """The id of the only question that an answer is meant for, if its sender said."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """One message to a flow, up to its answer. It is `cancelling` until its branches stop."""

    caller: str
    context_id: str
    messages: list[Message]
    """The request, and then each of the flow's questions with its answer."""
    holder: str
    """The process that is to carry it out, while it is active."""
    flow: str = ""
    """Which of the database's flows it belongs to."""
    id: str = field(default_factory=new_id)
    state: State = "submitted"
    output: dict[str, Any] | None = None
    problem: Problem | None = None
    """Why it did not complete. Only the message is for a remote caller."""
    usage: dict[str, Usage] = field(default_factory=dict)
    """By node, over all its legs and tries. It is stored in a table of its own."""
    streams: bool = False
    trace: dict[str, str] = field(default_factory=dict)
    tries: int = 0
    """How often it was started from `checkpoint` and never heard of again."""
    checkpoint: str | None = None
    """Where its latest try started. An answer clears it."""
    revision: int = 0
    created: int = field(default_factory=now)
    updated: int = field(default_factory=now)

    @property
    def thread(self) -> str:
        return thread_of(self.caller + self.flow, self.context_id)

    @property
    def is_going(self) -> bool:
        """Whether its caller has more to wait for. One that is `cancelling` is shown as ended."""
        return self.state in ("submitted", "working")

    @property
    def leg(self) -> int:
        """How many of its pauses have been answered."""
        return (len(self.messages) - 1) // 2

    @property
    def artifacts(self) -> Path:
        return ARTIFACTS / self.id

    def answered(self, answer: Message, *, holder: str) -> "Run":
        messages = [*self.messages, answer]
        return replace(
            self, state="working", messages=messages, holder=holder, tries=0, checkpoint=None
        )

    def cancelled(self, reason: str | None = None) -> "Run":
        problem = Problem("CANCELLED", reason) if reason else None
        return replace(self, state="cancelled", problem=problem)


@dataclass(frozen=True)
class Selection:
    """Some of one caller's runs."""

    caller: str
    conversation: str | None = None
    states: Sequence[State] = (*ACTIVE, "paused", *FINISHED)
    since: int = 0


@lru_cache(maxsize=1024)
def thread_of(caller: str, context_id: str) -> str:
    """LangGraph's id for a conversation. Two callers who use one context id have one each."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{caller}/{context_id}"))
