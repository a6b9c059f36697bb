"""Asking a model, with fallbacks for what its server lacks, and reading a typed answer.

Many servers lack JSON schemas, tools, or a forced choice of tool. The prompt asks for the same
output and the reply is validated, so a request can fall back to a form without them.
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

_UNSUPPORTED_FEATURE = re.compile(r"response_format|schema|grammar|\btool", re.IGNORECASE)
_PROMPT_TOO_LONG = re.compile(r"(too|so) long|context (length|window)", re.IGNORECASE)

T = TypeVar("T")

_known_to_work: dict[Hashable, int] = {}
"""The index of the variant that worked, for each endpoint and kind of request."""


async def ask_model(request: Request, *, skip: int = 0) -> Reply:
    """Send a request to a model, in the strictest variant that its server accepts.

    `skip` is how many of the strictest variants are already known not to help.
    """
    variants = _variants(request)
    if len(variants) == 1:
        return await send(request, ModelTransport())
    cache_key = (request.endpoint, bool(request.tools), repr(request.output_type))
    index = max(_known_to_work.get(cache_key, 0), skip)
    while True:
        try:
            reply = await send(variants[index], ModelTransport())
        except HttpFailure as failure:
            if variants[index] is variants[-1] or not _may_be_unsupported(failure):
                raise
            index += 1
        else:
            if index > skip:
                _known_to_work[cache_key] = index
            return reply


async def typed_value(
    request: Request, messages: Sequence[BaseMessage], reply: Reply, validate: Callable[[object], T]
) -> T:
    """Return the validated value in `reply`, which is the model's answer to `messages`.

    If `validate` raises SchemaMismatch, the model is told why and asked once more.
    """
    try:
        return validate(value := _value_in(reply))
    except SchemaMismatch as mismatch:
        correction = HumanMessage(f"That answer cannot be used: {mismatch}. Give it again.")
    # The first answer is replayed as plain text, because servers reject a user message that comes
    # straight after a tool call or result.
    before = messages[:-1] if isinstance(messages[-1], AIMessage) else messages
    first_answer = AIMessage(reply.text or ("(nothing)" if value is None else json.dumps(value)))
    # Without tools, a provider can enforce the schema.
    retry = replace(request, messages=[*before, first_answer, correction], tools=())
    ignores_schemas = value is None and messages is request.messages
    return validate(_value_in(await ask_model(retry, skip=int(ignores_schemas))))


def _variants(request: Request) -> list[Request]:
    """Return the request and its fallbacks, from the strictest to the most widely supported."""
    fallback = partial(replace, request, original=request)
    if request.tools and request.settings.get("tool_choice"):
        return [request, fallback(settings={**request.settings, "tool_choice": None})]
    if request.output_type and not request.tools:
        return [request, fallback(tools=[request.output_type]), fallback(enforces_schema=False)]
    return [request]


def _may_be_unsupported(failure: HttpFailure) -> bool:
    """Return whether the failure may mean that the server lacks a feature of the request.

    OpenRouter reports that with a 404, and llama.cpp with a 500.
    """
    if failure.status in (400, 422, 501):
        return not _PROMPT_TOO_LONG.search(str(failure))
    return failure.status in (404, 500) and bool(_UNSUPPORTED_FEATURE.search(str(failure)))


def _value_in(reply: Reply) -> object:
    """Return the JSON value in a reply, or None if it has none."""
    if reply.data is not None:
        return reply.data
    if reply.message and reply.message.tool_calls:  # Some providers answer with a tool call.
        return reply.message.tool_calls[0]["args"]
    try:
        # The default parser would complete truncated JSON.
        value = parse_json_markdown(reply.text, parser=json.loads)
        json.dumps(value, allow_nan=False)  # Python reads NaN, which is not JSON.
    except (ValueError, RecursionError):
        return None
    return value
