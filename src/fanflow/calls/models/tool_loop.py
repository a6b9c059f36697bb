"""A model with tools: LangChain's agent loop, with our errors and a bound."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.structured_output import StructuredOutputError
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool, StructuredTool, Tool, tool
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.errors import GraphBubbleUp
from langgraph.pregel import Pregel

from fanflow.calls.models.agent import Agent, Model
from fanflow.calls.models.thinking import AnswerChunks
from fanflow.errors import AgentError
from fanflow.threads import in_thread

MOST_MODEL_CALLS = 25


def tool_loop(
    model: Model, *, tools: Sequence[Any] = (), middleware: Sequence[Any] = (), **options: Any
) -> Pregel[Any]:
    """`create_agent`, for one run, in which the model's errors are ours and the tools' are not."""
    options.setdefault("checkpointer", False)
    tools = [_in_own_thread(_as_tool(each)) for each in tools]
    return create_agent(model.chat, tools, middleware=[*middleware, _Guard(model)], **options)


def _as_tool(given: Any) -> Any:
    """A dict is a tool that the provider runs."""
    return given if isinstance(given, BaseTool | dict) else tool(given)


def _pausing_the_node(given: Any) -> Any:
    """This loop is not stored, so a pause of its own would be a new one each time that it ran."""
    node = ensure_config()["configurable"] | {CONFIG_KEY_CHECKPOINTER: None}

    async def run(call: Any, config: RunnableConfig) -> Any:
        return await given.ainvoke(call, {**config, "configurable": node})

    return given.model_copy(update={"ainvoke": run}) if isinstance(given, BaseTool) else given


def _in_own_thread(given: Any) -> Any:
    """LangChain runs a blocking tool in the loop's small pool, where it holds up all else."""
    if isinstance(given, StructuredTool | Tool):
        blocks = given.coroutine is None
    else:
        blocks = isinstance(given, BaseTool) and type(given)._arun is BaseTool._arun
    if not blocks or "ainvoke" in vars(given):
        return given
    return given.model_copy(update={"ainvoke": partial(in_thread, given.invoke)})


async def answer_with_tools(
    agent: Agent,
    model: Model,
    messages: list[BaseMessage],
    send_chunk: Callable[[str], None] | None,
) -> BaseMessage:
    tools = [_pausing_the_node(_in_own_thread(_as_tool(each))) for each in agent.tools]
    loop = tool_loop(model, tools=tools, system_prompt=agent.instructions or None)
    modes: Any = ["values", "messages"] if send_chunk else ["values"]
    item: Any
    reply = None
    async for mode, item in loop.astream({"messages": messages}, stream_mode=modes):
        if mode == "values":
            messages, reply = item["messages"], send_chunk and AnswerChunks(send_chunk)
        elif reply and isinstance(item[0], AIMessage):
            reply.add(str(item[0].text))
    return messages[-1]


class _Guard(AgentMiddleware):
    def __init__(self, model: Model) -> None:
        self._model = model
        self._calls = 0

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        self._calls += 1
        if self._calls > MOST_MODEL_CALLS:
            raise AgentError(
                f"the model had not answered after {MOST_MODEL_CALLS} rounds of tool calls",
                hint="tell it in its instructions when to stop",
            )
        with self._model.translating(but=(StructuredOutputError, GraphBubbleUp)):
            response = await handler(request)
        self._model.check_ending(response.result[0], is_typed=bool(request.response_format))
        return response
