"""What a node's `runner` and budgets add to LangChain's agent loop.

Counting a run's tool calls, across its branches and its resumes.

The counts are shared in memory, and saved as a note of the conversation.
"""

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.tools.tool_node import ToolCallRequest
from langchain_core.messages import AIMessage, HumanMessage, ToolCall, ToolMessage
from langgraph.config import get_config

from fanflow.attempt import current_attempt
from fanflow.errors import AgentError
from fanflow.graphfile.format.fields import Defaults, FileNode, tool_id
from fanflow.graphfile.runtime.approval import refusal

LEDGER = "__fanflow_ledger"


def limits_on(tool: str, node: FileNode, defaults: Defaults) -> dict[str, int]:
    """The budgets that a call to this tool draws on, by name."""
    own = {tool_id(name): most for name, most in node.guardrails.tool_call_budget.items()}
    limits = {
        "max_total_tool_calls": defaults.max_total_tool_calls,
        "max_web_search_calls": defaults.max_web_search_calls if tool == "web_search" else None,
        f"the budget of {node.id} for {tool}": own.get(tool),
    }
    return {name: most for name, most in limits.items() if most is not None}


class Ledger:
    """One for each time that a run is started or resumed."""

    def __init__(self) -> None:
        self._spent: Counter[str] | None = None
        self._lock = asyncio.Lock()

    @staticmethod
    def current() -> "Ledger":
        ledger: Ledger = get_config()["configurable"][LEDGER]
        return ledger

    async def charge(self, run_id: str, limits: Mapping[str, int]) -> str | None:
        """Count one call, or else name the budget that does not allow it."""
        if not limits:
            return None
        attempt = current_attempt.get()
        notes, note = attempt and attempt.notes, f"spent_{run_id}"
        async with self._lock:
            if self._spent is None:
                self._spent = Counter(await notes.read(note) if notes else None)
            if spent := [name for name, most in limits.items() if self._spent[name] >= most]:
                return spent[0]
            self._spent.update(limits.keys())
            if notes:
                await notes.write(note, dict(self._spent))
        return None


CallModel = Callable[[ModelRequest], Awaitable[ModelResponse]]


class ForcedTool(AgentMiddleware):
    """The first reply must call the tool. Not every provider enforces that, so it is checked."""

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
            if any(call["name"] == name for call in _calls_in(response)):
                return response
        raise AgentError(
            f'the model of node "{self._node}" was told twice to call {self._tool}, and did not',
            hint="use a model that can call tools, or drop force_tool",
        )


class DottedNames(AgentMiddleware):
    """A prompt says `web.search`, so a model may call the tool by that name too."""

    async def awrap_model_call(self, request: ModelRequest, handler: CallModel) -> ModelResponse:
        response = await handler(request)
        for call in _calls_in(response):
            call["name"] = tool_id(call["name"])
        return response


class Approval(AgentMiddleware):
    """One question covers all the calls of a reply. A refusal goes back to the model."""

    def __init__(self, node: str, tools: Collection[str]) -> None:
        self._node = node
        self._tools = tools

    async def aafter_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        reply = next(each for each in reversed(state["messages"]) if isinstance(each, AIMessage))
        calls = [call for call in reply.tool_calls if call["name"] in self._tools]
        plan = "\n".join(
            f"  {c['name']} {json.dumps(c['args'], ensure_ascii=False)}" for c in calls
        )
        if calls and (answer := refusal(f'"{self._node}" wants to call:\n{plan}\nAllow it?')):
            return {"messages": [_not_run(call, f"the person said: {answer}") for call in calls]}
        return None


class Budgets(AgentMiddleware):
    def __init__(self, node: FileNode, defaults: Defaults, run_id: str) -> None:
        self._node = node
        self._defaults = defaults
        self._run_id = run_id

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        limits = limits_on(request.tool.name, self._node, self._defaults) if request.tool else {}
        if spent := await Ledger.current().charge(self._run_id, limits):
            return _not_run(request.tool_call, f"{spent} is used up. Answer with what you have.")
        return await handler(request)


def _calls_in(response: ModelResponse) -> list[ToolCall]:
    return [call for each in response.result for call in getattr(each, "tool_calls", ())]


def _not_run(call: ToolCall, reason: str) -> ToolMessage:
    text = f"The tool was not run, as {reason}"
    return ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error")
