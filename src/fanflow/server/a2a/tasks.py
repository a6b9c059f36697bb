"""A stored run as an A2A task, and its progress as that task's updates."""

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
    plain_fields,
    result_of_message,
    text_part,
)
from fanflow.events import BranchEvent, Chunk, DraftChunk, TimedEvent
from fanflow.runs.run import LOCAL, Message, Run, State, new_id, now
from fanflow.server.a2a.bodies import untagged
from fanflow.server.guard import has_more_values
from fanflow.state.merging import as_result
from fanflow.state.plain import is_within_depth
from fanflow.usage import as_fields, total

ANSWER = "answer"  # The id of a task's one artifact.
# Both in the metadata of a message.
IN_REPLY_TO = "fanflow.inReplyTo"
REPLACES = "fanflow.replaces"
DEEPEST = 30  # Protobuf copies messages 100 deep, and each level of data takes three.
# Both in values, as protobuf is slow. On a page that is too long, the longer data goes as text.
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
    message = request.message
    result = result_of_message(message.parts)
    metadata = untagged(plain_fields(request.metadata) | plain_fields(message.metadata))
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


def task_of(run: Run, asked: HistoryLengthConfig | None = None) -> a2a.Task:
    return a2a.Task(
        id=run.id,
        context_id=run.context_id,
        status=_status(run),
        history=[_a2a_message(run, message) for message in _history(run, asked)],
        artifacts=_artifacts(run),
        metadata=_metadata(run),
    )


def page_of(runs: Sequence[Run], asked: a2a.ListTasksRequest) -> list[a2a.Task]:
    runs = runs if asked.include_artifacts else [replace(run, output=None) for run in runs]
    data = [[run.output, *(each.data for each in _history(run, asked))] for run in runs]
    is_long = has_more_values(json.dumps(data).encode(), MAX_PAGE_VALUES)
    return [task_of(_lightened(run) if is_long else run, asked) for run in runs]


def _lightened(run: Run) -> Run:
    messages = [replace(each, data=_as_listed(each.data)) for each in run.messages]
    if output := run.output and as_result(run.output):
        output["output_data"] = _as_listed(output["output_data"])
    return replace(run, messages=messages, output=output)


def _as_listed(data: Any) -> Any:
    if not isinstance(data, dict | list):
        return data
    text = json.dumps(data)
    return text if has_more_values(text.encode(), MAX_LISTED_VALUES) else data


def _history(run: Run, asked: HistoryLengthConfig | None) -> list[Message]:
    if asked is None or not asked.HasField("history_length"):
        return run.messages
    return run.messages[-asked.history_length :] if asked.history_length else []


def _artifacts(run: Run) -> list[a2a.Artifact]:
    return [] if run.output is None else [_answer(_parts(as_result(run.output)))]


class Updates:
    """What one stream is told of a run, after the task itself."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._ids: dict[str, Any] = {"task_id": run.id, "context_id": run.context_id}
        self._appends = False

    def of(self, news: Run | TimedEvent) -> Iterator[Update]:
        if isinstance(news, Run):
            yield from self._of_state(news)
        elif isinstance(news.event, Chunk):
            chunk = _answer([text_part(news.event.text)])
            yield a2a.TaskArtifactUpdateEvent(**self._ids, artifact=chunk, append=self._appends)
            self._appends = True
        elif not isinstance(news.event, DraftChunk):
            if news.event.status == "running":
                self._appends = False  # After a crash, the exit node's chunks start over.
            yield from self._of_progress(news)

    def _of_state(self, run: Run) -> Iterator[Update]:
        # The whole answer replaces the chunks, as the exit node may have changed what they said.
        for artifact in _artifacts(run):
            yield a2a.TaskArtifactUpdateEvent(**self._ids, artifact=artifact, last_chunk=True)
        yield a2a.TaskStatusUpdateEvent(**self._ids, status=_status(run), metadata=_metadata(run))

    def _of_progress(self, timed: TimedEvent) -> Iterator[Update]:
        if self._run.caller == LOCAL:
            data = timed.as_progress()
        elif isinstance(event := timed.event, BranchEvent):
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


def _metadata(run: Run) -> dict[str, Any]:
    return {"usage": as_fields(total(run.usage.values()))}


def _status(run: Run) -> a2a.TaskStatus:
    status = a2a.TaskStatus(state=TASK_STATES[run.state], timestamp=_timestamp(run.updated))
    if run.state == "paused":
        status.message.CopyFrom(_a2a_message(run, run.messages[-1]))
    elif run.problem:
        details = vars(run.problem) if run.caller == LOCAL else None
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
    """What parts cannot carry, such as `files` in another form, must not make a task unreadable."""
    text, data = result["output_text"], result["output_data"]
    with suppress(ArithmeticError, AttributeError, LookupError, ParseError, TypeError, ValueError):
        if is_within_depth(data, DEEPEST):
            return message_parts(text, data, result["files"])
    rest = {key: result[key] for key in ("output_data", "files") if result[key]}
    return message_parts(text, json.dumps(rest), ())


def _answer(parts: list[a2a.Part]) -> a2a.Artifact:
    return a2a.Artifact(artifact_id=ANSWER, name=ANSWER, parts=parts)


def _timestamp(microseconds: int) -> Timestamp:
    seconds, rest = divmod(microseconds, 10**6)
    return Timestamp(seconds=seconds, nanos=rest * 1000)
