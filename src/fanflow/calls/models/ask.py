"""Asking a model in the strictest way that its server takes.

Many servers lack JSON schemas, or tools, or a forced choice of tool. The prompt asks for the same,
and the reply is checked, so each of those is only a help.
"""

import re
from collections.abc import Hashable
from dataclasses import replace
from functools import partial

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
