"""One round trip of a call: what is sent, what comes back, and what carries it."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from langchain_core.messages import AIMessage, BaseMessage

from fanflow.calls.models.agent import Agent, model_name
from fanflow.urls import without_secrets

OnChunk = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class Request:
    callee: str | Agent
    """An agent's reference, or a model."""
    messages: Sequence[BaseMessage]
    timeout: float | None
    timeout_hint: str
    began: float = field(default_factory=time.monotonic)
    """When its call did. The requests of one call share the timeout."""
    streams: bool = False
    """Whether its chunks are for the flow's caller, if this is the exit node of a stream."""
    output_type: dict[str, Any] | None = None
    """A JSON Schema."""
    tools: Sequence[Any] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    auth: Mapping[str, str] = field(default_factory=dict, repr=False)
    context_id: str | None = None
    task_id: str | None = None

    @property
    def target(self) -> str:
        """The callee, fit for a span."""
        callee = self.callee
        return without_secrets(callee) if isinstance(callee, str) else model_name(callee)

    @property
    def name(self) -> str:
        """The callee, as in a message."""
        return f"the {'agent' if isinstance(self.callee, str) else 'model'} {self.target}"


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
    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        """What it raises says whether the request may have been accepted: see `retry`."""
