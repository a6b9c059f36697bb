"""Calling an A2A agent."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from langchain_core.messages import HumanMessage

from fanflow.attempt import current_attempt
from fanflow.calls.a2a.transport import A2ATransport
from fanflow.calls.request import Request
from fanflow.calls.send import send
from fanflow.errors import AgentError
from fanflow.state.merging import tagged
from fanflow.state.reading import build_agent_context
from fanflow.urls import without_secrets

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
    return await _call(agent, text, timeout, headers, context_id=context_id, task_id=task_id)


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
    ids = {"context_id": context_id, "task_id": task_id}
    return await _call(agent, text, timeout, headers, streams=True, **ids)


def create_registry_node(
    agent: str, *, source: str
) -> Callable[[Mapping[str, Any]], Awaitable[dict[str, Any]]]:
    """A node that asks an agent, and tags its answer with `source`."""

    async def ask(state: Mapping[str, Any]) -> dict[str, Any]:  # Stored chains name this function.
        return tagged(source, await call_agent_as_node(agent, build_agent_context(state)))

    return ask


async def call_agent_as_node(agent: str, text: str) -> dict[str, Any]:
    """For a node whose code is ours, so that its `timeout` is the only one that a user can set."""
    attempt = current_attempt.get()
    timeout = None if attempt and attempt.is_timed else TIMEOUT
    return await _call(agent, text, timeout, None, timeout_hint="give its node a longer `timeout`")


async def _call(
    agent: str, text: str, timeout: float | None, headers: Mapping[str, str] | None, **more: Any
) -> dict[str, Any]:
    if not isinstance(agent, str) or not agent.strip():
        raise AgentError(
            "an agent must be given as a URL, a demo: name or a registry id",
            hint="check its value in app/config.py; for an Agent, use call_llm",
        )
    if not isinstance(text, str):
        raise AgentError(
            f"what is sent to the agent {without_secrets(agent.strip())} must be text, "
            f"not a {type(text).__name__}",
            hint="pass a string, such as build_agent_context(state)",
        )
    more.setdefault("timeout_hint", "give call_agent a longer `timeout`")
    messages = [HumanMessage(text)]
    request = Request(
        callee=agent.strip(), messages=messages, timeout=timeout, auth=headers or {}, **more
    )
    return (await send(request, A2ATransport())).as_result()
