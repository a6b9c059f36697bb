"""Calling a model."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from pydantic import SecretStr

from fanflow.agents import stand_ins
from fanflow.agents.failures import time_limit
from fanflow.agents.providers import PROVIDERS, HostedModel, no_answer
from fanflow.agents.spans import call_span
from fanflow.errors import AgentError, FlowError, did_you_mean
from fanflow.graph.attempt import current_attempt
from fanflow.graph.text import earlier_turns

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.tools import BaseTool

TIMEOUT = 600.0
MOST_TURNS = 10


@dataclass(frozen=True, eq=False)
class Agent:
    """A model with its instructions and tools. Making one needs no key, package or server.

    `model` is a name at the `provider` (`ollama`, `openai` or `anthropic`), or a LangChain model.
    """

    model: str | BaseChatModel
    _: KW_ONLY
    provider: str = "ollama"
    instructions: str = ""
    tools: Sequence[BaseTool | Callable[..., Any]] = ()
    base_url: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.provider not in PROVIDERS:
            others = (
                f"choose from {', '.join(PROVIDERS)}, or give a LangChain chat model as `model`"
            )
            raise FlowError(
                f'there is no provider "{self.provider}"',
                code="BAD_SETTING",
                hint=did_you_mean(self.provider.lower(), PROVIDERS) or others,
            )


async def call_llm(
    agent: Agent,
    prompt: str,
    *,
    state: Mapping[str, Any] | None = None,
    timeout: float | None = TIMEOUT,
) -> dict[str, Any]:
    """Ask a model, which also sees the earlier turns in `state`. Returns `output_text`.

    In the exit node of a streaming request, its chunks are passed on to the flow's caller.
    """
    attempt = current_attempt.get()
    send_chunk = attempt.send_chunk if attempt else None
    messages = [*recent_turns(state or {}), HumanMessage(prompt)]
    async with calling(agent, timeout) as model:
        if agent.tools:
            from fanflow.agents.tool_loop import answer_with_tools  # It imports all of LangChain.

            answer = await answer_with_tools(agent, model, messages, send_chunk)
        else:
            instructions = [SystemMessage(agent.instructions)] if agent.instructions else []
            answer = await _answer(model, [*instructions, *messages], send_chunk)
    return answer.response_metadata.get(stand_ins.RESULT) or {"output_text": str(answer.text)}


@dataclass(frozen=True)
class Model:
    """An Agent's chat model, or what stands in for it, and what to say when it fails."""

    chat: BaseChatModel
    explain: Callable[[Exception], Exception]

    @contextmanager
    def translating(self, *, but: tuple[type[Exception], ...] = ()) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, (FlowError, *but)):
                raise
            raise self.explain(error) from None  # A provider's own text may repeat the key.


@asynccontextmanager
async def calling(agent: Agent, timeout: float | None = TIMEOUT) -> AsyncIterator[Model]:
    """The model to use for one call, which gets a span and a time limit."""
    name = model_name(agent)
    with call_span("chat", name, {"gen_ai.request.model": name}):
        model = await model_of(agent)
        async with time_limit(timeout, f"the model {name}", "give call_llm a longer `timeout`"):
            yield model


async def model_of(agent: Agent) -> Model:
    if stand_ins.in_force:
        return Model(stand_ins.in_force[-1].model(agent), explain=lambda error: error)
    if not isinstance(agent.model, str):
        return Model(agent.model, partial(_explain_own_model, agent.model))
    hosted = HostedModel.find(agent.provider, agent.model, agent.base_url)
    return Model(await asyncio.to_thread(hosted.connect), hosted.explain)


def model_name(agent: Agent) -> str:
    if not isinstance(agent, Agent):
        raise AgentError("call_llm needs an Agent", hint="for an A2A agent, use call_agent")
    return agent.model if isinstance(agent.model, str) else type(agent.model).__name__


def _explain_own_model(chat: BaseChatModel, error: Exception) -> AgentError:
    keys = [each.get_secret_value() for each in vars(chat).values() if isinstance(each, SecretStr)]
    return no_answer(f"the model {type(chat).__name__}", error, keys)


async def _answer(
    model: Model, messages: list[BaseMessage], send_chunk: Callable[[str], None] | None
) -> BaseMessage:
    with model.translating():
        if not send_chunk:
            return await model.chat.ainvoke(messages)
        pieces = []
        metadata: dict[str, Any] = {}
        async for chunk in model.chat.astream(messages):
            metadata |= chunk.response_metadata
            if text := str(chunk.text):
                pieces.append(text)
                send_chunk(text)
    return AIMessage("".join(pieces), response_metadata=metadata)


def recent_turns(state: Mapping[str, Any]) -> Sequence[BaseMessage]:
    """The latest whole turns, so that a long conversation does not outgrow the model."""
    turns = earlier_turns(state)
    starts = [index for index, each in enumerate(turns) if isinstance(each, HumanMessage)]
    return turns[starts[-MOST_TURNS:][0] :] if starts else ()
