"""Works out the token usage and cost of a model's reply."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from langchain_core.messages.ai import UsageMetadata

from fanflow.calls.models.agent import Agent, address_of, provider_model_name, provider_of
from fanflow.usage import UNKNOWN_CALL, Usage


def usage_of(agent: Agent, tokens: UsageMetadata | None) -> Usage:
    """Return the usage of one reply, priced by the agent's `price` or else by the list price."""
    # Some servers do not count tokens, and send zeros.
    if not (tokens and (tokens["input_tokens"] or tokens["output_tokens"])):
        return UNKNOWN_CALL
    counts = (tokens["input_tokens"], tokens["output_tokens"])
    if agent.price:
        return Usage(1, *counts, (counts[0] * agent.price[0] + counts[1] * agent.price[1]) / 1e6)
    return Usage(1, *counts, _listed_cost(agent, tokens))


def load_price(agent: Agent) -> None:
    """Load the table of list prices, if the agent's replies will be looked up in it."""
    usage_of(agent, UsageMetadata(input_tokens=1, output_tokens=1, total_tokens=2))


def _listed_cost(agent: Agent, tokens: UsageMetadata) -> float | None:
    """Look the price up by the agent's address, as a self-hosted model has no list price."""
    provider, address = provider_of(agent), address_of(agent)
    if provider not in ("openai", "anthropic") or (address and not address.startswith("https:")):
        return None
    import genai_prices  # Slow to load, and not every flow needs it.

    cached: Mapping[str, Any] = tokens.get("input_token_details", {})
    # For Anthropic, LangChain splits the cache writes by how long they are kept.
    writes = [count for name, count in cached.items() if name.startswith("ephemeral_")]
    used = genai_prices.Usage(
        input_tokens=tokens["input_tokens"],
        output_tokens=tokens["output_tokens"],
        cache_read_tokens=cached.get("cache_read"),
        cache_write_tokens=cached.get("cache_creation") or sum(writes),
    )
    host: Any = {"provider_api_url": address} if address else {"provider_id": provider}
    with suppress(LookupError, ValueError):
        return float(genai_prices.calc_price(used, provider_model_name(agent), **host).total_price)
    return None
