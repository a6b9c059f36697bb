"""Sending a request to a model, through its LangChain class."""

from dataclasses import replace
from typing import Any

from langchain_core.messages import message_chunk_to_message

from fanflow.calls.models import endings
from fanflow.calls.models.agent import Agent, provider_of
from fanflow.calls.models.chat_models import chat_model_of
from fanflow.calls.models.ollama import with_images_as_bytes
from fanflow.calls.models.output_type import ANSWER
from fanflow.calls.models.thinking import AnswerChunks
from fanflow.calls.request import OnChunk, Reply, Request, Transport
from fanflow.calls.retry import HttpFailure
from fanflow.errors import FlowError
from fanflow.log import hiding_logged_urls
from fanflow.threads import in_thread


class ModelTransport(Transport):
    """For one request."""

    async def prepare(self, request: Request) -> None:
        assert isinstance(request.callee, Agent)
        self._model = chat_model_of(request.callee)
        self._chat = await in_thread(self._model.connect)

    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        agent = request.callee
        assert isinstance(agent, Agent)
        model, chat, chunks = self._model, self._chat, AnswerChunks(on_chunk) if on_chunk else None
        if is_ollama := provider_of(agent) == "ollama":
            request = replace(request, messages=with_images_as_bytes(request.messages))
        try:
            with hiding_logged_urls():
                message = await _message_from(chat, request, chunks)
        except FlowError:
            raise
        except Exception as error:
            failure = endings.raised_as(error, request) or model.explain(error)
            if isinstance(failure, HttpFailure) and "max_retries" in agent.options:
                failure.worth_resending = False  # The provider's package has done that.
            raise failure from None  # A provider's own text may repeat the key.
        # LangChain holds the others to this. Ollama always streams, and says when it is done.
        if is_ollama and not message.response_metadata.get("done"):
            raise endings.unfinished(request, endings.DROPPED)
        return endings.reply_of(message, request)


def _may_be_forced(claude: Any) -> bool:
    """Newer models refuse a forced tool, as all do while thinking. An unknown one may be newer."""
    return bool(claude.profile and claude.profile.get("tool_choice", True) and not claude.thinking)


async def _message_from(chat: Any, request: Request, chunks: AnswerChunks | None) -> Any:
    tools, settings = request.tools, dict(request.settings)
    if isinstance(request.callee, Agent) and provider_of(request.callee) == "anthropic":
        if request.output_type and request.holds_to_type and not tools:
            tools, settings = [request.output_type], {"tool_choice": ANSWER}
        if not _may_be_forced(chat):
            settings.pop("tool_choice", None)
    if tools:
        chat = chat.bind_tools(tools, **settings)
    elif request.output_type and request.holds_to_type:
        typed = chat.with_structured_output(request.output_type, include_raw=True)
        return (await typed.ainvoke(request.messages))["raw"]
    if not chunks:
        return await chat.ainvoke(request.messages)
    pieces = []
    async for piece in chat.astream(request.messages):
        pieces.append(piece)
        chunks.add(str(piece.text))
    return message_chunk_to_message(pieces[0] + pieces[1:] if pieces[1:] else pieces[0])
