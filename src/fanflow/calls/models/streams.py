"""Adding up the chunks of a model's streamed reply."""

from collections.abc import AsyncIterator
from functools import reduce
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, message_chunk_to_message
from langchain_core.messages.ai import UsageMetadata, add_usage, subtract_usage
from langchain_core.outputs import ChatGenerationChunk

CHUNKS_PER_STEP = 2000  # Each time this many more chunks have come, one more goes in a batch.


async def condensed(
    chunks: AsyncIterator[ChatGenerationChunk],
) -> AsyncIterator[ChatGenerationChunk]:
    """Yield a model's chunks, batched once there are very many, and then their usage.

    LangChain keeps every chunk, at some kilobytes each. It also sums their usage, though in the
    providers' APIs each gives the total so far.
    """
    count, usage, batch = 0, None, []
    async for chunk in chunks:
        if isinstance(chunk.message, AIMessageChunk):
            usage = _highest_counts(usage, chunk.message.usage_metadata)
            chunk.message.usage_metadata = None
        count += 1
        batch.append(chunk)
        if len(batch) > count // CHUNKS_PER_STEP:
            yield _sum(batch)
            batch = []
    if batch:
        yield _sum(batch)
    if usage:
        yield ChatGenerationChunk(message=AIMessageChunk(content="", usage_metadata=usage))


def message_of(chunks: list[Any], *, has_running_usage: bool) -> AIMessage:
    """Join a stream's chunks. With `has_running_usage`, each one's usage is the total so far."""
    whole = _sum(chunks)
    if has_running_usage:
        whole.usage_metadata = reduce(_highest_counts, (each.usage_metadata for each in chunks))
    message = message_chunk_to_message(whole)
    assert isinstance(message, AIMessage)
    return message


def _sum(chunks: list[Any]) -> Any:
    return chunks[0] + chunks[1:] if chunks[1:] else chunks[0]


def _highest_counts(a: UsageMetadata | None, b: UsageMetadata | None) -> UsageMetadata | None:
    # LangChain's subtraction stops at zero.
    return add_usage(a, subtract_usage(b, a)) if a and b else a or b
