"""A model's call of a function tool, as a request that can be recorded and replayed."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.calls.retry import usage_of_failure
from fanflow.usage import NO_USAGE, Usage

UNRECORDED = "fanflow_unrecorded"
"""In a tool's metadata, it marks one that does not reach a recording, and so always runs."""


@dataclass(frozen=True, kw_only=True)
class ToolRequest(Request):
    """`callee` is the Agent, and `messages` are its conversation up to and including this call.

    The reply's `data` is what `run` returns: a ToolMessage, a Command or a list of those.
    """

    call_id: str | None
    run: Callable[[], Awaitable[Any]]


@dataclass(frozen=True)
class RecordedPause:
    """The `data` of a replayed reply, if the tool called `interrupt` with these arguments."""

    value: Any
    response_schema: dict[str, Any] | None


class ToolTransport(Transport):
    """Runs the tool. Any calls that the tool makes count their own usage."""

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        assert isinstance(request, ToolRequest)
        return Reply("", await request.run(), usage=NO_USAGE)


def is_recorded(tool: object) -> bool:
    return not (getattr(tool, "metadata", None) or {}).get(UNRECORDED)


def usage_of_failed(request: Request, failure: BaseException) -> Usage:
    """A tool may pass on the error of a call that it made, whose usage is already counted."""
    return NO_USAGE if isinstance(request, ToolRequest) else usage_of_failure(failure)
