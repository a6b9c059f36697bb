"""Building an agent's reply, and the usage that it reports, from the events that it sends."""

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
from fanflow.calls.a2a.parts import result_of_parts
from fanflow.calls.http import Server
from fanflow.calls.sanitize import has_surrogates, repair_surrogates, split_trailing_surrogate
from fanflow.errors import AgentError, InputRequired
from fanflow.usage import UNKNOWN_CALL, Usage

_FAILURE_PHRASES = {
    TaskState.TASK_STATE_FAILED: "failed",
    TaskState.TASK_STATE_REJECTED: "rejected the request",
    TaskState.TASK_STATE_CANCELED: "cancelled the task",
    TaskState.TASK_STATE_AUTH_REQUIRED: "needs authorisation",
}


@dataclass
class _Artifact:
    """The parts of one artifact that have been received so far."""

    parts: list[Part] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    """The artifact's text, in pieces that are joined without a separator."""

    def replaced_by(self, parts: list[Part], text: str) -> "_Artifact":
        """Return the artifact that replaces this one.

        If `parts` only repeat what was streamed, the streamed text is kept, as its spacing is known
        to be right.
        """
        repeats = answer_text.join_chunks(parts) == answer_text.join_chunks(self.parts)
        return _Artifact(parts, self.texts if repeats else [text])


class _UsageReport(BaseModel):
    """The `usage` that a served flow puts in its task's metadata.

    It is validated, because any other agent may use that key for something else.
    """

    input_tokens: int = Field(ge=0, lt=2**53)
    output_tokens: int = Field(ge=0, lt=2**53)
    cost: float | None = Field(None, ge=0, allow_inf_nan=False)
    unpriced_calls: NonNegativeInt = 0


class ReplyBuilder:
    """Accumulates an agent's events into a result, and passes new text to `send_chunk`."""

    def __init__(self, send_chunk: Callable[[str], None] | None = None) -> None:
        self.task_id = ""
        self.context_id = ""
        self.status = TaskStatus()
        self.messages: list[Message] = []
        """The messages that arrived as events, and not inside a task."""
        self.first_metadata: Struct | None = None
        self.metadata: Struct | None = None
        """The task's latest metadata. `first_metadata` is from its first unfinished snapshot."""
        self.send_chunk = send_chunk
        self._artifacts: dict[str, _Artifact] = {}
        self._last_in_history: Message | None = None
        self._has_dropped_parts = False
        self._sent: list[str] = []
        self._streaming_artifact: str | None = None
        """The id of the artifact in which the text that has been sent so far ends."""

    @property
    def is_finished(self) -> bool:
        """Whether the task has ended, or is waiting for input or authorisation."""
        state = self.status.state
        return state in TERMINAL_TASK_STATES or state in INTERRUPTED_TASK_STATES

    @property
    def has_final_content(self) -> bool:
        """Whether the task is finished and its answer or reason has arrived.

        If it is finished without one, a snapshot of the whole task may still follow.
        """
        has_artifacts = self.status.state == TaskState.TASK_STATE_COMPLETED and self._artifacts
        has_message = self.status.message.parts or self._last_in_history
        return self.is_finished and bool(has_artifacts or has_message)

    @property
    def has_begun(self) -> bool:
        """Whether the agent has shown any sign of working on the request."""
        return bool(self._artifacts or self.messages or (self.task_id and not self.is_finished))

    @property
    def is_mid_text(self) -> bool:
        """Whether the last message ends in a space, which suggests that more chunks follow."""
        last_parts = self.messages[-1].parts if self.messages else ()
        return answer_text.join_chunks(last_parts).endswith(" ")

    def add(self, event: StreamResponse) -> None:
        """Apply one event from the agent."""
        match event.WhichOneof("payload"):
            case "task":
                self._add_snapshot(event.task)
            case "status_update":
                self._set_ids(event.status_update.task_id, event.status_update.context_id)
                self.status = event.status_update.status
                self.metadata = event.status_update.metadata or self.metadata
            case "artifact_update":
                self._add_artifact(event.artifact_update)
            case "message":
                self._set_ids("", event.message.context_id)
                if event.message.role != Role.ROLE_USER:  # Some agents echo the request.
                    self.messages.append(event.message)
                    self.metadata = self.metadata or event.message.metadata
                    self._last_in_history = None

    def mark_completed(self) -> None:
        """Treat the reply as complete, for an agent that answers with a message and no status."""
        self.status = TaskStatus(state=TaskState.TASK_STATE_COMPLETED)

    def reopen(self) -> None:
        """Discard a status that describes the task as it was before its question was answered."""
        self.status, self._last_in_history = TaskStatus(), None

    def result(self, server: Server) -> dict[str, Any]:
        """Return the result of a finished reply, or raise the agent's failure or question."""
        if self.status.state != TaskState.TASK_STATE_COMPLETED:
            raise self._error(server)
        artifact_parts = [part for artifact in self._artifacts.values() for part in artifact.parts]
        message_parts = answer_text.answer_parts(self.status.message.parts)
        # When there are artifacts, the task's history holds only progress messages.
        if not message_parts and (self.messages or not self._artifacts):
            message_parts = self._message_parts()
        # An empty text part is a valid answer, unless all that came before it was reasoning.
        parts = [*artifact_parts, *message_parts]
        if not parts or (
            self._has_dropped_parts and all(p.HasField("text") and not p.text for p in parts)
        ):
            problem = f"{server.name} completed its task without an answer"
            hint = "see its log: some agents do this when their model fails"
            raise AgentError(problem, hint=hint)
        text = repair_surrogates(self._artifact_text() or answer_text.join_as_lines(message_parts))
        self._send_new_text(text)
        return result_of_parts(text, message_parts) | result_of_parts(text, artifact_parts)

    def _message_parts(self) -> list[Part]:
        """Return the answer's parts from the agent's messages.

        The task's history is preferred, unless its last message is not the one that was streamed.
        """
        streamed = answer_text.answer_parts_in_messages(self.messages, has_task=bool(self.task_id))
        last = self._last_in_history
        in_history = answer_text.answer_parts_in_messages([last], has_task=True) if last else []
        is_same = last and last.message_id in {each.message_id for each in self.messages}
        is_fuller = answer_text.join_chunks(streamed) in answer_text.join_chunks(in_history)
        return in_history if in_history and (is_same or is_fuller) else streamed

    def _error(self, server: Server) -> AgentError:
        reason = repair_surrogates(
            answer_text.stop_reason(self.status.message.parts or self._message_parts())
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
            f"{server.name} {_FAILURE_PHRASES[state]}{server.quote_reason(reason)}", hint=hint
        )

    def _set_ids(self, task_id: str, context_id: str) -> None:
        self.task_id = task_id or self.task_id
        self.context_id = context_id or self.context_id

    def _add_snapshot(self, task: Task) -> None:
        self._set_ids(task.id, task.context_id)
        self.status, self.metadata = task.status, task.metadata
        if self.first_metadata is None and not self.is_finished:
            self.first_metadata = task.metadata
        if task.history and task.history[-1].role == Role.ROLE_AGENT:
            self._last_in_history = task.history[-1]
        if task.artifacts:  # Some agents omit already streamed artifacts from a snapshot.
            stored: dict[str, list[Part]] = {}
            for artifact in task.artifacts:
                key = artifact.artifact_id or f"#{len(stored)}"
                stored.setdefault(key, []).extend(self._answer_parts(artifact.parts))
            self._artifacts = {
                key: self._artifact(key).replaced_by(parts, answer_text.join_stored_parts(parts))
                for key, parts in stored.items()
            }
            self._streaming_artifact = None
            self._send_new_text()

    def _add_artifact(self, update: TaskArtifactUpdateEvent) -> None:
        self._set_ids(update.task_id, update.context_id)
        key, parts = update.artifact.artifact_id, self._answer_parts(update.artifact.parts)
        artifact, text = self._artifact(key), answer_text.join_chunks(parts)
        if update.append:
            artifact.parts += parts
            artifact.texts.append(text)
        else:
            artifact = artifact.replaced_by(parts, answer_text.join_as_lines(parts))
        self._artifacts[key] = artifact
        if update.append and key == self._streaming_artifact and not has_surrogates(text):
            self._send(text)  # The common case, which must not rescan the whole text.
        else:
            is_last = text and not has_surrogates(text) and key == next(reversed(self._artifacts))
            self._streaming_artifact = key if is_last else None
            self._send_new_text()

    def _answer_parts(self, parts: Sequence[Part]) -> list[Part]:
        kept = answer_text.answer_parts(parts)
        self._has_dropped_parts |= len(kept) < len(parts)
        return kept

    def _artifact(self, key: str) -> _Artifact:
        return self._artifacts.get(key) or _Artifact()

    def _artifact_text(self) -> str:
        """Join the artifacts' texts, as one paragraph each."""
        return "\n\n".join(filter(None, ("".join(a.texts) for a in self._artifacts.values())))

    def _send_new_text(self, full_text: str = "") -> None:
        """Send the text that has not been sent yet.

        A chunk cannot be taken back, so streaming stops if the agent changes its earlier text.
        """
        if self.send_chunk:
            full_text = full_text or split_trailing_surrogate(self._artifact_text())[0]
            sent = "".join(self._sent)
            if full_text.startswith(sent):
                self._send(full_text[len(sent) :])
            else:
                self.send_chunk = None

    def _send(self, text: str) -> None:
        if text and self.send_chunk:
            self._sent.append(text)
            self.send_chunk(text)


def usage_between(before: Struct | None, after: Struct | None, *, is_final: bool) -> Usage:
    """Return the usage between two snapshots of a task's metadata, counted as one call.

    If `is_final` is false, the task was still running and may have used more since.
    """
    if not (latest := _usage_report(after)):
        return UNKNOWN_CALL
    earlier = _usage_report(before) or _UsageReport(input_tokens=0, output_tokens=0, cost=None)
    if latest.cost is None or (latest.cost == earlier.cost and not is_final):
        cost = None
    else:
        cost = round(max(latest.cost - (earlier.cost or 0), 0), 12)
    return Usage(
        1,
        max(latest.input_tokens - earlier.input_tokens, 0),
        max(latest.output_tokens - earlier.output_tokens, 0),
        cost,
        unpriced_calls=int(cost is not None and bool(latest.unpriced_calls or not is_final)),
    )


def _usage_report(metadata: Struct | None) -> _UsageReport | None:
    if metadata and "usage" in metadata:
        with suppress(ValueError):
            return _UsageReport.model_validate(MessageToDict(metadata)["usage"])
    return None
