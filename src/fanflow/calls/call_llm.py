"""Calling a model."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, merge_message_runs

from fanflow.calls.journal import journaled
from fanflow.calls.models.agent import Agent, output_type_of
from fanflow.calls.models.ask import ask_model
from fanflow.calls.models.content import content_of
from fanflow.calls.models.finish_reasons import check_answer
from fanflow.calls.models.history import History, recent_turns
from fanflow.calls.models.output_type import OutputType, SchemaMismatch
from fanflow.calls.models.typed_answers import typed_value
from fanflow.calls.request import Reply, Request
from fanflow.calls.sanitize import quote_reason
from fanflow.errors import AgentError
from fanflow.state.attachments import Attachments, GivenFiles, as_files
from fanflow.state.chat import Chat, current_chat
from fanflow.state.json_values import as_json

TIMEOUT = 600.0


async def call_llm(
    agent: Agent,
    prompt: str,
    *,
    state: Mapping[str, Any] | None = None,
    timeout: float | None = TIMEOUT,
    data: Any = None,
    files: GivenFiles | None = None,
) -> dict[str, Any]:
    """Ask a model, which also sees the conversation so far in `state`.

    Returns `output_text`, with `output_data` if the Agent has an `output`. In the exit node of a
    streaming request, the chunks of an untyped answer are passed on to the flow's caller.
    """
    if not isinstance(agent, Agent):
        raise AgentError("call_llm needs an Agent", hint="for an A2A agent, use call_agent")
    output, attached = output_type_of(agent), Attachments(data=data, files=as_files(files))
    messages = messages_for(agent, prompt, state or {}, **attached)
    request = Request(
        callee=agent,
        messages=messages,
        history=History.of(messages),
        tools=agent.tools,
        output_type=output.schema if output else None,
        timeout=timeout,
        timeout_hint="give call_llm a longer `timeout`",
        streams=not output,
    )
    tool_names = [getattr(each, "name", getattr(each, "__name__", "")) for each in agent.tools]
    identity = (agent.instructions, prompt, request.output_type, tool_names)
    with _tool_loop_namespace(agent):
        return await journaled(request, identity, attached, partial(_answer, request, output))


def messages_for(
    agent: Agent,
    prompt: str,
    state: Mapping[str, Any],
    *,
    data: Any = None,
    files: GivenFiles | None = None,
) -> list[BaseMessage]:
    """Return the messages for a model: its instructions, the latest turns and the prompt.

    A chat's system text follows the agent's own. Its answer format yields to the agent's `output`.
    """
    output, chat = output_type_of(agent), current_chat.get() or Chat()
    answer_format = output.instruction if output else chat.answer_format
    instructions = filter(None, (agent.instructions, chat.system, answer_format))
    question = HumanMessage(content_of(agent, prompt, data, as_files(files)))
    # Gemma's and Mistral's chat templates reject two consecutive messages with the same role.
    return merge_message_runs(
        [*map(SystemMessage, instructions), *recent_turns(state), question], chunk_separator="\n\n"
    )


def _tool_loop_namespace(agent: Agent) -> AbstractContextManager[None]:
    """Reserve the tool loop's checkpoint namespace, even if the journal then answers the call."""
    if not agent.tools:
        return nullcontext()
    from fanflow.langgraph_private import reserved_subgraph_namespace  # Slow to import.

    return reserved_subgraph_namespace()


async def _answer(request: Request, output: OutputType | None) -> dict[str, Any]:
    messages, reply = await _first_try(request)
    if not output:
        check_answer(reply, request)
        return reply.as_result()
    try:
        # A model that is told of an omitted field, and omits it again, means its default.
        again = partial(output.validate, allows_remarks=True)
        value = await typed_value(request, messages, reply, output.validate, validate_again=again)
    except SchemaMismatch as mismatch:
        reason = quote_reason(str(mismatch), ())
        raise AgentError(
            f"the answer of {request.name} does not fit its `output`{reason}",
            code="BAD_OUTPUT",
            hint="it was asked twice: describe the fields, or use a stronger model",
        ) from None
    return {"output_text": as_json(value), "output_data": value}


async def _first_try(request: Request) -> tuple[Sequence[BaseMessage], Reply]:
    """Ask the model, running any tools that it calls. Return the messages and its last reply."""
    if not request.tools:
        return request.messages, await ask_model(request)
    from fanflow.calls.models.tool_loop import run_tools  # LangChain is slow to import.

    return await run_tools(request)
