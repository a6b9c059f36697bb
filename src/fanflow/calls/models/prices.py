"""What a model's reply used, and what that cost."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from langchain_core.messages.ai import UsageMetadata

from fanflow.calls.models.agent import Agent, address_of, listed_name, provider_of
from fanflow.usage import UNKNOWN_CALL, Usage


def usage_of(agent: Agent, tokens: UsageMetadata | None) -> Usage:
    """Some servers count nothing, and send zeros."""
    if not (tokens and (tokens["input_tokens"] or tokens["output_tokens"])):
        return UNKNOWN_CALL
    counts = (tokens["input_tokens"], tokens["output_tokens"])
    if agent.price:
        return Usage(1, *counts, (counts[0] * agent.price[0] + counts[1] * agent.price[1]) / 1e6)
    return Usage(1, *counts, _listed_cost(agent, tokens))


def _listed_cost(agent: Agent, tokens: UsageMetadata) -> float | None:
    """By the address that was asked: a self-hosted model does not cost its list price."""
    provider, address = provider_of(agent), address_of(agent)
    if provider not in ("openai", "anthropic") or (address and not address.startswith("https:")):
        return None
    import genai_prices  # A third of a second, with its table.

    cached: Mapping[str, Any] = tokens.get("input_token_details", {})
    # With Anthropic's, LangChain gives the writes by how long they are kept.
    writes = [count for name, count in cached.items() if name.startswith("ephemeral_")]
    used = genai_prices.Usage(
        input_tokens=tokens["input_tokens"],
        output_tokens=tokens["output_tokens"],
        cache_read_tokens=cached.get("cache_read"),
        cache_write_tokens=cached.get("cache_creation") or sum(writes),
    )
    host: Any = {"provider_api_url": address} if address else {"provider_id": provider}
    with suppress(LookupError, ValueError):
        return float(genai_prices.calc_price(used, listed_name(agent), **host).total_price)
    return None
