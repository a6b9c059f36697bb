"""A model's call of a function tool, as a request that can be recorded and replayed."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.calls.retry import usage_of_failure
from fanflow.usage import NO_USAGE, Usage

UNRECORDED = "fanflow_unrecorded"
"""The metadata key that marks a tool which is never recorded, and so runs in a replay too."""


@dataclass(frozen=True, kw_only=True)
class ToolRequest(Request):
    """A model's request to run one of its function tools.

    `callee` is the Agent, and `messages` are its conversation up to and including this call.
    The reply's `data` is what `run` returns: a ToolMessage, a Command or a list of those.
    """

    call_id: str | None
    run: Callable[[], Awaitable[Any]]


@dataclass(frozen=True)
class RecordedPause:
    """The arguments of a tool's `interrupt` call, which a replay returns as the reply's `data`."""

    value: Any
    response_schema: dict[str, Any] | None


class ToolTransport(Transport):
    """Runs a function tool. Any calls that the tool makes count their own usage."""

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        assert isinstance(request, ToolRequest)
        return Reply("", await request.run(), usage=NO_USAGE)


def is_recorded(tool: object) -> bool:
    """Return whether a tool's results are recorded and replayed."""
    return not (getattr(tool, "metadata", None) or {}).get(UNRECORDED)


def usage_of_failed_request(request: Request, failure: BaseException) -> Usage:
    """Return what a failed request used.

    A tool uses nothing itself. It may re-raise the error of its own call, which is already counted.
    """
    return NO_USAGE if isinstance(request, ToolRequest) else usage_of_failure(failure)
