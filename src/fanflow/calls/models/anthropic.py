"""A ChatAnthropic whose streamed replies report all their usage, as its whole replies do."""

from collections.abc import AsyncIterator
from typing import Any

from langchain_anthropic import ChatAnthropic
from langchain_anthropic.chat_models import _create_usage_metadata
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk

from fanflow.calls.models.streams import condensed


class AnthropicChat(ChatAnthropic):
    """A ChatAnthropic that also reads the usage in a stream's first event.

    Only that event has the speed and the cache's lifetime, and on some servers the input tokens.
    """

    def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        return condensed(super()._astream(*args, **kwargs))

    def _make_message_chunk_from_anthropic_event(
        self, event: Any, **options: Any
    ) -> tuple[AIMessageChunk | None, Any]:
        chunk, block_start = super()._make_message_chunk_from_anthropic_event(event, **options)
        if chunk and event.type == "message_start" and (usage := event.message.usage):
            chunk.usage_metadata = _create_usage_metadata(usage)
            chunk.response_metadata["usage"] = usage.model_dump(include={"speed", "service_tier"})
        elif chunk and event.type == "message_delta" and event.usage:
            chunk.response_metadata["usage"] = event.usage.model_dump(include={"server_tool_use"})
        return chunk, block_start
