"""Putting an agent's answer together from the events that it sends."""

from collections.abc import Callable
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

from fanflow.agents.parts import result_of_artifacts, result_of_message, text_of_artifacts
from fanflow.agents.peer import Peer
from fanflow.errors import AgentError, InputRequired

_ENDINGS = {
    TaskState.TASK_STATE_FAILED: "failed",
    TaskState.TASK_STATE_REJECTED: "rejected the request",
    TaskState.TASK_STATE_CANCELED: "cancelled the task",
    TaskState.TASK_STATE_AUTH_REQUIRED: "needs authorisation",
}


class Reply:
    """All that an agent has said so far. `send_chunk` is given its text as that grows."""

    def __init__(self, send_chunk: Callable[[str], None] | None = None) -> None:
        self.task_id = ""
        self.context_id = ""
        self.status = TaskStatus()
        self._artifacts: dict[str, list[Part]] = {}
        self._last_message = Message()
        self._send_chunk = send_chunk
        self._sent: list[str] = []
        self._growing: str | None = None  # The artifact that the text sent so far ends in.

    @property
    def is_over(self) -> bool:
        state = self.status.state
        return state in TERMINAL_TASK_STATES or state in INTERRUPTED_TASK_STATES

    def add(self, event: StreamResponse) -> None:
        match event.WhichOneof("payload"):
            case "task":
                self._add_snapshot(event.task)
            case "status_update":
                self._name(event.status_update.task_id, event.status_update.context_id)
                self.status = event.status_update.status
            case "artifact_update":
                self._add_artifact(event.artifact_update)
            case "message":
                self._last_message = event.message
                if not self.task_id:
                    self.complete()

    def complete(self) -> None:
        self.status = TaskStatus(state=TaskState.TASK_STATE_COMPLETED)

    def result(self, peer: Peer) -> dict[str, Any]:
        """The answer of a reply that is over, or else the agent's reason as an error."""
        if self.status.state != TaskState.TASK_STATE_COMPLETED:
            raise self._error(peer)
        made = result_of_artifacts(list(self._artifacts.values()))
        closing = self.status.message.parts or (() if self._artifacts else self._last_message.parts)
        said = result_of_message(closing)
        result = said | made | {"output_text": made["output_text"] or said["output_text"]}
        self._catch_up(result["output_text"])
        return result

    def _error(self, peer: Peer) -> AgentError:
        words = result_of_message(self.status.message.parts or self._last_message.parts)
        reason = words["output_text"] or str(words.get("output_data", ""))
        state = self.status.state
        if state == TaskState.TASK_STATE_INPUT_REQUIRED:
            return InputRequired(
                f"{peer.name} needs input{peer.quoted(reason)}",
                question=reason,
                task_id=self.task_id,
                context_id=self.context_id,
                hint="catch InputRequired, and answer with its task_id and context_id",
            )
        hint = peer.access_hint if state == TaskState.TASK_STATE_AUTH_REQUIRED else None
        return AgentError(f"{peer.name} {_ENDINGS[state]}{peer.quoted(reason)}", hint=hint)

    def _name(self, task_id: str, context_id: str) -> None:
        self.task_id = task_id or self.task_id
        self.context_id = context_id or self.context_id

    def _add_snapshot(self, task: Task) -> None:
        self._name(task.id, task.context_id)
        self.status = task.status
        if task.history and task.history[-1].role == Role.ROLE_AGENT:
            self._last_message = task.history[-1]
        if task.artifacts:  # Some agents leave out of a snapshot what they have streamed.
            self._artifacts = {}
            for artifact in task.artifacts:
                key = artifact.artifact_id or f"#{len(self._artifacts)}"
                self._artifacts.setdefault(key, []).extend(artifact.parts)
            self._growing = None
            self._catch_up()

    def _add_artifact(self, update: TaskArtifactUpdateEvent) -> None:
        self._name(update.task_id, update.context_id)
        key, parts = update.artifact.artifact_id, list(update.artifact.parts)
        if update.append:
            self._artifacts.setdefault(key, []).extend(parts)
        else:
            self._artifacts[key] = parts
        text = "".join(part.text for part in parts)
        if update.append and key == self._growing:
            self._send(text)  # The usual case, which must not read the whole text again.
        else:
            self._growing = key if text and key == next(reversed(self._artifacts)) else None
            self._catch_up()

    def _catch_up(self, whole: str = "") -> None:
        """A chunk cannot be taken back, so they stop once the agent changes what it has said."""
        if self._send_chunk:
            whole, sent = whole or text_of_artifacts(self._artifacts.values()), "".join(self._sent)
            if whole.startswith(sent):
                self._send(whole[len(sent) :])
            else:
                self._send_chunk = None

    def _send(self, text: str) -> None:
        if text and self._send_chunk:
            self._sent.append(text)
            self._send_chunk(text)
