"""Sending a request to a model, through its LangChain class."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage

from fanflow.call_chain import chain_headers
from fanflow.calls.models import finish_reasons
from fanflow.calls.models.agent import Agent, provider_of
from fanflow.calls.models.chat_models import chat_model_of
from fanflow.calls.models.content import with_images_as_bytes
from fanflow.calls.models.output_type import ANSWER_TOOL
from fanflow.calls.models.streams import message_of
from fanflow.calls.models.thinking import ThinkingFilter
from fanflow.calls.proxy_and_tls import causes_of
from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.calls.retry import RETRY_COUNT, HttpFailure
from fanflow.calls.size_limit import ReplyTooLarge, SizeLimitedStream
from fanflow.errors import AgentError, FlowError
from fanflow.log import hiding_logged_urls
from fanflow.threads import in_thread

# Where LangChain's classes keep their httpx client: OpenAI's, and Anthropic's or Ollama's.
_HTTP_CLIENTS = ("root_async_client._client", "_async_client._client")


class _Exchange(NamedTuple):
    model_name: str
    headers: dict[str, str]


# A hooked client may be the user's, and serve other requests too. For those, this is None.
_current_exchange: ContextVar[_Exchange | None] = ContextVar("current_exchange", default=None)


class ModelTransport(Transport):
    """Sends one request to a model. `prepare` must be called first."""

    _retries = 0

    async def prepare(self, request: Request) -> None:
        assert isinstance(request.callee, Agent)
        self._model = chat_model_of(request.callee)
        self._chat = self._model.connected() or await in_thread(self._model.connect)

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        agent = request.callee
        assert isinstance(agent, Agent)
        self._chunks: list[Any] = []
        try:
            return finish_reasons.reply_of(await self._ask(agent, request, on_chunk), request)
        except HttpFailure as failure:
            self._retries += 1
            if "max_retries" in agent.options:
                failure.is_retryable = False  # Retrying is left to the provider's package.
            # What a model has begun to write is paid for.
            failure.may_be_accepted |= any(each.text for each in self._chunks)
            raise

    async def _ask(self, agent: Agent, request: Request, on_chunk: OnChunk | None) -> AIMessage:
        if is_ollama := provider_of(agent) == "ollama":
            request = replace(request, messages=with_images_as_bytes(request.messages))
        exchange = _Exchange(
            request.name, self._headers() if provider_of(agent) == "openai" else {}
        )
        try:
            with hiding_logged_urls(), _hooked(self._chat, exchange):
                message: AIMessage = await self._invoke(agent, request, on_chunk)
        except FlowError:
            raise
        except Exception as error:
            raise self._explain(error, request) from None  # Its own text may repeat the key.
        # LangChain detects a dropped stream for the other providers, but not for Ollama, which
        # always streams and marks its last chunk as done.
        if is_ollama and not message.response_metadata.get("done"):
            raise finish_reasons.unfinished_error(request, finish_reasons.DROPPED)
        return message

    def _headers(self) -> dict[str, str]:
        """Return the headers by which a flow served as a model knows a cycle and a retry."""
        return chain_headers() | ({RETRY_COUNT: str(self._retries)} if self._retries else {})

    async def _invoke(self, agent: Agent, request: Request, on_chunk: OnChunk | None) -> Any:
        chat: Any = self._chat
        tools, settings = request.tools, dict(request.settings)
        if provider_of(agent) == "anthropic":
            if request.output_type and request.enforces_schema and not tools:
                tools, settings = [request.output_type], {"tool_choice": ANSWER_TOOL}
            if not _allows_forced_tool(chat):
                settings.pop("tool_choice", None)
        if tools:
            chat = chat.bind_tools(tools, **settings)
        elif request.output_type and request.enforces_schema:
            typed = chat.with_structured_output(request.output_type, include_raw=True)
            return (await typed.ainvoke(request.messages))["raw"]
        if not on_chunk:
            return await chat.ainvoke(request.messages)
        answer = ThinkingFilter(on_chunk)
        async for chunk in chat.astream(request.messages):
            self._chunks.append(chunk)
            answer.add(str(chunk.text))
        return message_of(self._chunks, has_running_usage=provider_of(agent) == "openai")

    def _explain(self, error: Exception, request: Request) -> AgentError:
        # A provider's package reports our own error as a broken connection.
        for cause in causes_of(error):
            if isinstance(cause, ReplyTooLarge):
                return cause
        return finish_reasons.error_from_exception(error, request) or self._model.explain(error)


@contextmanager
def _hooked(chat: object, exchange: _Exchange) -> Iterator[None]:
    """Add headers to a chat model's requests inside the block, and limit its replies' size."""
    for path in _HTTP_CLIENTS:
        with suppress(AttributeError):
            hooks = attrgetter(path)(chat).event_hooks
            if _limit_reply not in hooks["response"]:
                hooks["request"].insert(0, _add_headers)
                hooks["response"].insert(0, _limit_reply)
    token = _current_exchange.set(exchange)
    try:
        yield
    finally:
        _current_exchange.reset(token)


async def _add_headers(request: Any) -> None:
    if exchange := _current_exchange.get():
        request.headers.update(exchange.headers)


async def _limit_reply(response: Any) -> None:
    if (exchange := _current_exchange.get()) and not response.is_closed:
        response.stream = SizeLimitedStream(response, exchange.model_name)


def _allows_forced_tool(claude: Any) -> bool:
    """Return whether an Anthropic model accepts a forced `tool_choice`.

    Newer models reject it, as all do while thinking. An unknown model is assumed to be newer.
    """
    return bool(claude.profile and claude.profile.get("tool_choice", True) and not claude.thinking)
