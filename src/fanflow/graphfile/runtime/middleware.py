"""Middleware for LangChain's agent loop: forced tools, approval, and budgets of tool calls."""

import json
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.tools.tool_node import ToolCallRequest
from langchain_core.messages import AIMessage, HumanMessage, ToolCall, ToolMessage

from fanflow.errors import AgentError
from fanflow.graphfile.format.fields import Defaults, FileNode, tool_id
from fanflow.graphfile.runtime.approval import ask_approval
from fanflow.graphfile.runtime.tool_budgets import ToolCallCounter, tool_budgets_for

CallModel = Callable[[ModelRequest], Awaitable[ModelResponse]]


class ForcedTool(AgentMiddleware):
    """Makes the model's first reply call the node's `force_tool`.

    Not every provider enforces `tool_choice`, so the reply is checked, and asked for once more.
    """

    def __init__(self, node: str, tool: str) -> None:
        self._node = node
        self._tool = tool

    async def awrap_model_call(self, request: ModelRequest, handler: CallModel) -> ModelResponse:
        if not isinstance(request.messages[-1], HumanMessage):
            return await handler(request)
        name = tool_id(self._tool)
        tools = [tool for tool in request.tools if getattr(tool, "name", None) == name]
        request = request.override(tools=tools, tool_choice=name, response_format=None)
        *earlier, prompt = request.messages
        reminded = [*earlier, HumanMessage(f"{prompt.text}\n\nCall the tool {name} now.")]
        for messages in (request.messages, reminded):
            response = await handler(request.override(messages=messages))
            if any(call["name"] == name for call in _tool_calls_in(response)):
                return response
        raise AgentError(
            f'the model of node "{self._node}" was told twice to call {self._tool}, and did not',
            hint="use a model that can call tools, or drop force_tool",
        )


class DottedToolNames(AgentMiddleware):
    """Lets a model call `web_search` as `web.search`, the name that a prompt may use."""

    async def awrap_model_call(self, request: ModelRequest, handler: CallModel) -> ModelResponse:
        response = await handler(request)
        for call in _tool_calls_in(response):
            call["name"] = tool_id(call["name"])
        return response


class Approval(AgentMiddleware):
    """Asks a person to approve a reply's tool calls, all in one question.

    A refusal goes back to the model. Checkpoints store this class's name, so it cannot change.
    """

    def __init__(self, node: str, tools: Collection[str]) -> None:
        self._node = node
        self._tools = tools

    async def aafter_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        reply = next(each for each in reversed(state["messages"]) if isinstance(each, AIMessage))
        calls = [call for call in reply.tool_calls if call["name"] in self._tools]
        plan = "\n".join(
            f"  {c['name']} {json.dumps(c['args'], ensure_ascii=False)}" for c in calls
        )
        question = f'"{self._node}" wants to call:\n{plan}\nAllow it?'
        if calls and (refusal := ask_approval(question)):
            reason = f"the person said: {refusal}"
            return {"messages": [_not_run_message(call, reason) for call in calls]}
        return None


class ToolCallBudgets(AgentMiddleware):
    """Refuses a tool call once one of its budgets is used up, and tells the model so."""

    def __init__(self, node: FileNode, defaults: Defaults, run_id: str) -> None:
        self._node = node
        self._defaults = defaults
        self._run_id = run_id

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        tool = request.tool
        budgets = tool_budgets_for(tool.name, self._node, self._defaults) if tool else {}
        if exhausted := await ToolCallCounter.current().count_call(self._run_id, budgets):
            reason = f"{exhausted} is used up. Answer with what you have."
            return _not_run_message(request.tool_call, reason)
        return await handler(request)


def _tool_calls_in(response: ModelResponse) -> list[ToolCall]:
    return [call for each in response.result for call in getattr(each, "tool_calls", ())]


def _not_run_message(call: ToolCall, reason: str) -> ToolMessage:
    text = f"The tool was not run, as {reason}"
    return ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error")
