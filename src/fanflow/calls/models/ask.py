"""Asking a model in the strictest way that its server takes.

Many servers lack JSON schemas, or tools, or a forced choice of tool. The prompt asks for the same,
and the reply is checked, so each of those is only a help.

A model's answer as a value that fits a schema.
"""

import json
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.utils.json import parse_json_markdown

from fanflow.calls.models.output_type import SchemaMismatch
from fanflow.calls.models.transport import ModelTransport
from fanflow.calls.request import Reply, Request
from fanflow.calls.retry import HttpFailure
from fanflow.calls.send import send

_OF_THE_WAY = re.compile(r"response_format|schema|grammar|\btool", re.IGNORECASE)
_OF_THE_PROMPT = re.compile(r"(too|so) long|context (length|window)", re.IGNORECASE)

_known_to_work: dict[Hashable, int] = {}


async def ask_model(request: Request, *, skip: int = 0) -> Reply:
    """`skip` is how many of the strictest ways are known not to help."""
    ways = _ways(request)
    if len(ways) == 1:
        return await send(request, ModelTransport())
    kind = (request.endpoint, bool(request.tools), repr(request.output_type))
    way = max(_known_to_work.get(kind, 0), skip)
    while True:
        try:
            reply = await send(ways[way], ModelTransport())
        except HttpFailure as failure:
            if ways[way] is ways[-1] or not _may_be_of_the_way(failure):
                raise
            way += 1
        else:
            if way > skip:
                _known_to_work[kind] = way
            return reply


def _may_be_of_the_way(failure: HttpFailure) -> bool:
    """OpenRouter says so with a 404, and llama.cpp with a 500."""
    if failure.status in (400, 422, 501):
        return not _OF_THE_PROMPT.search(str(failure))
    return failure.status in (404, 500) and bool(_OF_THE_WAY.search(str(failure)))


def _ways(request: Request) -> list[Request]:
    looser = partial(replace, request, stands_for=request)
    if request.tools and request.settings.get("tool_choice"):
        return [request, looser(settings={**request.settings, "tool_choice": None})]
    if request.output_type and not request.tools:
        return [request, looser(tools=[request.output_type]), looser(holds_to_type=False)]
    return [request]


T = TypeVar("T")


async def typed_value(
    request: Request, messages: Sequence[BaseMessage], reply: Reply, fit: Callable[[object], T]
) -> T:
    """`messages` led to the reply. If `fit` raises Misfit, the model is asked once more."""
    try:
        return fit(value := _value_in(reply))
    except SchemaMismatch as mismatch:
        correction = HumanMessage(f"That answer cannot be used: {mismatch}. Give it again.")
    # As plain text, since servers refuse a user's message straight after a tool call or result.
    before = messages[:-1] if isinstance(messages[-1], AIMessage) else messages
    first = AIMessage(reply.text or ("(nothing)" if value is None else json.dumps(value)))
    # With no tools in the way, a provider can hold the reply to the schema.
    again = replace(request, messages=[*before, first, correction], tools=())
    ignores_schemas = value is None and messages is request.messages
    return fit(_value_in(await ask_model(again, skip=int(ignores_schemas))))


def _value_in(reply: Reply) -> object:
    if reply.data is not None:
        return reply.data
    if reply.message and reply.message.tool_calls:  # As some providers give structured output.
        return reply.message.tool_calls[0]["args"]
    try:
        value = parse_json_markdown(
            reply.text, parser=json.loads
        )  # The default completes cut JSON.
        json.dumps(value, allow_nan=False)  # Python reads NaN, which is not JSON.
    except (ValueError, RecursionError):
        return None
    return value
