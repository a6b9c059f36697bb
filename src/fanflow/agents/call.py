"""Calling an A2A agent."""

import uuid
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from a2a.types import Message, Role

from fanflow.agents import stand_ins
from fanflow.agents.exchange import Exchange
from fanflow.agents.failures import resending, time_limit
from fanflow.agents.parts import text_part
from fanflow.agents.reference import Reference
from fanflow.agents.spans import call_span
from fanflow.errors import AgentError
from fanflow.graph.attempt import Attempt, current_attempt
from fanflow.graph.results import tagged
from fanflow.graph.text import build_agent_context

TIMEOUT = 120.0


async def call_agent(
    agent: str,
    text: str,
    *,
    timeout: float | None = TIMEOUT,
    headers: Mapping[str, str] | None = None,
    context_id: str | None = None,
    task_id: str | None = None,
) -> dict[str, Any]:
    """Ask an agent, given as an A2A URL, a `demo:` name or a registry id.

    Returns `output_text`, with `output_data` and `files` where the agent sent them.
    """
    return await _Call(Reference(agent, headers), text, context_id, task_id).make(timeout)


async def call_agent_auto(
    agent: str,
    text: str,
    *,
    state: Mapping[str, Any] | None = None,
    timeout: float | None = TIMEOUT,
    headers: Mapping[str, str] | None = None,
    context_id: str | None = None,
    task_id: str | None = None,
) -> dict[str, Any]:
    """`call_agent`, passing chunks on to the flow's caller if this is the exit node of a stream."""
    call = _Call(Reference(agent, headers), text, context_id, task_id, passes_chunks=True)
    return await call.make(timeout)


def create_registry_node(
    agent: str, *, source: str
) -> Callable[[Mapping[str, Any]], Awaitable[dict[str, Any]]]:
    """A node that asks an agent, and tags its answer with `source`."""

    async def ask(state: Mapping[str, Any]) -> dict[str, Any]:
        return tagged(source, await call_agent(agent, build_agent_context(state)))

    return ask


class _Call:
    """A call as its node sees it: one span, one deadline, and no second send."""

    def __init__(
        self,
        agent: Reference,
        text: str,
        context_id: str | None,
        task_id: str | None,
        *,
        passes_chunks: bool = False,
    ) -> None:
        if not isinstance(text, str):
            raise AgentError(
                f"what is sent to {agent.name} must be text, not a {type(text).__name__}",
                hint="pass a string, such as build_agent_context(state)",
            )
        self._agent = agent
        self._text = text
        self._attempt = current_attempt.get() or Attempt(node="")
        self._send_chunk = self._attempt.send_chunk if passes_chunks else None
        if context_id is None and not task_id:
            context_id = self._conversation()
        message = Message(
            message_id=str(uuid.uuid4()),
            role=Role.ROLE_USER,
            parts=[text_part(text)],
            context_id=context_id,
            task_id=task_id,
        )
        self._exchange = Exchange(message, self._send_chunk)

    async def make(self, timeout: float | None) -> dict[str, Any]:
        address = self._agent.shown
        # Counted from the start: a node may fail on one call while another is about to send.
        self._attempt.sends += 1
        try:
            with call_span("invoke_agent", address, {"gen_ai.agent.id": address}):
                hint = "give call_agent a longer `timeout`"
                async with time_limit(timeout, self._agent.name, hint) as deadline:
                    if stand_ins.in_force:
                        return await self._ask_stand_in()
                    return await resending(self._ask, deadline)
        finally:
            if not self._exchange.may_be_accepted:
                self._attempt.sends -= 1

    async def _ask(self) -> dict[str, Any]:
        try:
            return await self._exchange.run(*await self._agent.locate())
        finally:
            if not self._exchange.is_over:
                self._agent.forget()

    async def _ask_stand_in(self) -> dict[str, Any]:
        self._exchange.may_be_accepted = True
        try:
            result = await stand_ins.in_force[-1].answer(self._agent.text, self._text)
        except Exception:
            self._exchange.may_be_accepted = False  # So that a test can see `retries` at work.
            raise
        if self._send_chunk and result["output_text"]:
            self._send_chunk(result["output_text"])
        return result

    def _conversation(self) -> str | None:
        """The same in every turn and process. Branches run at once, so each has its own."""
        thread, source = self._attempt.thread_id, self._attempt.source
        name = repr((thread, *self._attempt.outer_sources, source, self._agent.shown))
        return str(uuid.uuid5(uuid.NAMESPACE_URL, name)) if thread else None
