"""Calling a model."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    merge_message_runs,
)
from pydantic import SecretStr

from fanflow.attempt import current_attempt
from fanflow.calls import fakes
from fanflow.calls.models import endings
from fanflow.calls.models.providers import (
    PROVIDERS,
    HostedModel,
    no_answer,
    own_token_limit,
    strict,
)
from fanflow.calls.models.thinking import AnswerChunks, without_thinking
from fanflow.calls.retry import time_limit
from fanflow.calls.send import call_span
from fanflow.errors import AgentError, FlowError, did_you_mean
from fanflow.state.reading import earlier_runs
from fanflow.threads import in_thread

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.tools import BaseTool

TIMEOUT = 600.0
MOST_RUNS = 10


@dataclass(frozen=True, eq=False)
class Agent:
    """A model with its instructions and tools. Making one needs no key, package or server.

    `model` is a name at the `provider` (`ollama`, `openai` or `anthropic`), or a LangChain model.
    `options`, such as `temperature` and `max_tokens`, go to the provider's LangChain class.
    """

    model: str | BaseChatModel
    _: KW_ONLY
    provider: str = "ollama"
    instructions: str = ""
    tools: Sequence[BaseTool | Callable[..., Any]] = ()
    base_url: str | None = field(default=None, repr=False)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.options and not isinstance(self.model, str):
            message = "`options` are for a model that is given by its name"
            raise FlowError(message, code="BAD_SETTING", hint="set them on your LangChain model")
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
    messages = conversation(state or {}, prompt)
    async with calling(agent, timeout) as model:
        if agent.tools:
            from fanflow.calls.models.tool_loop import (
                answer_with_tools,  # It imports all of LangChain.
            )

            answer = await answer_with_tools(agent, model, messages, send_chunk)
        else:
            instructions = [SystemMessage(agent.instructions)] if agent.instructions else []
            answer = await _answer(model, [*instructions, *messages], send_chunk)
    return answer.response_metadata.get(fakes.RESULT) or {"output_text": model.answer_in(answer)}


@dataclass(frozen=True)
class Model:
    """An Agent's chat model, or what stands in for it, and what to say when it fails."""

    name: str
    chat: BaseChatModel
    explain: Callable[[Exception], Exception]
    is_limited: bool = False
    """Whether its user set a token limit, and so means to have what fits in it."""

    def check_ending(self, reply: BaseMessage, *, is_typed: bool = False) -> None:
        """Raise unless the model finished this reply."""
        ending = endings.ending_of(reply)
        # LangChain holds the others to this. Ollama always streams, and says when it is done.
        is_ollama = getattr(self.chat, "_llm_type", None) == "chat-ollama"
        if is_ollama and not (ending or reply.response_metadata.get("done")):
            ending = endings.DROPPED
        has_calls = isinstance(reply, AIMessage) and (reply.tool_calls or reply.invalid_tool_calls)
        is_prose = not (is_typed or has_calls) and without_thinking(str(reply.text)).strip()
        if not (endings.is_whole(ending) or (self.is_limited and is_prose and ending == "length")):
            refusal = reply.additional_kwargs.get("refusal") or ""
            raise endings.unfinished(self.name, ending, refusal)

    def answer_in(self, reply: BaseMessage) -> str:
        is_scripted = fakes.RESULT in reply.response_metadata
        return str(reply.text) if is_scripted else endings.answer_in(reply, self.name)

    @contextmanager
    def translating(self, *, but: tuple[type[Exception], ...] = ()) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, (FlowError, *but)):
                raise
            if ending := endings.ending_raised(error):
                raise endings.unfinished(self.name, ending) from None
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
    name = f"the model {model_name(agent)}"
    is_limited = own_token_limit(agent.model, agent.options)
    if fakes.in_force:
        return Model(name, fakes.in_force[-1].model(agent), lambda error: error, is_limited)
    if not isinstance(agent.model, str):
        return Model(
            name, strict(agent.model), partial(_explain_own_model, agent.model), is_limited
        )
    hosted = HostedModel.find(agent.provider, agent.model, agent.base_url, agent.options)
    return Model(hosted.name, await in_thread(hosted.connect), hosted.explain, is_limited)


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
        chat = model.chat
        reply = await (
            _streamed(chat, messages, send_chunk) if send_chunk else chat.ainvoke(messages)
        )
    model.check_ending(reply)
    return reply


async def _streamed(
    chat: BaseChatModel, messages: list[BaseMessage], send_chunk: Callable[[str], None]
) -> AIMessage:
    answer = AnswerChunks(send_chunk)
    chunks = []
    async for chunk in chat.astream(messages):
        chunks.append(chunk)
        answer.add(str(chunk.text))
    return chunks[0] + chunks[1:] if chunks[1:] else chunks[0]


def conversation(state: Mapping[str, Any], prompt: str) -> list[BaseMessage]:
    """The prompt after the latest turns, so that a long conversation does not outgrow the model."""
    turns = earlier_runs(state)
    starts = [index for index, each in enumerate(turns) if isinstance(each, HumanMessage)]
    recent = turns[starts[-MOST_RUNS:][0] :] if starts else []
    return alternating([*recent, HumanMessage(prompt)])


def alternating(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Gemma's and Mistral's templates refuse two messages in a row from one side."""
    return merge_message_runs(messages, chunk_separator="\n\n")
