"""A ChatOpenAI for the many servers that implement OpenAI's API and add fields to it.

Along with a tool's result, DeepSeek needs its `reasoning_content` sent back, Gemini the thought
signature in `extra_content`, and OpenRouter its `reasoning_details`. ChatOpenAI drops them all.
"""

from collections.abc import AsyncIterator, Mapping
from itertools import groupby
from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI
from openai import APIStatusError

_TEXT_FIELDS = ("text", "summary")


class OpenAIStyleChat(ChatOpenAI):
    """A ChatOpenAI that keeps a reply's reasoning fields, and sends them back with tool results."""

    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        """Stream a reply. If the server rejects the option that asks for usage, go without it."""
        try:
            async for chunk in super()._astream(*args, **kwargs):
                yield chunk
        except APIStatusError as error:
            if not (error.status_code in (400, 422) and "stream_options" in str(error.body)):
                raise
            self.stream_usage = False
            async for chunk in super()._astream(*args, **kwargs):
                yield chunk

    def _create_chat_result(
        self, response: Any, generation_info: dict[str, Any] | None = None
    ) -> ChatResult:
        result = super()._create_chat_result(response, generation_info)
        body = response if isinstance(response, dict) else response.model_dump(warnings=False)
        for generation, choice in zip(result.generations, body["choices"], strict=True):
            _keep_extras(choice["message"], generation.message)
        return result

    def _convert_chunk_to_generation_chunk(
        self, chunk: dict[str, Any], *args: Any, **kwargs: Any
    ) -> ChatGenerationChunk | None:
        generation = super()._convert_chunk_to_generation_chunk(chunk, *args, **kwargs)
        if generation and chunk.get("choices"):
            _keep_extras(chunk["choices"][0]["delta"], generation.message)
        return generation

    def _get_request_payload(self, input_: LanguageModelInput, **options: Any) -> dict[str, Any]:
        payload = super()._get_request_payload(input_, **options)
        messages = self._convert_input(input_).to_messages()
        for sent, message in zip(payload.get("messages", ()), messages, strict=False):
            if sent.get("tool_calls"):
                _restore_extras(sent, message.additional_kwargs)
        return payload


def _keep_extras(received: Mapping[str, Any], message: BaseMessage) -> None:
    """Copy the extra fields to `message`, in shapes that survive LangChain's merging of chunks."""
    calls = received.get("tool_calls") or ()
    extras = {
        "refusal": received.get("refusal"),
        "reasoning_content": received.get("reasoning_content"),
        "reasoning_details": [[piece] for piece in received.get("reasoning_details") or ()],
        "extra_content": [[c.get("id"), c["extra_content"]] for c in calls if "extra_content" in c],
    }
    message.additional_kwargs |= {key: v for key, v in extras.items() if v not in (None, [])}


def _restore_extras(sent: dict[str, Any], kept: Mapping[str, Any]) -> None:
    """Copy the fields that `_keep_extras` saved into an outgoing message."""
    if "reasoning_content" in kept:
        sent["reasoning_content"] = kept["reasoning_content"]
    if "reasoning_details" in kept:
        sent["reasoning_details"] = _join_blocks([piece for (piece,) in kept["reasoning_details"]])
    by_call = dict(kept.get("extra_content", ()))
    for call in sent["tool_calls"]:
        if extra := by_call.get(call["id"]):
            call["extra_content"] = extra


def _join_blocks(pieces: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Reassemble streamed reasoning blocks, whose text comes in pieces and signature comes last."""
    blocks = []
    for _, run in groupby(pieces, lambda p: (p.get("type"), p.get("index"), p.get("data"))):
        block: dict[str, Any] = {}
        for piece in run:
            text = {k: (block.get(k) or "") + (piece[k] or "") for k in _TEXT_FIELDS if k in piece}
            block |= {key: value for key, value in piece.items() if value is not None} | text
        blocks.append(block)
    return blocks
