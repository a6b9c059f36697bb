"""The MCP tool `ask`. Each call is a stored run, whose branches are reported as progress."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import aclosing, suppress
from itertools import count
from typing import Any
from urllib.parse import quote

import anyio
from a2a.types import AgentCard
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fanflow.calls.a2a.integers import STORABLE_INTEGERS
from fanflow.calls.mcp.server import FOLLOW_UP
from fanflow.calls.sanitize import repair_surrogates
from fanflow.errors import FlowError, StorageError
from fanflow.events import BranchEvent, Watcher
from fanflow.runs.run import MAX_ID_LENGTH, TRACE_KEYS, Message, Run, is_id, new_id, policy_of
from fanflow.runs.service import Service
from fanflow.state.attachments import File, file_name_of, files_of, media_type_of
from fanflow.state.merging import as_result, display_text
from fanflow.usage import as_fields, total

NAME = "ask"


# The tool's arguments. A docstring here would be sent to clients as part of the schema.
class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", title=NAME)

    question: str = Field(description="What to ask the flow, or the answer to its own question.")
    conversation: str | None = Field(
        default=None,
        description="From an earlier result, to follow up on it. Leave it out to start afresh.",
    )
    data: dict[str, Any] | None = None


_SCHEMA = _Arguments.model_json_schema()


def mcp_server(service: Service, card: AgentCard, caller: str) -> Server[Any]:
    """Return an MCP server whose one tool runs the flow on behalf of `caller`."""
    tool = types.Tool(
        name=NAME,
        title=card.name,
        description=card.description,
        input_schema=_schema(service.inputs),
    )

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool])

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if params.name != NAME:
            raise MCPError(types.INVALID_PARAMS, f'the one tool here is "{NAME}"')
        try:
            with anyio.CancelScope(shield=True):  # A run must not be left with no follower.
                run = await _start_run(service, caller, _parse_arguments(params.arguments), context)
            return _result_of(await _follow_run(service, run, context))
        except Exception as error:
            hides_errors = not policy_of(caller).shows_error_details
            return _failure(Watcher(hides_errors=hides_errors).describe(error))

    return Server(card.name, version=card.version, on_list_tools=list_tools, on_call_tool=call_tool)


def _schema(inputs: Sequence[str] | None) -> dict[str, Any]:
    """Return the tool's input schema, which has `data` only if the flow has `inputs`."""
    arguments = {name: each for name, each in _SCHEMA["properties"].items() if name != "data"}
    if inputs:
        arguments["data"] = {
            "type": "object",
            "description": "The flow's inputs. With these, `question` may be empty.",
            "properties": {key: {} for key in inputs},
            "additionalProperties": False,
        }
    return {**_SCHEMA, "properties": arguments}


def _parse_arguments(arguments: dict[str, Any] | None) -> _Arguments:
    try:
        parsed = _Arguments.model_validate(arguments or {})
    except ValidationError as error:
        first = error.errors()[0]
        raise FlowError(f"`{first['loc'][0]}` is not valid: {first['msg']}") from None
    if not parsed.question.strip() and parsed.data is None:
        raise FlowError("the question is empty")
    if parsed.conversation and not is_id(parsed.conversation):
        raise FlowError(f"`conversation` is at most {MAX_ID_LENGTH} printable characters")
    if not _has_only_storable_numbers(parsed.data):
        raise FlowError("a number in `data` is infinite, NaN or past 64 bits; send it as a string")
    return parsed


def _has_only_storable_numbers(value: object) -> bool:
    if isinstance(value, dict | list):
        values = value.values() if isinstance(value, dict) else value
        return all(map(_has_only_storable_numbers, values))
    if isinstance(value, int):
        return value in STORABLE_INTEGERS
    return not isinstance(value, float) or math.isfinite(value)


async def _start_run(
    service: Service, caller: str, parsed: _Arguments, context: ServerRequestContext[Any]
) -> Run:
    meta: Any = context.meta or {}
    trace = {key: meta[key] for key in TRACE_KEYS if isinstance(meta.get(key), str)}
    conversation = parsed.conversation or new_id()
    message = Message(parsed.question, parsed.data)
    return await service.answer_or_start(caller, message, conversation, trace=trace)


async def _follow_run(service: Service, run: Run, context: ServerRequestContext[Any]) -> Run:
    steps, report = count(1), context.session.report_progress
    try:
        async with aclosing(service.follow(run)) as following:
            async for update in following:
                if isinstance(update, Run):
                    run = update
                elif isinstance(event := update.event, BranchEvent):
                    text = ": ".join(filter(None, (event.source, event.status, event.error)))
                    await report(next(steps), None, repair_surrogates(text))
    except asyncio.CancelledError:
        # The client has cancelled. At a shutdown, the run is instead left for the next process.
        if not service.dispatcher.draining:
            with anyio.CancelScope(shield=True), suppress(StorageError):
                await service.cancel(run.caller, run.id)
        raise
    return run


def _result_of(run: Run) -> types.CallToolResult:
    usage = as_fields(total(run.usage.values()))
    fields = {"conversation": run.context_id, "task_id": run.id, "usage": usage}
    if run.output is None:
        return _failure(_why_no_answer(run), fields)
    result, files = as_result(run.output), files_of(run.output)
    text = repair_surrogates(display_text(run.output))
    # Many clients show a model only the content, and not the structured content.
    follow_up = types.TextContent(
        text=f'To follow up, call {NAME} again with "{run.context_id}" as `conversation`.',
        annotations=types.Annotations(audience=["assistant"]),
        _meta={FOLLOW_UP: True},
    )
    return types.CallToolResult(
        content=[types.TextContent(text=text), *map(_content_block, files), follow_up],
        structured_content={"output_text": text, "output_data": result["output_data"], **fields},
    )


def _why_no_answer(run: Run) -> str:
    if run.state == "paused":
        return (
            f"The flow is waiting for an answer: {run.messages[-1].text}\n\n"
            f"To go on, call {NAME} again with the answer as `question`, "
            f'and "{run.context_id}" as `conversation`.'
        )
    if run.problem:
        return str(run.problem) if run.policy.shows_error_details else run.problem.message
    return "the run was cancelled"


def _failure(reason: str, fields: dict[str, Any] | None = None) -> types.CallToolResult:
    content: Any = [types.TextContent(text=repair_surrogates(reason))]
    return types.CallToolResult(content=content, structured_content=fields, is_error=True)


def _content_block(file: File) -> types.ContentBlock:
    kind, name = media_type_of(file) or None, file_name_of(file)
    if "base64" not in file:
        return types.ResourceLink(name=name, uri=file["url"], mime_type=kind)
    if kind and kind.startswith("image/"):
        return types.ImageContent(data=file["base64"], mime_type=kind)
    blob = types.BlobResourceContents(uri=f"flow:///{quote(name)}", blob=file["base64"])
    return types.EmbeddedResource(resource=blob.model_copy(update={"mime_type": kind}))
