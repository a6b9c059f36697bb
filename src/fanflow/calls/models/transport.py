"""Sending a request to a model, through its LangChain class."""

from dataclasses import replace
from typing import Any

from langchain_core.messages import message_chunk_to_message

from fanflow.calls.models import finish_reasons
from fanflow.calls.models.agent import Agent, provider_of
from fanflow.calls.models.chat_models import chat_model_of
from fanflow.calls.models.ollama import with_images_as_bytes
from fanflow.calls.models.output_type import ANSWER_TOOL
from fanflow.calls.models.thinking import ThinkingFilter
from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.calls.retry import HttpFailure
from fanflow.errors import FlowError
from fanflow.log import hiding_logged_urls
from fanflow.threads import in_thread


class ModelTransport(Transport):
    """Sends one request to a model. `prepare` must be called first."""

    async def prepare(self, request: Request) -> None:
        assert isinstance(request.callee, Agent)
        self._model = chat_model_of(request.callee)
        self._chat = await in_thread(self._model.connect)

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        agent = request.callee
        assert isinstance(agent, Agent)
        model, chat = self._model, self._chat
        chunks = ThinkingFilter(on_chunk) if on_chunk else None
        if is_ollama := provider_of(agent) == "ollama":
            request = replace(request, messages=with_images_as_bytes(request.messages))
        try:
            with hiding_logged_urls():
                message = await _invoke(chat, request, chunks)
        except FlowError:
            raise
        except Exception as error:
            failure = finish_reasons.error_from_exception(error, request) or model.explain(error)
            if isinstance(failure, HttpFailure) and "max_retries" in agent.options:
                failure.is_retryable = False  # The provider's package has already retried.
            raise failure from None  # A provider's own text may repeat the key.
        # LangChain detects a dropped stream for the other providers, but not for Ollama, which
        # always streams and marks its last chunk as done.
        if is_ollama and not message.response_metadata.get("done"):
            raise finish_reasons.unfinished_error(request, finish_reasons.DROPPED)
        return finish_reasons.reply_of(message, request)


async def _invoke(chat: Any, request: Request, chunks: ThinkingFilter | None) -> Any:
    tools, settings = request.tools, dict(request.settings)
    if isinstance(request.callee, Agent) and provider_of(request.callee) == "anthropic":
        if request.output_type and request.enforces_schema and not tools:
            tools, settings = [request.output_type], {"tool_choice": ANSWER_TOOL}
        if not _allows_forced_tool(chat):
            settings.pop("tool_choice", None)
    if tools:
        chat = chat.bind_tools(tools, **settings)
    elif request.output_type and request.enforces_schema:
        typed = chat.with_structured_output(request.output_type, include_raw=True)
        return (await typed.ainvoke(request.messages))["raw"]
    if not chunks:
        return await chat.ainvoke(request.messages)
    pieces = []
    async for piece in chat.astream(request.messages):
        pieces.append(piece)
        chunks.add(str(piece.text))
    return message_chunk_to_message(pieces[0] + pieces[1:] if pieces[1:] else pieces[0])


def _allows_forced_tool(claude: Any) -> bool:
    """Return whether an Anthropic model accepts a forced `tool_choice`.

    Newer models reject it, as all do while thinking. An unknown model is assumed to be newer.
    """
    return bool(claude.profile and claude.profile.get("tool_choice", True) and not claude.thinking)
