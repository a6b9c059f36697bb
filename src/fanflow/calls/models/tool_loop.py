"""A model with tools: LangChain's agent loop, with one request through `send` for each round."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool, Tool, tool
from langgraph.constants import CONFIG_KEY_CHECKPOINTER

from fanflow.calls.mcp.for_models import tools_of
from fanflow.calls.mcp.server import Mcp
from fanflow.calls.models.endings import reply_of
from fanflow.calls.models.fallbacks import ask_model
from fanflow.calls.models.pauses import run_pausable
from fanflow.calls.request import Reply, Request
from fanflow.calls.send import in_time
from fanflow.errors import AgentError
from fanflow.threads import in_thread

MOST_ROUNDS = 25


async def run_tools(
    request: Request, *, middleware: Sequence[Any] = (), stores_each_round: bool = False
) -> tuple[list[BaseMessage], Reply]:
    """All that was said, and the last reply."""
    servers = [each for each in request.tools if isinstance(each, Mcp)]
    tools = [_in_own_thread(each) for each in request.tools if not isinstance(each, Mcp)]
    tools += await tools_of(servers, request, [getattr(each, "name", "") for each in tools])
    model: Any = _Rounds(request)
    loop = create_agent(
        model,
        tools,
        middleware=middleware,
        response_format=ToolStrategy(request.output_type) if request.output_type else None,
    )
    saver = ensure_config()["configurable"].get(CONFIG_KEY_CHECKPOINTER)
    start: Any = {"messages": request.messages}
    async with in_time(request):
        if saver and not stores_each_round:
            end = await run_pausable(loop, request, saver)
        else:
            end = await loop.ainvoke(start, durability="sync" if saver else None)
    messages, last = end["messages"], end["messages"][-1]
    if (typed := end.get("structured_response")) is not None:
        return messages, Reply("", typed)
    if not isinstance(last, AIMessage):
        return messages, Reply(str(last.text))  # That of a tool with `return_direct`.
    return messages, model.replies[-1] if model.replies else reply_of(last, request)


@dataclass(frozen=True)
class _Rounds:
    """What the loop takes for its model. As a BaseChatModel it would be traced as a second one."""

    request: Request
    replies: list[Reply] = field(default_factory=list)

    def bind_tools(self, tools: Sequence[Any] = (), **settings: Any) -> "_Rounds":
        return replace(self, request=replace(self.request, tools=tools, settings=settings))

    bind = bind_tools

    async def ainvoke(self, messages: Sequence[BaseMessage]) -> AIMessage:
        if len(self.replies) >= MOST_ROUNDS:
            raise AgentError(
                f"the model had not answered after {MOST_ROUNDS} rounds of tool calls",
                hint="tell it in its instructions when to stop",
            )
        reply = await ask_model(replace(self.request, messages=messages))
        self.replies.append(reply)
        return reply.message or AIMessage(reply.text)


def _in_own_thread(given: Any) -> Any:
    """LangChain runs a blocking tool in the loop's small pool, where it holds up all else."""
    given = given if isinstance(given, BaseTool | dict) else tool(given)
    if isinstance(given, StructuredTool | Tool):
        blocks = given.coroutine is None
    else:  # A dict is a tool that the provider runs.
        blocks = isinstance(given, BaseTool) and type(given)._arun is BaseTool._arun
    return (
        given.model_copy(update={"ainvoke": partial(in_thread, given.invoke)}) if blocks else given
    )
