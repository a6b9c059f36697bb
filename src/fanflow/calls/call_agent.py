"""Calling an A2A agent."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from langchain_core.messages import HumanMessage

from fanflow.attempt import current_attempt
from fanflow.calls.a2a.remote import Remote, reference_of
from fanflow.calls.a2a.transport import A2ATransport
from fanflow.calls.journal import journaled
from fanflow.calls.request import Request
from fanflow.calls.send import send
from fanflow.errors import AgentError
from fanflow.state.attachments import Attachments, GivenFiles, as_files
from fanflow.state.chat import current_chat
from fanflow.state.merging import tagged
from fanflow.state.reading import build_agent_context
from fanflow.urls import display_address

TIMEOUT = 120.0


async def call_agent(
    agent: str | Remote,
    text: str,
    *,
    timeout: float | None = TIMEOUT,
    headers: Mapping[str, str] | None = None,
    context_id: str | None = None,
    task_id: str | None = None,
    data: Any = None,
    files: GivenFiles | None = None,
    relay: bool = False,
) -> dict[str, Any]:
    """Ask an agent, given as an A2A URL, a `demo:` name, a registry id or a Remote.

    Returns `output_text`, with `output_data` and `files` where the agent sent them. With `relay`,
    the agent's question pauses the flow, and the caller's answer goes to the same task.
    """
    fields = {"timeout": timeout, "context_id": context_id, "task_id": task_id, "data": data}
    return await _call(agent, text, headers=headers, files=files, relay=relay, **fields)


async def call_agent_auto(
    agent: str | Remote,
    text: str,
    *,
    state: Mapping[str, Any] | None = None,
    timeout: float | None = TIMEOUT,
    headers: Mapping[str, str] | None = None,
    context_id: str | None = None,
    task_id: str | None = None,
    data: Any = None,
    files: GivenFiles | None = None,
    relay: bool = False,
) -> dict[str, Any]:
    """Call an agent as `call_agent` does, and stream its answer.

    In the exit node of a streaming request, the agent's chunks are passed on to the flow's caller.
    """
    fields = {"timeout": timeout, "context_id": context_id, "task_id": task_id, "data": data}
    return await _call(
        agent, text, headers=headers, files=files, relay=relay, streams=True, **fields
    )


def create_registry_node(
    agent: str | Remote, *, source: str
) -> Callable[[Mapping[str, Any]], Awaitable[dict[str, Any]]]:
    """Return a node function that asks an agent, and tags its answer with `source`."""

    async def ask(state: Mapping[str, Any]) -> dict[str, Any]:  # Checkpoints store this name.
        return tagged(source, await call_agent_as_node(agent, build_agent_context(state)))

    return ask


async def call_agent_as_node(agent: str | Remote, text: str, **options: Any) -> dict[str, Any]:
    """Call an agent from one of fanflow's built-in nodes.

    The node's `timeout` is the only one that a user can set there, so it replaces the default.
    """
    attempt, hint = current_attempt.get(), "give its node a longer `timeout`"
    timeout = None if attempt and attempt.has_timeout else TIMEOUT
    return await _call(agent, text, timeout=timeout, timeout_hint=hint, **options)


async def _call(
    agent: str | Remote,
    text: str,
    *,
    headers: Mapping[str, str] | None = None,
    files: GivenFiles | None = None,
    relay: bool = False,
    **fields: Any,
) -> dict[str, Any]:
    _check_arguments(agent, text)
    if (chat := current_chat.get()) and not fields.get("task_id"):  # A task has had it already.
        text = chat.as_text_with(text)
    request = Request(
        callee=agent if isinstance(agent, Remote) else agent.strip(),
        messages=[HumanMessage(text)],
        auth=headers or {},
        files=as_files(files),
        **{"timeout_hint": "give call_agent a longer `timeout`", **fields},
    )
    if relay:
        from fanflow.calls.a2a.relay import relayed  # LangGraph is slow to import.

        return await relayed(request)

    async def ask() -> dict[str, Any]:
        return (await send(request, A2ATransport())).as_result()

    attached = Attachments(data=request.data, files=list(map(dict, request.files)))
    return await journaled(request, (text, request.context_id, request.task_id), attached, ask)


def _check_arguments(agent: object, text: object) -> None:
    if not (isinstance(agent, str | Remote) and reference_of(agent)):
        raise AgentError(
            "an agent must be given as a URL, a demo: name or a registry id",
            hint="check its value where it is defined; for an Agent, use call_llm",
        )
    if not isinstance(text, str):
        raise AgentError(
            f"what is sent to the agent {display_address(reference_of(agent))} must be text, "
            f"not a {type(text).__name__}",
            hint="pass a string, such as build_agent_context(state), and any data as data=",
        )
