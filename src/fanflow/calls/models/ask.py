"""Asking a model, in a form that its server takes, until its turn is over.

Many servers lack JSON schemas, tools, or a forced choice of tool. The prompt asks for the same
output and the reply is validated, so a request can fall back to a form without them.
"""

import re
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage

from fanflow.calls.models.finish_reasons import is_paused
from fanflow.calls.models.provider_errors import PromptTooLong
from fanflow.calls.models.transport import ModelTransport
from fanflow.calls.request import Reply, Request
from fanflow.calls.retry import HttpFailure
from fanflow.calls.send import send
from fanflow.errors import AgentError
from fanflow.log import log

MAX_PAUSES = 10

_UNSUPPORTED_FEATURE = re.compile(r"response_format|schema|grammar|\btool", re.IGNORECASE)

_known_to_work: dict[Hashable, int] = {}
"""The index of the variant that worked, for each endpoint and kind of request."""


async def ask_model(request: Request, *, skip: int = 0) -> Reply:
    """Send a request to a model, and return its reply. A turn that it pauses is sent back.

    `skip` is how many of the request's strictest variants are already known not to help.
    """
    reply = await _ask_within_context(request, skip)
    for _ in range(MAX_PAUSES):
        if not (reply.message and is_paused(reply.message)):
            return reply
        resumed = replace(request, messages=[*request.messages, reply.message], original=None)
        reply = _joined(reply, await _ask_within_context(resumed, skip))
    if reply.message and is_paused(reply.message):
        problem = f"{request.name} had not answered after pausing {MAX_PAUSES} times for its tools"
        raise AgentError(problem, hint="ask for less, or give its tools a `max_uses`")
    return reply


async def _ask_within_context(request: Request, skip: int) -> Reply:
    """Send a request, dropping the conversation's oldest turns until it fits the model."""
    history, dropped_before = request.history, request.history.dropped
    while True:
        messages = history.shorten(request.messages) if history.dropped else None
        try:
            reply = await _ask_in_supported_form(
                request.variant(messages=messages) if messages else request, skip
            )
        except PromptTooLong:
            if not history.drop_oldest():
                raise
        else:
            if history.dropped > dropped_before:
                message = "%s was not sent the oldest %d of %d earlier turns, as they do not fit"
                log.warning(message, request.name, history.dropped, history.turns)
            return reply


async def _ask_in_supported_form(request: Request, skip: int) -> Reply:
    """Send a request in the strictest variant that its server accepts."""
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


def _variants(request: Request) -> list[Request]:
    """Return the request and its fallbacks, from the strictest to the most widely supported."""
    if request.tools and request.settings.get("tool_choice"):
        return [request, request.variant(settings={**request.settings, "tool_choice": None})]
    if request.output_type and not request.tools:
        as_tool = request.variant(tools=[request.output_type])
        return [request, as_tool, request.variant(enforces_schema=False)]
    return [request]


def _may_be_unsupported(failure: HttpFailure) -> bool:
    """Return whether the failure may mean that the server lacks a feature of the request.

    OpenRouter reports that with a 404, and llama.cpp with a 500.
    """
    if failure.status in (404, 500):
        return bool(_UNSUPPORTED_FEATURE.search(str(failure)))
    return failure.status in (400, 422, 501)


def _joined(paused: Reply, rest: Reply) -> Reply:
    """Return the two parts of a paused turn as one reply, which ends as the second does."""
    first, second = (each.message or AIMessage(each.text) for each in (paused, rest))
    message = second.model_copy(update={"content": [*_blocks_of(first), *_blocks_of(second)]})
    text, usage = paused.text + rest.text, paused.usage + rest.usage
    return replace(rest, text=text, message=message, usage=usage)


def _blocks_of(message: AIMessage) -> list[Any]:
    if isinstance(message.content, list):
        return message.content
    return [{"type": "text", "text": message.content}] if message.content else []
