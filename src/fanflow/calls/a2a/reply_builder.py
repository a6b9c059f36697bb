"""Putting an agent's answer together from the events that it sends.

The usage that a served flow reports in its task's metadata.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from a2a.types import (
    Message,
    Part,
    Role,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
)
from a2a.utils.constants import INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES
from google.protobuf.json_format import MessageToDict
from google.protobuf.struct_pb2 import Struct
from pydantic import BaseModel, Field, NonNegativeInt

from fanflow.calls.a2a import answer_text
from fanflow.calls.a2a.parts import result_of
from fanflow.calls.http import Server
from fanflow.calls.sanitize import finished_characters, has_surrogates, repair_surrogates
from fanflow.errors import AgentError, InputRequired
from fanflow.usage import UNKNOWN_CALL, Usage

_ENDINGS = {
    TaskState.TASK_STATE_FAILED: "failed",
    TaskState.TASK_STATE_REJECTED: "rejected the request",
    TaskState.TASK_STATE_CANCELED: "cancelled the task",
    TaskState.TASK_STATE_AUTH_REQUIRED: "needs authorisation",
}


@dataclass
class _Artifact:
    parts: list[Part] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    """Its text so far, in pieces that join with nothing."""

    def replaced_by(self, parts: list[Part], text: str) -> "_Artifact":
        """If the parts only repeat it, we have seen for ourselves how they go together."""
        repeats = answer_text.as_chunks(parts) == answer_text.as_chunks(self.parts)
        return _Artifact(parts, self.texts if repeats else [text])


class ReplyBuilder:
    """All that an agent has said so far. `send_chunk` is given its text as that grows."""

    def __init__(self, send_chunk: Callable[[str], None] | None = None) -> None:
        self.task_id = ""
        self.context_id = ""
        self.status = TaskStatus()
        self.messages: list[Message] = []
        """Those that came as events of their own."""
        self.first_metadata: Struct | None = None
        self.metadata: Struct | None = None
        """The task's, as it was first heard of and as it is now."""
        self.send_chunk = send_chunk
        self._artifacts: dict[str, _Artifact] = {}
        self._last_in_history: Message | None = None
        self._has_thought = False
        self._sent: list[str] = []
        self._growing: str | None = None  # The artifact that the text sent so far ends in.

    @property
    def is_over(self) -> bool:
        state = self.status.state
        return state in TERMINAL_TASK_STATES or state in INTERRUPTED_TASK_STATES

    @property
    def has_last_word(self) -> bool:
        """Whether it is over and has its answer or reason. If not, the whole task may follow."""
        is_made = self.status.state == TaskState.TASK_STATE_COMPLETED and self._artifacts
        return self.is_over and bool(is_made or self.status.message.parts or self._last_in_history)

    @property
    def has_begun(self) -> bool:
        """Whether there is any sign of work."""
        return bool(self._artifacts or self.messages or (self.task_id and not self.is_over))

    @property
    def is_mid_text(self) -> bool:
        """Whether its last message ends as only a chunk would."""
        return bool(self.messages) and answer_text.as_chunks(self.messages[-1].parts).endswith(" ")

    def add(self, event: StreamResponse) -> None:
        match event.WhichOneof("payload"):
            case "task":
                self._add_snapshot(event.task)
            case "status_update":
                self._name(event.status_update.task_id, event.status_update.context_id)
                self.status = event.status_update.status
                self.metadata = event.status_update.metadata or self.metadata
            case "artifact_update":
                self._add_artifact(event.artifact_update)
            case "message":
                self._name("", event.message.context_id)
                if event.message.role != Role.ROLE_USER:  # Some agents echo the request.
                    self.messages.append(event.message)
                    self._last_in_history = None

    def complete(self) -> None:
        self.status = TaskStatus(state=TaskState.TASK_STATE_COMPLETED)

    def reopen(self) -> None:
        """What we heard was the task as it stood before we answered its question."""
        self.status, self._last_in_history = TaskStatus(), None

    def result(self, server: Server) -> dict[str, Any]:
        """The answer of a reply that is over, or else the agent's reason as an error."""
        if self.status.state != TaskState.TASK_STATE_COMPLETED:
            raise self._error(server)
        made = [part for artifact in self._artifacts.values() for part in artifact.parts]
        said = answer_text.answer_parts(self.status.message.parts)
        # Beside artifacts, history is only progress.
        if not said and (self.messages or not self._artifacts):
            said = self._spoken()
        # An empty text part is an answer that the agent meant, unless it only closes its thoughts.
        parts = [*made, *said]
        if not parts or (
            self._has_thought and all(p.HasField("text") and not p.text for p in parts)
        ):
            problem = f"{server.name} completed its task without an answer"
            raise AgentError(problem, hint="see its log: some agents do so when their model fails")
        text = repair_surrogates(self._text_made() or answer_text.as_whole_parts(said))
        self._catch_up(text)
        return result_of(text, said) | result_of(text, made)

    def _spoken(self) -> list[Part]:
        """History has the last word, unless it ends in something else than was streamed."""
        streamed = answer_text.answer_parts_of(self.messages, of_a_task=bool(self.task_id))
        last = self._last_in_history
        recorded = answer_text.answer_parts_of([last], of_a_task=True) if last else []
        is_same = last and last.message_id in {each.message_id for each in self.messages}
        is_fuller = answer_text.as_chunks(streamed) in answer_text.as_chunks(recorded)
        return recorded if recorded and (is_same or is_fuller) else streamed

    def _error(self, server: Server) -> AgentError:
        reason = repair_surrogates(
            answer_text.reason_in(self.status.message.parts or self._spoken())
        )
        state = self.status.state
        if state == TaskState.TASK_STATE_INPUT_REQUIRED:
            return InputRequired(
                f"{server.name} needs input{server.quote_reason(reason)}",
                question=reason,
                task_id=self.task_id,
                context_id=self.context_id,
                hint="give call_agent relay=True, to pass the question to the flow's caller; "
                "or catch InputRequired, and answer with its task_id and context_id",
            )
        hint = server.access_hint if state == TaskState.TASK_STATE_AUTH_REQUIRED else None
        return AgentError(
            f"{server.name} {_ENDINGS[state]}{server.quote_reason(reason)}", hint=hint
        )

    def _name(self, task_id: str, context_id: str) -> None:
        self.task_id = task_id or self.task_id
        self.context_id = context_id or self.context_id

    def _add_snapshot(self, task: Task) -> None:
        self._name(task.id, task.context_id)
        self.status, self.metadata = task.status, task.metadata
        if self.first_metadata is None and not self.is_over:
            self.first_metadata = task.metadata
        if task.history and task.history[-1].role == Role.ROLE_AGENT:
            self._last_in_history = task.history[-1]
        if task.artifacts:  # Some agents leave out of a snapshot what they have streamed.
            stored: dict[str, list[Part]] = {}
            for artifact in task.artifacts:
                key = artifact.artifact_id or f"#{len(stored)}"
                stored.setdefault(key, []).extend(self._answer_parts(artifact.parts))
            self._artifacts = {
                key: self._artifact(key).replaced_by(parts, answer_text.as_stored(parts))
                for key, parts in stored.items()
            }
            self._growing = None
            self._catch_up()

    def _add_artifact(self, update: TaskArtifactUpdateEvent) -> None:
        self._name(update.task_id, update.context_id)
        key, parts = update.artifact.artifact_id, self._answer_parts(update.artifact.parts)
        artifact, text = self._artifact(key), answer_text.as_chunks(parts)
        if update.append:
            artifact.parts += parts
            artifact.texts.append(text)
        else:
            artifact = artifact.replaced_by(parts, answer_text.as_whole_parts(parts))
        self._artifacts[key] = artifact
        if update.append and key == self._growing and not has_surrogates(text):
            self._send(text)  # The usual case, which must not read the whole text again.
        else:
            is_last = text and not has_surrogates(text) and key == next(reversed(self._artifacts))
            self._growing = key if is_last else None
            self._catch_up()

    def _answer_parts(self, parts: Sequence[Part]) -> list[Part]:
        kept = answer_text.answer_parts(parts)
        self._has_thought |= len(kept) < len(parts)
        return kept

    def _artifact(self, key: str) -> _Artifact:
        return self._artifacts.get(key) or _Artifact()

    def _text_made(self) -> str:
        """Each artifact is a paragraph."""
        return "\n\n".join(filter(None, ("".join(a.texts) for a in self._artifacts.values())))

    def _catch_up(self, whole: str = "") -> None:
        """A chunk cannot be taken back, so they stop once the agent changes what it has said."""
        if self.send_chunk:
            whole, sent = whole or finished_characters(self._text_made())[0], "".join(self._sent)
            if whole.startswith(sent):
                self._send(whole[len(sent) :])
            else:
                self.send_chunk = None

    def _send(self, text: str) -> None:
        if text and self.send_chunk:
            self._sent.append(text)
            self.send_chunk(text)


class _Report(BaseModel):
    """Any agent may have a `usage` there, in any form."""

    input_tokens: int = Field(ge=0, lt=2**53)
    output_tokens: int = Field(ge=0, lt=2**53)
    cost: float | None = Field(None, ge=0, allow_inf_nan=False)
    unpriced_calls: NonNegativeInt = 0


def usage_between(before: Struct | None, after: Struct | None, *, is_whole: bool) -> Usage:
    """As one call. Unless it `is_whole`, the task may have used more since."""
    if not (now := _report_in(after)):
        return UNKNOWN_CALL
    then = _report_in(before) or _Report(input_tokens=0, output_tokens=0, cost=None)
    if now.cost is None or (now.cost == then.cost and not is_whole):
        cost = None
    else:
        cost = round(max(now.cost - (then.cost or 0), 0), 12)
    return Usage(
        1,
        max(now.input_tokens - then.input_tokens, 0),
        max(now.output_tokens - then.output_tokens, 0),
        cost,
        unpriced_calls=int(cost is not None and bool(now.unpriced_calls or not is_whole)),
    )


def _report_in(metadata: Struct | None) -> _Report | None:
    if metadata and "usage" in metadata:
        with suppress(ValueError):
            return _Report.model_validate(MessageToDict(metadata)["usage"])
    return None
