"""One round trip of a call: what is sent, what comes back, and what carries it."""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

from langchain_core.messages import AIMessage, BaseMessage

from fanflow.calls.a2a.remote import Remote, reference_of
from fanflow.calls.mcp.server import Mcp
from fanflow.calls.models.agent import Agent, address_of, listed_name, model_name, provider_of
from fanflow.calls.rate_limits import Limit
from fanflow.urls import display_address
from fanflow.usage import UNKNOWN_CALL, Usage

OnChunk = Callable[[str], None]
Callee = str | Remote | Agent | Mcp


@dataclass(frozen=True, kw_only=True)
class Request:
    callee: Callee
    messages: Sequence[BaseMessage]
    data: Any = None
    files: Sequence[Mapping[str, str]] = ()
    """These two are for an agent. A model has them in its messages."""
    tool: str | None = None
    """That of an MCP server, with `data` for its arguments. With none, its tools are listed."""
    is_for_a_model: bool = False
    """Whether that server is among an Agent's tools."""
    timeout: float | None
    timeout_hint: str
    began: float = field(default_factory=time.monotonic)
    """When its call did. The requests of one call share the timeout."""
    streams: bool = False
    """Whether its chunks are for the flow's caller, if this is the exit node of a stream."""
    output_type: dict[str, Any] | None = None
    """A JSON Schema."""
    holds_to_type: bool = True
    """Whether the provider is told of that too, and not only the model."""
    tools: Sequence[Any] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    auth: Mapping[str, str] = field(default_factory=dict, repr=False)
    context_id: str | None = None
    task_id: str | None = None
    only_follows: bool = False
    """Nothing is sent to that task. It is followed to its next question, or to its end."""
    stands_for: "Request | None" = None
    """The request that this asks again, in a way that more servers take."""

    @property
    def target(self) -> str:
        """The callee, safe to show or to store. It is not unique: agents may share a host."""
        if isinstance(self.callee, Agent):
            return model_name(self.callee)
        if isinstance(self.callee, Mcp):
            return str(self.callee)
        return display_address(reference_of(self.callee))

    @property
    def name(self) -> str:
        """The callee, as in a message."""
        if isinstance(self.callee, Mcp):
            return f"the MCP server {self.target}"
        return f"the {'model' if isinstance(self.callee, Agent) else 'agent'} {self.target}"

    @property
    def is_listing(self) -> bool:
        return isinstance(self.callee, Mcp) and self.tool is None

    @property
    def endpoint(self) -> Hashable:
        """The same for all requests to one agent, or to one model at one address."""
        if isinstance(self.callee, Agent):
            return provider_of(self.callee), address_of(self.callee), listed_name(self.callee)
        return self.callee.server if isinstance(self.callee, Mcp) else reference_of(self.callee)

    @property
    def limit(self) -> Limit | None:
        return None if isinstance(self.callee, str | Mcp) else self.callee.limit

    def afresh(self) -> Self:
        """With all of its timeout before it."""
        return replace(self, began=time.monotonic())


@dataclass(frozen=True)
class Reply:
    text: str
    data: Any = None
    files: Sequence[Mapping[str, str]] = ()
    message: AIMessage | None = None
    """A model's, as it came: with its tool calls, its reasoning and how it ended."""
    is_meant: bool = False
    """An answer as it stands, even if it is empty."""
    other_keys: Mapping[str, Any] = field(default_factory=dict)
    usage: Usage = UNKNOWN_CALL
    seconds: float = 0
    """How long the callee took, where that was recorded."""

    @classmethod
    def of(cls, result: Mapping[str, Any]) -> Self:
        rest = dict(result)
        data = None if rest.get("output_data") is None else rest.pop("output_data")
        files = rest.pop("files") if rest.get("files") else ()
        return cls(rest.pop("output_text", ""), data, files, other_keys=rest)

    def as_result(self) -> dict[str, Any]:
        """As `call_agent` and `call_llm` return it."""
        data = {} if self.data is None else {"output_data": self.data}
        files = {"files": self.files} if self.files else {}
        return {"output_text": self.text, **data, **files, **self.other_keys}


class Transport(Protocol):
    is_replay: bool = False
    """Then nobody is asked, so no rate limit applies."""

    async def prepare(self, request: Request) -> None:
        """Slow work that sends nothing. Done later, it would bunch requests that a Limit spaced."""
        return

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        """What it raises says whether the request may have been accepted: see `retry`.

        That may also have a `usage`, if the callee had answered.
        """
