"""Asking a model in the strictest way that its server takes.

Many servers lack JSON schemas, or tools, or a forced choice of tool. The prompt asks for the same,
and the reply is checked, so each of those is only a help.
"""

from collections.abc import Hashable
from dataclasses import replace

from fanflow.calls.models.transport import ModelTransport
from fanflow.calls.request import Reply, Request
from fanflow.calls.retry import HttpFailure
from fanflow.calls.send import send

_NOT_UNDERSTOOD = (400, 422, 501)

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
            if failure.status not in _NOT_UNDERSTOOD or ways[way] is ways[-1]:
                raise
            way += 1
        else:
            if way > skip:
                _known_to_work[kind] = way
            return reply


def _ways(request: Request) -> list[Request]:
    if request.tools and request.settings.get("tool_choice"):
        return [request, replace(request, settings={**request.settings, "tool_choice": None})]
    if request.output_type and not request.tools:
        as_a_tool = replace(request, tools=[request.output_type])
        return [request, as_a_tool, replace(request, holds_to_type=False)]
    return [request]
