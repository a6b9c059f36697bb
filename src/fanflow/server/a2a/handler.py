"""The A2A methods, answered from stored runs, so that any process can answer for any task.

The SDK's own handler keeps each task in the memory of the process that began it.
"""

import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.utils import errors
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.task import validate_history_length, validate_page_size
from google.protobuf.message import Message as ProtoMessage

from fanflow.call_chain import Cycle
from fanflow.engine.input_output import InvalidInput
from fanflow.errors import StorageError
from fanflow.events import Watcher
from fanflow.log import log
from fanflow.runs.admission import Busy
from fanflow.runs.run import (
    FINISHED,
    MAX_ID_LENGTH,
    TRACE_KEYS,
    Message,
    Run,
    RunFilter,
    is_id,
)
from fanflow.runs.service import NoSuchRun, NotWaiting, QuestionChanged, Service
from fanflow.server.a2a.bodies import check_required_fields
from fanflow.server.a2a.tasks import TASK_STATES, UpdateStream, message_of, page_of, task_of

CALL_STATE = "fanflow.call"  # The key of a CallState in the ASGI scope and the SDK's context.


@dataclass
class CallState:
    """The state of one request that the HTTP layer and the handler share."""

    caller: str
    accepted: bool = False
    unavailable_reason: str | None = None
    """Why no run was stored, if the same request may work later. It makes the status 503."""


class Handler(RequestHandler):
    """Implements the SDK's request handler on top of the Service."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def on_message_send(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> a2a.Task:
        with _translating_errors(params, context):
            run = await self._send(params, context, streams=False)
            if not params.configuration.return_immediately:
                async for update in self._service.follow(run, events=False):
                    run = update if isinstance(update, Run) else run
            return task_of(run, params.configuration)

    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _translating_errors(params, context):
            run = await self._send(params, context, streams=True)
            yield task_of(run, params.configuration)
            async with aclosing(self._updates(run)) as events:
                async for event in events:
                    yield event

    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _translating_errors(params, context) as call:
            run = await self._service.get(call.caller, params.id)
            if run.state in FINISHED:
                raise errors.UnsupportedOperationError("the task has ended; get it instead")
            yield task_of(run)
            if run.state == "paused":
                run = await self._service.wait_for_answer(run)
                if run.state == "working":
                    for update in UpdateStream(run).of(run):
                        yield update
            async with aclosing(self._updates(run)) as events:
                async for event in events:
                    yield event

    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        validate_history_length(params)
        with _translating_errors(params, context) as call:
            run = await self._service.get(call.caller, params.id)
            return task_of(run, params)

    async def on_cancel_task(
        self, params: a2a.CancelTaskRequest, context: ServerCallContext
    ) -> a2a.Task:
        with _translating_errors(params, context) as call:
            task = task_of(await self._service.cancel(call.caller, params.id))
        if task.status.state != a2a.TaskState.TASK_STATE_CANCELED:
            raise errors.TaskNotCancelableError("the task has ended")
        return task

    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        size = params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
        validate_page_size(size)
        validate_history_length(params)
        with _translating_errors(params, context) as call:
            wanted = _run_filter(params, call.caller)
            runs = await self._service.list(wanted, size + 1, _page_start(params.page_token))
            return a2a.ListTasksResponse(
                tasks=page_of(runs[:size], params),
                next_page_token=_page_token(runs[size - 1]) if runs[size:] else "",
                page_size=size,
                total_size=await self._service.count(wanted),
            )

    async def on_get_extended_agent_card(self, params: Any, context: Any) -> NoReturn:
        raise errors.UnsupportedOperationError("there is no extended card")

    async def _no_push(self, params: Any, context: Any) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def _send(
        self, params: a2a.SendMessageRequest, context: ServerCallContext, *, streams: bool
    ) -> Run:
        service, message, call = self._service, _checked_message(params), context.state[CALL_STATE]
        task_id, context_id = params.message.task_id, params.message.context_id
        headers = context.state["headers"]
        trace = {name: headers[name] for name in TRACE_KEYS if name in headers}
        if not task_id:
            run = await service.start(
                call.caller, message, context_id, streams=streams, trace=trace
            )
        elif context_id and context_id != (await service.get(call.caller, task_id)).context_id:
            raise errors.InvalidParamsError("the task is part of another context")
        else:
            run = await service.answer(call.caller, task_id, message, streams=streams, trace=trace)
        call.accepted = True
        return run

    async def _updates(self, run: Run) -> AsyncGenerator[Event]:
        updates = UpdateStream(run)
        if not run.is_in_progress:  # A retry may find the run over, but clients expect an update.
            for update in updates.of(run):
                yield update
        async with aclosing(self._service.follow(run)) as following:
            async for change in following:
                for update in updates.of(change):
                    yield update


@contextmanager
def _translating_errors(params: ProtoMessage, context: ServerCallContext) -> Iterator[CallState]:
    """Check a request's fields, and turn errors into A2A's. The SDK would leak their text."""
    check_required_fields(params)
    call: CallState = context.state[CALL_STATE]
    try:
        yield call
    except errors.A2AError:
        raise
    except InvalidInput as refusal:
        raise errors.InvalidParamsError(str(refusal)) from None
    except NoSuchRun:
        raise errors.TaskNotFoundError from None
    except QuestionChanged as refusal:
        raise errors.UnsupportedOperationError(str(refusal)) from None
    except NotWaiting:
        reason = "the task is not waiting for input; for a new turn, send its context id alone"
        raise errors.UnsupportedOperationError(reason) from None
    except Cycle as cycle:
        log.warning("refused %s; %s", cycle, cycle.hint)
        raise errors.UnsupportedOperationError(f"{cycle}; {cycle.hint}") from None
    except Exception as error:
        reason = Watcher(hides_errors=True).describe(error)
        if isinstance(error, StorageError) and error.hint:
            log.error("%s: %s", error, error.hint)
        if isinstance(error, Busy | StorageError) and not call.accepted:
            call.unavailable_reason = reason
        raise errors.InternalError(reason) from None


def _checked_message(params: a2a.SendMessageRequest) -> Message:
    validate_history_length(params.configuration)
    if params.configuration.HasField("task_push_notification_config"):
        raise errors.PushNotificationNotSupportedError
    if params.message.context_id and not is_id(params.message.context_id):
        raise errors.InvalidParamsError(
            f"a context id is at most {MAX_ID_LENGTH} printable characters"
        )
    message = message_of(params)
    if not (message.text.strip() or message.files) and message.data is None:
        raise errors.InvalidParamsError("the message is empty: send text, data or a file")
    return message


def _run_filter(params: a2a.ListTasksRequest, caller: str) -> RunFilter:
    return RunFilter(
        caller,
        params.context_id or None,
        [state for state, shown in TASK_STATES.items() if params.status in (0, shown)],
        params.status_timestamp_after.ToMicroseconds(),
    )


def _page_token(last: Run) -> str:
    return f"{last.updated}.{last.id}"


def _page_start(token: str) -> tuple[int, str] | None:
    if match := re.fullmatch(r"([0-9]{1,18})\.([0-9a-f-]+)", token):
        return int(match[1]), match[2]
    if token:
        raise errors.InvalidParamsError("the page token is not valid")
    return None
