"""Running a model with tools: LangChain's agent loop, with one `send` for each round.

A tool may pause the loop with `interrupt`. The loop is then stored, so that the answer reaches the
same tool call when the node resumes.
"""

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain.tools.tool_node import ToolCallRequest
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool, StructuredTool, Tool, tool
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from fanflow.calls.function_tools import RecordedPause, ToolRequest, is_recorded
from fanflow.calls.mcp.langchain_tools import McpTool, tools_of
from fanflow.calls.mcp.server import Mcp
from fanflow.calls.models.ask import ask_model
from fanflow.calls.models.finish_reasons import reply_of
from fanflow.calls.request import Reply, Request
from fanflow.calls.retry import HttpFailure
from fanflow.calls.send import request_deadline, send_to_tool
from fanflow.errors import AgentError
from fanflow.langgraph_private import INTERRUPT, config_with_saver, preset_answers, saver_of
from fanflow.log import log
from fanflow.state.json_values import to_jsonable
from fanflow.threads import in_thread
from fanflow.usage import Meter, Usage

MAX_ROUNDS = 25

# How OpenAI, Anthropic and Gemini say which tool's schema they refuse.
_BLAMED_TOOL = re.compile(
    r"schema for (?:function|tool) \W?([\w-]+)|tools\.(\d+)\.[\w.]*input_schema"
    r"|function_declarations\[(\d+)"
)

_ToolHandler = Callable[[ToolCallRequest], Awaitable[Any]]


async def run_tools(
    request: Request, *, middleware: Sequence[Any] = (), stores_each_round: bool = False
) -> tuple[list[BaseMessage], Reply]:
    """Run the tool loop, and return all its messages and the model's last reply.

    By default the loop is checkpointed only if it stops partway. With `stores_each_round`, it is
    checkpointed after every round.
    """
    servers = [each for each in request.tools if isinstance(each, Mcp)]
    tools = [_in_own_thread(each) for each in request.tools if not isinstance(each, Mcp)]
    async with tools_of(servers, request, [getattr(each, "name", "") for each in tools]) as more:
        return await _run_loop(request, [*tools, *more], middleware, stores_each_round)


async def _run_loop(
    request: Request, tools: Sequence[Any], middleware: Sequence[Any], stores_each_round: bool
) -> tuple[list[BaseMessage], Reply]:
    model: Any = _LoopModel(request)
    loop = create_agent(
        model,
        tools,
        # Ours is innermost, so that the caller's tool budgets also apply to replayed calls.
        middleware=[*middleware, _ToolRequestMiddleware(request)],
        response_format=ToolStrategy(request.output_type) if request.output_type else None,
    )
    saver = saver_of(ensure_config(), None)
    start: Any = {"messages": request.messages}
    async with request_deadline(request):
        if saver and not stores_each_round:
            final_state = await _run_pausable(loop, request, saver)
        else:
            final_state = await loop.ainvoke(start, durability="sync" if saver else None)
    messages, last = final_state["messages"], final_state["messages"][-1]
    if (typed := final_state.get("structured_response")) is not None:
        return messages, Reply("", typed)
    if not isinstance(last, AIMessage):
        return messages, Reply(str(last.text))  # The result of a tool with `return_direct`.
    return messages, model.replies[-1] if model.replies else reply_of(last, request)


async def _run_pausable(loop: Any, request: Request, saver: BaseCheckpointSaver[Any]) -> Any:
    """Run a tool loop, storing it only if it stops partway: a result may not be serializable."""

    async def own_checkpoint(config: RunnableConfig) -> CheckpointTuple | None:
        # Only the first read is the loop's own. Later ones are for graphs inside its tools.
        vars(view)["aget_tuple"] = saver.aget_tuple
        stored = await saver.aget_tuple(config)
        return stored if stored and _is_checkpoint_of(request, stored) else None

    view = copy(saver)
    vars(view)["aget_tuple"] = own_checkpoint
    config = config_with_saver(view)
    return await loop.ainvoke({"messages": request.messages}, config, durability="exit")


def _is_checkpoint_of(request: Request, stored: CheckpointTuple) -> bool:
    """Return whether a stored tool loop began with this request's messages.

    LangGraph gives a node's Nth subgraph the Nth checkpoint, even if its input has changed.
    """
    stored_texts = [each.text for each in stored.checkpoint["channel_values"].get("messages", ())]
    if stored_texts[: len(request.messages)] == [each.text for each in request.messages]:
        return True
    if any(channel == INTERRUPT for _, channel, _ in stored.pending_writes or ()):
        cause = "its prompt or instructions have changed since it paused"
        log.warning("the call to %s starts over, as %s", request.name, cause)
    return False


@dataclass(frozen=True)
class _LoopModel:
    """The model that LangChain's loop calls. It sends each round through `ask_model`.

    It is not a BaseChatModel, because traces would then show each round as two model calls.
    """

    request: Request
    replies: list[Reply] = field(default_factory=list)
    refused_tools: set[str] = field(default_factory=set)

    def bind_tools(self, tools: Sequence[Any] = (), **settings: Any) -> "_LoopModel":
        return replace(self, request=replace(self.request, tools=tools, settings=settings))

    bind = bind_tools

    async def ainvoke(self, messages: Sequence[BaseMessage]) -> AIMessage:
        if len(self.replies) >= MAX_ROUNDS:
            raise AgentError(
                f"the model had not answered after {MAX_ROUNDS} rounds of tool calls",
                hint="tell it in its instructions when to stop",
            )
        reply = await self._ask(replace(self.request, messages=messages))
        self.replies.append(reply)
        return reply.message or AIMessage(reply.text)

    async def _ask(self, request: Request) -> Reply:
        """Ask the model, leaving out each MCP tool whose schema its provider refuses."""
        while True:
            tools = [t for t in request.tools if getattr(t, "name", None) not in self.refused_tools]
            try:
                return await ask_model(request.variant(tools=tools))
            except HttpFailure as failure:
                if not isinstance(tool := _tool_blamed_in(failure, tools), McpTool):
                    raise
            tool.warn_of_schema(f"was refused by {request.name}")
            self.refused_tools.add(tool.name)


def _tool_blamed_in(failure: HttpFailure, tools: Sequence[Any]) -> object:
    """Return the tool that a refusal names, by its name or its index, or None."""
    if not (failure.status in (400, 422) and (blamed := _BLAMED_TOOL.search(str(failure)))):
        return None
    name, index = blamed[1], blamed[2] or blamed[3]
    named = (t for n, t in enumerate(tools) if str(n) == index or getattr(t, "name", "") == name)
    return next(named, None)


class _ToolRequestMiddleware(AgentMiddleware):
    """Sends each call of a function tool as a request, so that a recording can answer it."""

    def __init__(self, request: Request) -> None:
        self._request = request

    async def awrap_tool_call(self, request: ToolCallRequest, handler: _ToolHandler) -> Any:
        if not (request.tool and is_recorded(request.tool)):
            return await handler(request)
        answers: list[Any] = []
        while True:
            reply = await send_to_tool(self._request_for(request, handler, answers))
            if not isinstance(pause := reply.data, RecordedPause):
                _add_usage(reply.usage)
                return reply.data
            try:
                answers = [*answers, interrupt(pause.value, response_schema=pause.response_schema)]
            except GraphInterrupt:
                _add_usage(reply.usage)
                raise

    def _request_for(
        self, call: ToolCallRequest, handler: _ToolHandler, answers: list[Any]
    ) -> ToolRequest:
        """Return the request for a tool call.

        A tool may have state, so the request includes the call's position in the conversation.
        """
        messages, tool_call = call.state["messages"], call.tool_call
        calls = [each for message in messages for each in getattr(message, "tool_calls", ())]
        position = {each["id"]: index for index, each in enumerate(calls)}.get(tool_call["id"])
        identity = [position, tool_call["name"], tool_call["args"], *answers]
        return ToolRequest(
            callee=self._request.callee,
            messages=[*messages, HumanMessage(json.dumps(identity, default=to_jsonable))],
            tool=tool_call["name"],
            timeout=self._request.timeout,
            timeout_hint=self._request.timeout_hint,
            call_id=tool_call["id"],
            run=partial(_run_tool, call, handler, answers),
        )


async def _run_tool(call: ToolCallRequest, handler: _ToolHandler, answers: list[Any]) -> Any:
    """Run a tool, making its `interrupt` calls return the `answers` to its replayed pauses."""
    if answers:
        preset_answers(call.runtime.config, answers)
    return await handler(call)


def _add_usage(usage: Usage) -> None:
    if usage.calls:
        Meter.within_current().add(usage)


def _in_own_thread(given: Any) -> Any:
    """Return the tool, changed to run in its own thread if it is blocking.

    LangChain would run it in the event loop's small thread pool, where it delays all other work.
    """
    given = given if isinstance(given, BaseTool | dict) else tool(given)
    if isinstance(given, StructuredTool | Tool):
        blocks = given.coroutine is None
    else:  # A dict is a tool that the provider runs.
        blocks = isinstance(given, BaseTool) and type(given)._arun is BaseTool._arun
    return (
        given.model_copy(update={"ainvoke": partial(in_thread, given.invoke)}) if blocks else given
    )
