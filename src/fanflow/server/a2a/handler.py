"""The A2A methods, answered from stored runs, so that any process can answer for any task.

The SDK's own handler keeps each task in the memory of the process that began it.
"""

import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler, validate_request_params
from a2a.utils import errors
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size

from fanflow.events import Watcher
from fanflow.runs.logs import log
from fanflow.runs.run import FINISHED, LONGEST_ID, Message, Run, is_id, new_id, thread_of
from fanflow.runs.service import Busy, Service
from fanflow.runs.store.database import StorageError
from fanflow.runs.store.run_table import Selection
from fanflow.server.a2a.tasks import TASK_STATES, Updates, message_of, task_of

VISIT = "fanflow.call"
TRACE_HEADERS = ("traceparent", "tracestate")


@dataclass
class Visit:
    """One request, as the HTTP layer and the handler both know it."""

    caller: str
    accepted: bool = False
    turned_away: str | None = None
    """Why nothing was done, where the same request may work later."""


class Handler(RequestHandler):
    def __init__(self, service: Service) -> None:
        self._service = service
        self._runs = service.storage.runs

    @validate_request_params
    async def on_message_send(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> a2a.Task:
        with _answering(context) as visit:
            run = await self._accept(params, context, streams=False)
            visit.accepted = True
            if not params.configuration.return_immediately:
                async for news in self._service.follow(run, events=False):
                    run = news if isinstance(news, Run) else run
            return apply_history_length(task_of(run), params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _answering(context) as visit:
            run = await self._accept(params, context, streams=True)
            visit.accepted = True
            async with aclosing(self._stream(run, params.configuration)) as events:
                async for event in events:
                    yield event

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _answering(context) as visit:
            run = await self._own(params.id, visit)
            if run.state in FINISHED:
                raise errors.UnsupportedOperationError("the task has ended; get it instead")
            async with aclosing(self._stream(run, None)) as events:
                async for event in events:
                    yield event

    @validate_request_params
    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        validate_history_length(params)
        with _answering(context) as visit:
            return apply_history_length(task_of(await self._own(params.id, visit)), params)

    @validate_request_params
    async def on_cancel_task(
        self, params: a2a.CancelTaskRequest, context: ServerCallContext
    ) -> a2a.Task:
        with _answering(context) as visit:
            task = task_of(await self._service.cancel(await self._own(params.id, visit)))
        if task.status.state != a2a.TaskState.TASK_STATE_CANCELED:
            raise errors.TaskNotCancelableError("the task has ended")
        return task

    @validate_request_params
    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        size = params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
        validate_page_size(size)
        validate_history_length(params)
        with _answering(context) as visit:
            selection = _selection(params, visit.caller)
            runs = await self._runs.newest(selection, size + 1, _page_start(params.page_token))
            page = a2a.ListTasksResponse(
                tasks=[apply_history_length(task_of(run), params) for run in runs[:size]],
                next_page_token=_page_token(runs[size - 1]) if runs[size:] else "",
                page_size=size,
                total_size=await self._runs.count(selection),
            )
        for task in () if params.include_artifacts else page.tasks:
            task.ClearField("artifacts")
        return page

    async def on_get_extended_agent_card(self, params: Any, context: Any) -> NoReturn:
        raise errors.UnsupportedOperationError("there is no extended card")

    async def _no_push(self, params: Any, context: Any) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def _own(self, task_id: str, visit: Visit) -> Run:
        """Another caller's task is no different from one that does not exist."""
        run = await self._runs.get(task_id)
        if run is None or run.caller != visit.caller:
            raise errors.TaskNotFoundError
        return run

    async def _accept(
        self, params: a2a.SendMessageRequest, context: ServerCallContext, *, streams: bool
    ) -> Run:
        message, visit = _checked(params), context.state[VISIT]
        task_id, context_id = params.message.task_id, params.message.context_id
        holder, headers = self._service.holder, context.state["headers"]
        if task_id:
            run = _paused(await self._own(task_id, visit), context_id)
            run = run.answered(message, holder=holder)
        else:
            context_id = context_id or new_id()
            run = Run(caller=visit.caller, context_id=context_id, messages=[message], holder=holder)
        trace = {name: headers[name] for name in TRACE_HEADERS if name in headers}
        stored = await self._service.accept(replace(run, streams=streams, trace=trace))
        if stored is None:
            raise errors.UnsupportedOperationError("the task is no longer waiting for input")
        return stored

    async def _stream(
        self, run: Run, configuration: a2a.SendMessageConfiguration | None
    ) -> AsyncGenerator[Event]:
        yield apply_history_length(task_of(run), configuration)
        updates = Updates(run)
        async with aclosing(self._service.follow(run, events=True)) as following:
            async for news in following:
                for update in updates.of(news):
                    yield update


@contextmanager
def _answering(context: ServerCallContext) -> Iterator[Visit]:
    """The SDK would send the caller the text of any exception."""
    visit: Visit = context.state[VISIT]
    try:
        yield visit
    except errors.A2AError:
        raise
    except Exception as error:
        reason = Watcher(hides_errors=True).describe(error)
        if isinstance(error, StorageError) and error.hint:
            log.error("%s: %s", error, error.hint)
        if isinstance(error, Busy | StorageError) and not visit.accepted:
            visit.turned_away = reason
        raise errors.InternalError(reason) from None


def _checked(params: a2a.SendMessageRequest) -> Message:
    validate_history_length(params.configuration)
    if params.configuration.HasField("task_push_notification_config"):
        raise errors.PushNotificationNotSupportedError
    if params.message.context_id and not is_id(params.message.context_id):
        raise errors.InvalidParamsError(
            f"a context id is at most {LONGEST_ID} printable characters"
        )
    message = message_of(params.message)
    if not (message.text.strip() or message.files) and message.data is None:
        raise errors.InvalidParamsError("the message is empty: send text, data or a file")
    return message


def _paused(run: Run, context_id: str) -> Run:
    if context_id and context_id != run.context_id:
        raise errors.InvalidParamsError("the task is part of another context")
    if run.state != "paused":
        raise errors.UnsupportedOperationError(
            "the task is not waiting for input; for a new turn, send its context id alone"
        )
    return run


def _selection(params: a2a.ListTasksRequest, caller: str) -> Selection:
    return Selection(
        caller,
        thread_of(caller, params.context_id) if params.context_id else None,
        [state for state, shown in TASK_STATES.items() if params.status in (0, shown)],
        params.status_timestamp_after.ToMicroseconds(),
    )


def _page_token(last: Run) -> str:
    return f"{last.updated}.{last.id}"


def _page_start(token: str) -> tuple[int, str] | None:
    if match := re.fullmatch(r"([0-9]{1,18})\.([0-9a-f-]+)", token):
        return int(match[1]), match[2]
    if token:
        raise errors.InvalidParamsError("the page token is not one of ours")
    return None
