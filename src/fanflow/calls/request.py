"""One round trip of a call: the Request, the Reply, and the Transport that delivers it."""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

from langchain_core.messages import AIMessage, BaseMessage

from fanflow.calls.a2a.remote import Remote, reference_of
from fanflow.calls.mcp.server import Mcp
from fanflow.calls.models.agent import (
    Agent,
    address_of,
    model_name,
    provider_model_name,
    provider_of,
)
from fanflow.calls.models.history import History
from fanflow.calls.rate_limits import Limit
from fanflow.urls import display_address
from fanflow.usage import UNKNOWN_CALL, Usage

OnChunk = Callable[[str], None]
Callee = str | Remote | Agent | Mcp


@dataclass(frozen=True, kw_only=True)
class Request:
    """One message to an agent, a model or an MCP server. A call may make several."""

    callee: Callee
    messages: Sequence[BaseMessage]
    data: Any = None
    files: Sequence[Mapping[str, str]] = ()
    """`data` and `files` are sent as parts to an agent. For a model, they are in `messages`."""
    tool: str | None = None
    """The MCP tool to call, with `data` as its arguments. If None, the server lists its tools."""
    is_model_tool: bool = False
    """Whether the MCP server is being used as one of an Agent's tools."""
    timeout: float | None
    timeout_hint: str
    began: float = field(default_factory=time.monotonic)
    """When the call began. All the requests of one call share its timeout."""
    streams: bool = False
    """Whether the reply's chunks go to the flow's caller, in the exit node of a stream."""
    output_type: dict[str, Any] | None = None
    """The JSON Schema that the answer must match."""
    enforces_schema: bool = True
    """Whether the provider's API is given `output_type` too. The prompt always has it."""
    history: History = field(default_factory=History)
    tools: Sequence[Any] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    auth: Mapping[str, str] = field(default_factory=dict, repr=False)
    context_id: str | None = None
    task_id: str | None = None
    is_poll_only: bool = False
    """Whether to send no message, and only poll `task_id` until it asks a question or ends."""
    original: "Request | None" = None
    """The original request, if this is another form of it for a server that refuses that."""

    @property
    def target(self) -> str:
        """The callee's name or host, safe to show or store. Several agents may share a host."""
        if isinstance(self.callee, Agent):
            return model_name(self.callee)
        if isinstance(self.callee, Mcp):
            return str(self.callee)
        return display_address(reference_of(self.callee))

    @property
    def name(self) -> str:
        """How error messages refer to the callee, such as `the model gpt-5`."""
        if isinstance(self.callee, Mcp):
            return f"the MCP server {self.target}"
        return f"the {'model' if isinstance(self.callee, Agent) else 'agent'} {self.target}"

    @property
    def is_listing(self) -> bool:
        """Whether this asks an MCP server for its list of tools."""
        return isinstance(self.callee, Mcp) and self.tool is None

    @property
    def endpoint(self) -> Hashable:
        """A key that is equal for all requests to one agent, or to one model at one address."""
        if isinstance(self.callee, Agent):
            return (
                provider_of(self.callee),
                address_of(self.callee),
                provider_model_name(self.callee),
            )
        return self.callee.server if isinstance(self.callee, Mcp) else reference_of(self.callee)

    @property
    def limit(self) -> Limit | None:
        return None if isinstance(self.callee, str | Mcp) else self.callee.limit

    def variant(self, **changes: Any) -> Self:
        """Return another form of this request, which a recording takes for the same one."""
        return replace(self, original=self.original or self, **changes)

    def with_full_timeout(self) -> Self:
        """Return a copy whose timeout starts now."""
        return replace(self, began=time.monotonic())


@dataclass(frozen=True)
class Reply:
    """A callee's answer to one Request. Recordings store its fields by name."""

    text: str
    data: Any = None
    files: Sequence[Mapping[str, str]] = ()
    message: AIMessage | None = None
    """A model's raw message, with its tool calls, reasoning and finish reason."""
    is_meant: bool = False
    """Whether to accept this as the answer without checks, even if it is empty."""
    other_keys: Mapping[str, Any] = field(default_factory=dict)
    """Further keys for the result, besides `output_text`, `output_data` and `files`."""
    usage: Usage = UNKNOWN_CALL
    seconds: float = 0
    """How long the callee took, if the reply was recorded."""

    @classmethod
    def of(cls, result: Mapping[str, Any]) -> Self:
        """Create a Reply from a result dict. This is the inverse of `as_result`."""
        rest = dict(result)
        data = None if rest.get("output_data") is None else rest.pop("output_data")
        files = rest.pop("files") if rest.get("files") else ()
        return cls(rest.pop("output_text", ""), data, files, other_keys=rest)

    def as_result(self) -> dict[str, Any]:
        """Return the dict that `call_agent`, `call_llm` and `call_tool` return."""
        data = {} if self.data is None else {"output_data": self.data}
        files = {"files": self.files} if self.files else {}
        return {"output_text": self.text, **data, **files, **self.other_keys}


class Transport(Protocol):
    """Delivers a Request to a callee, or to a fake or a recording that replaces it."""

    is_replay: bool = False
    """Whether replies come from a recording, in which case no rate limit applies."""

    async def prepare(self, request: Request) -> None:
        """Do any slow set-up, without sending anything.

        It runs before the wait for a Limit, so that it cannot bunch requests that were spaced out.
        """
        return

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        """Send the request once, and return the reply.

        An exception may carry `may_be_accepted` (see `retry.py`), and `usage` if the callee had
        already answered.
        """
