"""A model with tools: LangChain's agent loop, with our errors and a bound."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.structured_output import StructuredOutputError
from langchain_core.messages import AIMessage, BaseMessage
from langgraph.errors import GraphBubbleUp
from langgraph.pregel import Pregel

from fanflow.agents.llm import Agent, Model
from fanflow.errors import AgentError

MOST_MODEL_CALLS = 25


def tool_loop(model: Model, *, middleware: Sequence[Any] = (), **options: Any) -> Pregel[Any]:
    """`create_agent`, for one run, in which the model's errors are ours and the tools' are not."""
    options.setdefault("checkpointer", False)
    return create_agent(model.chat, middleware=[*middleware, _Guard(model)], **options)


async def answer_with_tools(
    agent: Agent,
    model: Model,
    messages: list[BaseMessage],
    send_chunk: Callable[[str], None] | None,
) -> BaseMessage:
    loop = tool_loop(model, tools=agent.tools, system_prompt=agent.instructions or None)
    modes: Any = ["values", "messages"] if send_chunk else ["values"]
    item: Any
    async for mode, item in loop.astream({"messages": messages}, stream_mode=modes):
        if mode == "values":
            messages = item["messages"]
        elif send_chunk and isinstance(item[0], AIMessage) and item[0].text:
            send_chunk(str(item[0].text))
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
            return await handler(request)
