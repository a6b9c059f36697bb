"""Sending a request to a model, through its LangChain class."""

from typing import Any

from langchain_core.messages import message_chunk_to_message

from fanflow.calls.models import endings
from fanflow.calls.models.agent import Agent
from fanflow.calls.models.hosted import model_of
from fanflow.calls.models.thinking import AnswerChunks
from fanflow.calls.request import OnChunk, Reply, Request
from fanflow.calls.retry import HttpFailure
from fanflow.errors import FlowError
from fanflow.threads import in_thread


class ModelTransport:
    async def send(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        assert isinstance(request.callee, Agent)
        model = model_of(request.callee)
        chat, chunks = await in_thread(model.connect), AnswerChunks(on_chunk) if on_chunk else None
        try:
            message = await _message_from(chat, request, chunks)
        except FlowError:
            raise
        except Exception as error:
            failure = endings.raised_as(error, request) or model.explain(error)
            # A chunk cannot be taken back, and with `max_retries` the provider's package resends.
            is_final = (chunks and chunks.has_begun) or "max_retries" in request.callee.options
            if isinstance(failure, HttpFailure) and is_final:
                failure.worth_resending = False
            raise failure from None  # A provider's own text may repeat the key.
        # LangChain holds the others to this. Ollama always streams, and says when it is done.
        is_ollama = getattr(chat, "_llm_type", "") == "chat-ollama"
        if is_ollama and not message.response_metadata.get("done"):
            raise endings.unfinished(request, endings.DROPPED)
        return endings.reply_of(message, request)


async def _message_from(chat: Any, request: Request, chunks: AnswerChunks | None) -> Any:
    if request.tools:
        chat = chat.bind_tools(request.tools, **request.settings)
    elif request.output_type:
        typed = chat.with_structured_output(request.output_type, include_raw=True)
        return (await typed.ainvoke(request.messages))["raw"]
    if not chunks:
        return await chat.ainvoke(request.messages)
    pieces = []
    async for piece in chat.astream(request.messages):
        pieces.append(piece)
        chunks.add(str(piece.text))
    return message_chunk_to_message(pieces[0] + pieces[1:] if pieces[1:] else pieces[0])
