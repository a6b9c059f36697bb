"""Converts a stored run to an A2A task, and its events to that task's updates."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from a2a import types as a2a
from a2a.types import TaskState
from a2a.utils.task import HistoryLengthConfig
from google.protobuf.json_format import ParseError
from google.protobuf.timestamp_pb2 import Timestamp

from fanflow.calls.a2a.parts import (
    data_part,
    message_parts,
    result_of_message,
    struct_to_dict,
    text_part,
)
from fanflow.events import BranchEvent, Chunk, DraftChunk, NodeEvent, TimedEvent
from fanflow.runs.run import Message, Run, State, new_id, now
from fanflow.server.a2a.bodies import untagged
from fanflow.server.guard import has_more_values
from fanflow.state.json_values import is_within_depth
from fanflow.state.merging import as_result
from fanflow.usage import as_fields, total

ANSWER = "answer"  # The id of a task's one artifact.
# These two are keys in the metadata of a message.
IN_REPLY_TO = "fanflow.inReplyTo"
REPLACES = "fanflow.replaces"
MAX_DATA_DEPTH = 30  # Protobuf allows 100 levels of messages, and a level of data takes three.
# Protobuf is slow for each JSON value, so on a large page of tasks, large data is sent as text.
MAX_PAGE_VALUES = 20_000
MAX_LISTED_VALUES = 1000
TASK_STATES: dict[State, TaskState] = {
    "submitted": TaskState.TASK_STATE_SUBMITTED,
    "working": TaskState.TASK_STATE_WORKING,
    "paused": TaskState.TASK_STATE_INPUT_REQUIRED,
    "completed": TaskState.TASK_STATE_COMPLETED,
    "failed": TaskState.TASK_STATE_FAILED,
    "cancelling": TaskState.TASK_STATE_CANCELED,
    "cancelled": TaskState.TASK_STATE_CANCELED,
}

Update = a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent


def message_of(request: a2a.SendMessageRequest) -> Message:
    """Return the run's message for an A2A request."""
    message = request.message
    result = result_of_message(message.parts)
    metadata = untagged(struct_to_dict(request.metadata) | struct_to_dict(message.metadata))
    question = metadata.pop(IN_REPLY_TO, None)
    about = {"request_metadata": metadata, "reference_task_ids": list(message.reference_task_ids)}
    return Message(
        result["output_text"],
        untagged(result.get("output_data")),
        result.get("files", []),
        message.message_id,
        about={key: value for key, value in about.items() if value},
        in_reply_to=None if question is None else str(question),
    )


def task_of(run: Run, request: HistoryLengthConfig | None = None) -> a2a.Task:
    """Return the run as a task, with as much history as the request asks for."""
    return a2a.Task(
        id=run.id,
        context_id=run.context_id,
        status=_status(run),
        history=[_a2a_message(run, message) for message in _history(run, request)],
        artifacts=_artifacts(run),
        metadata=_metadata(run),
    )


def page_of(runs: Sequence[Run], request: a2a.ListTasksRequest) -> list[a2a.Task]:
    """Return the runs as a page of `ListTasks`."""
    runs = runs if request.include_artifacts else [replace(run, output=None) for run in runs]
    data = [[run.output, *(each.data for each in _history(run, request))] for run in runs]
    is_long = has_more_values(json.dumps(data).encode(), MAX_PAGE_VALUES)
    return [task_of(_with_large_data_as_text(run) if is_long else run, request) for run in runs]


class UpdateStream:
    """Makes the updates that one stream gets after the task itself."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._ids: dict[str, Any] = {"task_id": run.id, "context_id": run.context_id}
        self._appends = False

    def of(self, change: Run | TimedEvent) -> Iterator[Update]:
        """Yield the updates for a change in the run's state, or for one of its events."""
        if isinstance(change, Run):
            yield from self._of_state(change)
        elif isinstance(change.event, Chunk):
            chunk = _answer([text_part(change.event.text)])
            yield a2a.TaskArtifactUpdateEvent(**self._ids, artifact=chunk, append=self._appends)
            self._appends = True
        elif not isinstance(change.event, DraftChunk):
            if change.event.status == "running":
                self._appends = False  # After a crash, the exit node's chunks start over.
            yield from self._of_progress(change.event, change.time)

    def _of_state(self, run: Run) -> Iterator[Update]:
        # The whole answer replaces the chunks, as the exit node may have changed what they said.
        for artifact in _artifacts(run):
            yield a2a.TaskArtifactUpdateEvent(**self._ids, artifact=artifact, last_chunk=True)
        yield a2a.TaskStatusUpdateEvent(**self._ids, status=_status(run), metadata=_metadata(run))

    def _of_progress(self, event: NodeEvent | BranchEvent, time: float) -> Iterator[Update]:
        if self._run.policy.shows_event_details:
            data = {**vars(event), "time": time}
            data.pop("details", None)
        elif isinstance(event, BranchEvent):
            data = {key: getattr(event, key) for key in ("source", "status", "text", "error")}
        else:
            return
        data |= {key: text_part(each).text for key, each in data.items() if isinstance(each, str)}
        message = a2a.Message(
            **self._ids, message_id=new_id(), role=a2a.Role.ROLE_AGENT, parts=[data_part(data)]
        )
        status = a2a.TaskStatus(
            state=TaskState.TASK_STATE_WORKING, message=message, timestamp=_timestamp(now())
        )
        yield a2a.TaskStatusUpdateEvent(**self._ids, status=status)


def _with_large_data_as_text(run: Run) -> Run:
    messages = [replace(each, data=_text_if_large(each.data)) for each in run.messages]
    if output := run.output and as_result(run.output):
        output["output_data"] = _text_if_large(output["output_data"])
    return replace(run, messages=messages, output=output)


def _text_if_large(data: Any) -> Any:
    if not isinstance(data, dict | list):
        return data
    text = json.dumps(data)
    return text if has_more_values(text.encode(), MAX_LISTED_VALUES) else data


def _history(run: Run, request: HistoryLengthConfig | None) -> list[Message]:
    if request is None or not request.HasField("history_length"):
        return run.messages
    return run.messages[-request.history_length :] if request.history_length else []


def _artifacts(run: Run) -> list[a2a.Artifact]:
    return [] if run.output is None else [_answer(_parts(as_result(run.output)))]


def _metadata(run: Run) -> dict[str, Any]:
    return {"usage": as_fields(total(run.usage.values()))}


def _status(run: Run) -> a2a.TaskStatus:
    status = a2a.TaskStatus(state=TASK_STATES[run.state], timestamp=_timestamp(run.updated))
    if run.state == "paused":
        status.message.CopyFrom(_a2a_message(run, run.messages[-1]))
    elif run.problem:
        details = vars(run.problem) if run.policy.shows_error_details else None
        reason = Message(run.problem.message, details, id=f"{run.id}-reason")
        status.message.CopyFrom(_a2a_message(run, reason))
        status.message.role = a2a.Role.ROLE_AGENT
    return status


def _a2a_message(run: Run, message: Message) -> a2a.Message:
    result = {"output_text": message.text, "output_data": message.data, "files": message.files}
    return a2a.Message(
        message_id=message.id,
        task_id=run.id,
        context_id=run.context_id,
        role=a2a.Role.ROLE_AGENT if message.interrupt else a2a.Role.ROLE_USER,
        parts=_parts(result),
        metadata={REPLACES: message.replaces} if message.replaces else None,
    )


def _parts(result: dict[str, Any]) -> list[a2a.Part]:
    """Return a result as parts. What they cannot hold, such as malformed `files`, goes as JSON."""
    text, data = result["output_text"], result["output_data"]
    with suppress(ArithmeticError, AttributeError, LookupError, ParseError, TypeError, ValueError):
        if is_within_depth(data, MAX_DATA_DEPTH):
            return message_parts(text, data, result["files"])
    rest = {key: result[key] for key in ("output_data", "files") if result[key]}
    return message_parts(text, json.dumps(rest), ())


def _answer(parts: list[a2a.Part]) -> a2a.Artifact:
    return a2a.Artifact(artifact_id=ANSWER, name=ANSWER, parts=parts)


def _timestamp(microseconds: int) -> Timestamp:
    seconds, rest = divmod(microseconds, 10**6)
    return Timestamp(seconds=seconds, nanos=rest * 1000)
