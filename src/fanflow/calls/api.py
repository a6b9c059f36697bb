"""Calling an A2A agent."""

import uuid
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from typing import Any

from a2a.types import Message, Role, TaskState

from fanflow.attempt import Attempt, current_attempt
from fanflow.calls import fakes
from fanflow.calls.a2a.card_search import Found
from fanflow.calls.a2a.contexts import Context, blames_context, context_with, may_refuse_context
from fanflow.calls.a2a.delivery import Delivery
from fanflow.calls.a2a.locate import Reference
from fanflow.calls.a2a.parts import text_part
from fanflow.calls.retry import HttpFailure, resending, time_limit
from fanflow.calls.send import call_span
from fanflow.errors import AgentError
from fanflow.state.merging import tagged
from fanflow.state.reading import build_agent_context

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
        return tagged(source, await call_agent_as_node(agent, build_agent_context(state)))

    return ask


async def call_agent_as_node(agent: str, text: str) -> dict[str, Any]:
    """For a node whose code is ours, so that its `timeout` is the only one that a user can set."""
    attempt = current_attempt.get()
    timeout = None if attempt and attempt.is_timed else TIMEOUT
    return await _Call(Reference(agent), text, None, None).make(timeout, "its node")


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
        self._context_id, self._task_id = context_id, task_id
        self._may_be_accepted = self._is_over = False

    async def make(self, timeout: float | None, timed: str = "call_agent") -> dict[str, Any]:
        address, attempt = self._agent.shown, self._attempt
        # Counted from the start: a node may fail on one call while another is about to send.
        attempt.sends += 1
        try:
            with ExitStack() as stack:
                stack.enter_context(
                    call_span("invoke_agent", address, {"gen_ai.agent.id": address})
                )
                context = None
                if attempt.thread_id and self._context_id is None and not self._task_id:
                    context = stack.enter_context(context_with(address, attempt))
                hint = f"give {timed} a longer `timeout`"
                async with time_limit(timeout, self._agent.name, hint) as deadline:
                    if fakes.in_force:
                        return await self._ask_stand_in()
                    return await resending(lambda: self._ask(context), deadline)
        finally:
            if not self._may_be_accepted:
                attempt.sends -= 1

    async def _ask(self, context: Context | None) -> dict[str, Any]:
        try:
            return await self._ask_at(await self._agent.locate(), context)
        finally:
            if not self._is_over:
                self._agent.forget()

    async def _ask_at(self, found: Found, context: Context | None) -> dict[str, Any]:
        """The message goes again only after the agent's address or our context was turned down."""
        while True:
            card = found.card
            delivery = self._delivery(found, context.id if context else self._context_id)
            try:
                return await self._run(delivery, context)
            except AgentError as error:
                is_absent = isinstance(error, HttpFailure) and error.is_absent
                if is_absent and found.spare and card is not found.spare:
                    found.card = found.spare
                elif context and context.id and _is_turned_down(delivery, error):
                    await context.replace()
                else:
                    raise

    def _delivery(self, found: Found, context_id: str | None) -> Delivery:
        message = Message(
            message_id=str(uuid.uuid4()),
            role=Role.ROLE_USER,
            parts=[text_part(self._text)],
            context_id=context_id,
            task_id=self._task_id,
        )
        return Delivery(found.server, found.card, message, self._send_chunk)

    async def _run(self, delivery: Delivery, context: Context | None) -> dict[str, Any]:
        try:
            return await delivery.run()
        finally:
            self._may_be_accepted, self._is_over = delivery.may_be_accepted, delivery.reply.is_over
            if context:
                await context.keep(delivery.reply.context_id)

    async def _ask_stand_in(self) -> dict[str, Any]:
        self._may_be_accepted = True
        try:
            result = await fakes.in_force[-1].answer(self._agent.text, self._text)
        except Exception:
            self._may_be_accepted = False  # So that a test can see `retries` at work.
            raise
        if self._send_chunk and result["output_text"]:
            self._send_chunk(result["output_text"])
        return result


def _is_turned_down(delivery: Delivery, error: AgentError) -> bool:
    """Whether the agent may have refused our context, and has certainly done no work."""
    if delivery.reply.status.state == TaskState.TASK_STATE_REJECTED:
        return blames_context(error)
    return not (delivery.reply.task_id or delivery.reply.messages) and may_refuse_context(error)
