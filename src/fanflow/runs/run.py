"""A stored run, which callers see as an A2A task, and the policy for each kind of caller.

The fields of `Run` and `Message`, the states and the callers' names are stored, and cannot change.
"""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from fanflow.call_chain import CALL_CHAIN
from fanflow.errors import Problem
from fanflow.state.chat import Chat
from fanflow.usage import Usage

LOCAL = "local"  # The caller's name under `flow run`, `flow dev` and `flow mcp`.
ANYONE = "anyone"  # The name of every caller of a server that has no keys.
TEMPORAL = "temporal"  # The prefix of a run's `holder` once Temporal has the run.
ARTIFACTS = Path(".flow/artifacts")
MAX_ID_LENGTH = 256
TRACE_KEYS = ("traceparent", "tracestate", CALL_CHAIN)  # The request headers that a run keeps.
RETRY_WINDOW = 60 * 10**6  # How many microseconds after a run the same request is still a retry.

State = Literal["submitted", "working", "cancelling", "paused", "completed", "failed", "cancelled"]
ACTIVE: tuple[State, ...] = ("submitted", "working", "cancelling")
FINISHED: tuple[State, ...] = ("completed", "failed", "cancelled")


def new_id() -> str:
    """Return a random id."""
    return str(uuid.uuid4())


def is_id(text: str) -> bool:
    """Return whether the text can be the id of a run or a conversation."""
    return 0 < len(text) <= MAX_ID_LENGTH and text.isprintable()


def now() -> int:
    """Return the time in microseconds since 1970."""
    return time.time_ns() // 1000


@dataclass(frozen=True, kw_only=True)
class CallerPolicy:
    """How a caller's requests and runs are treated."""

    shows_error_details: bool
    """Whether the caller sees any exception's text, and the place and hint of a problem."""
    shows_event_details: bool
    """Whether the caller gets each node's events, with text and data, or only branch events."""
    deduplicates_retries: bool
    """Whether a repeated request gets the first one's run, instead of starting another."""
    recovers_runs: bool
    """Whether another process continues a run whose process stopped. If not, it is cancelled."""


LOCAL_POLICY = CallerPolicy(
    shows_error_details=True,
    shows_event_details=True,
    deduplicates_retries=False,
    recovers_runs=False,
)
REMOTE_POLICY = CallerPolicy(
    shows_error_details=False,
    shows_event_details=False,
    deduplicates_retries=True,
    recovers_runs=True,
)


def policy_of(caller: str) -> CallerPolicy:
    """Return the policy for a caller's name. A run stores the name, so every process agrees."""
    return LOCAL_POLICY if caller == LOCAL else REMOTE_POLICY


@dataclass(frozen=True)
class Message:
    """A caller's request or answer, or a question from the flow."""

    text: str
    data: Any = None
    files: list[dict[str, str]] = field(default_factory=list)
    id: str = field(default_factory=new_id)
    interrupt: str | None = None
    """LangGraph's id for the pause, if this is a question from the flow."""
    schema: dict[str, Any] | None = None
    """The JSON Schema that the answer to this question must match."""
    about: dict[str, Any] = field(default_factory=dict)
    """The caller's metadata and references, each under its key in the state's `metadata`."""
    replaces: str | None = None
    """The id of an earlier wording of this question, whose answer went unused."""
    in_reply_to: str | None = None
    """The id of the only question that this answer is meant for, if its sender named one."""
    chat: Chat | None = None
    """The system text and earlier turns of a chat request, if it has any."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """One request to a flow, from its arrival to its answer, including any pauses.

    A cancelled run has the state `cancelling` until its branches have stopped.
    """

    caller: str
    context_id: str
    messages: list[Message]
    """The request, and then each of the flow's questions with its answer."""
    holder: str
    """The id of the process that is responsible for the run while it is active."""
    flow: str = ""
    """The id of the run's flow among those that share the database."""
    id: str = field(default_factory=new_id)
    state: State = "submitted"
    output: dict[str, Any] | None = None
    problem: Problem | None = None
    """Why the run did not complete. A remote caller sees only the message."""
    usage: dict[str, Usage] = field(default_factory=dict)
    """Each node's usage, across pauses and crashes. It is stored in a table of its own."""
    max_cost: float | None = None
    """The dollars after which no call starts, counted over all of `usage`."""
    streams: bool = False
    stores_events: bool = True
    """False if the caller's protocol has no use for events. An answer to a pause sets it again."""
    trace: dict[str, str] = field(default_factory=dict)
    tries: int = 0
    """How many times the run was started from `checkpoint` without ending or being released."""
    checkpoint: str | None = None
    """The id of the checkpoint from which the latest try started. An answer clears it."""
    revision: int = 0
    created: int = field(default_factory=now)
    updated: int = field(default_factory=now)

    @property
    def policy(self) -> CallerPolicy:
        """The policy for the run's caller."""
        return policy_of(self.caller)

    @property
    def is_recoverable(self) -> bool:
        """Whether another process continues the run if its own stops, as a worker always does."""
        return self.policy.recovers_runs or self.holder.startswith(TEMPORAL)

    @property
    def thread(self) -> str:
        """LangGraph's id for the run's conversation."""
        return thread_of(self.caller + self.flow, self.context_id)

    @property
    def is_in_progress(self) -> bool:
        """Whether the caller has more to wait for. A `cancelling` run is shown as ended."""
        return self.state in ("submitted", "working")

    @property
    def resume_count(self) -> int:
        """How many of the run's pauses have been answered."""
        return (len(self.messages) - 1) // 2

    @property
    def artifacts(self) -> Path:
        """The folder for the files that the run's nodes write."""
        return ARTIFACTS / self.id

    def answered(self, answer: Message, *, holder: str) -> "Run":
        """Return a copy of this paused run that has its answer, and is ready to continue."""
        run = replace(self, messages=[*self.messages, answer], stores_events=True)
        return replace(run, state="working", holder=holder, tries=0, checkpoint=None)

    def cancelled(self, reason: str | None = None) -> "Run":
        """Return a cancelled copy of the run."""
        problem = Problem("CANCELLED", reason) if reason else None
        return replace(self, state="cancelled", problem=problem)


@dataclass(frozen=True)
class RunFilter:
    """Selects among one caller's runs. `since` is the earliest `updated` to include."""

    caller: str
    conversation: str | None = None
    states: Sequence[State] = (*ACTIVE, "paused", *FINISHED)
    since: int = 0


@lru_cache(maxsize=1024)
def thread_of(caller: str, context_id: str) -> str:
    """Return LangGraph's id for a conversation, which differs for each caller."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{caller}/{context_id}"))
