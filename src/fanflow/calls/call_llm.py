"""Calling a model."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, merge_message_runs

from fanflow.calls.models.agent import Agent
from fanflow.calls.models.endings import check_answer
from fanflow.calls.models.transport import ModelTransport
from fanflow.calls.request import Request
from fanflow.calls.send import send
from fanflow.errors import AgentError
from fanflow.state.reading import earlier_runs

TIMEOUT = 600.0
MOST_RUNS = 10


async def call_llm(
    agent: Agent,
    prompt: str,
    *,
    state: Mapping[str, Any] | None = None,
    timeout: float | None = TIMEOUT,
) -> dict[str, Any]:
    """Ask a model, which also sees the conversation so far in `state`. Returns `output_text`.

    In the exit node of a streaming request, its chunks are passed on to the flow's caller.
    """
    if not isinstance(agent, Agent):
        raise AgentError("call_llm needs an Agent", hint="for an A2A agent, use call_agent")
    request = Request(
        callee=agent,
        messages=messages_for(agent, prompt, state or {}),
        tools=agent.tools,
        timeout=timeout,
        timeout_hint="give call_llm a longer `timeout`",
        streams=True,
    )
    if agent.tools:
        from fanflow.calls.models.tool_loop import run_tools  # It imports all of LangChain.

        _, reply = await run_tools(request)
    else:
        reply = await send(request, ModelTransport())
    check_answer(reply, request)
    return reply.as_result()


def messages_for(agent: Agent, prompt: str, state: Mapping[str, Any]) -> list[BaseMessage]:
    """Only the latest runs are shown, so that a long conversation does not outgrow the model."""
    history = earlier_runs(state)
    starts = [index for index, each in enumerate(history) if isinstance(each, HumanMessage)]
    recent = history[starts[-MOST_RUNS:][0] :] if starts else []
    instructions = [SystemMessage(agent.instructions)] if agent.instructions else []
    # Gemma's and Mistral's templates refuse two messages in a row from one side.
    return merge_message_runs(
        [*instructions, *recent, HumanMessage(prompt)], chunk_separator="\n\n"
    )
