"""Works out the token usage and cost of a model's reply."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.messages.ai import UsageMetadata

from fanflow.budget import require_price
from fanflow.calls.models.agent import Agent, address_of, provider_model_name, provider_of
from fanflow.errors import WiringError
from fanflow.usage import UNKNOWN_CALL, Usage

FLOW_CALLS = "flow_calls"
"""The key of a served flow's count of calls in a reply's `usage`, which marks it as a flow's."""


def usage_of(agent: Agent, message: AIMessage | None) -> Usage:
    """Return the usage of one reply, priced by the agent's `price` or else by the list price.

    A served flow reports its own cost, which comes before both.
    """
    if message and (used := usage_of_flow(message.response_metadata.get("token_usage"))):
        return used
    tokens = message.usage_metadata if message else None
    # Some servers do not count tokens, and send zeros.
    if not (message and tokens and (tokens["input_tokens"] or tokens["output_tokens"])):
        return UNKNOWN_CALL
    taken = tokens["input_tokens"]
    # Gemini and xAI bill reasoning as output, and count it only in the total.
    given = max(tokens["output_tokens"], tokens["total_tokens"] - taken)
    if agent.price:
        return Usage(1, taken, given, (taken * agent.price[0] + given * agent.price[1]) / 1e6)
    return Usage(1, taken, given, _listed_cost(agent, message, taken, given))


def has_price(agent: Agent) -> bool:
    """Return whether the agent's replies can be priced. This may load the table of list prices."""
    tokens = UsageMetadata(input_tokens=1, output_tokens=1, total_tokens=2)
    return usage_of(agent, AIMessage("", usage_metadata=tokens)).cost is not None


@require_price.register
def _require_price(agent: Agent) -> None:
    if not has_price(agent):
        raise WiringError(
            f"the model {provider_model_name(agent)} has no price, so a budget cannot count it",
            code="NO_PRICE",
            hint="give it `price=(IN, OUT)`, in dollars for a million tokens; "
            "for a free model, or a served flow, which reports its own cost, give (0, 0)",
        )


def usage_of_flow(reported: Any) -> Usage | None:
    """Return a served flow's `usage` as that of one call, or None if it has no flow's cost.

    Another server's `cost` is not used, as it may be in any unit.
    """
    match reported:
        case {"prompt_tokens": int(taken), "completion_tokens": int(given), "cost": cost}:
            if FLOW_CALLS in reported and isinstance(cost, int | float) and 0 <= cost < math.inf:
                is_partial = "unpriced_calls" in reported
                return Usage(1, taken, given, cost, unpriced_calls=int(is_partial))
    return None


def _listed_cost(agent: Agent, message: AIMessage, taken: int, given: int) -> float | None:
    """Look the price up by the agent's address, as a self-hosted model has no list price."""
    provider, address = provider_of(agent), address_of(agent)
    if provider not in ("openai", "anthropic") or (address and not address.startswith("https:")):
        return None
    import genai_prices  # Slow to load, and not every flow needs it.

    tokens: Mapping[str, Any] = message.usage_metadata or {}
    details: Mapping[str, int] = tokens.get("input_token_details", {})
    raw_usage = message.response_metadata.get("usage") or {}

    def count(ending: str) -> int:
        # LangChain puts the tier before a detail's name, as in `flex_cache_read`.
        return sum(each for name, each in details.items() if name.endswith(ending))

    used = genai_prices.Usage(
        input_tokens=taken,
        output_tokens=given,
        cache_read_tokens=count("cache_read"),
        cache_write_tokens=count("cache_creation") or count("_input_tokens"),
        cache_write_1h_tokens=count("ephemeral_1h_input_tokens"),
        web_searches=(raw_usage.get("server_tool_use") or {}).get("web_search_requests"),
    )
    host: Any = {"provider_api_url": address} if address else {"provider_id": provider}
    model = provider_model_name(agent)
    context = _price_context(agent, message.response_metadata, raw_usage)
    with suppress(LookupError, ValueError):
        price = genai_prices.calc_price(used, model, price_context=context, **host)
        return float(price.total_price)
    return None


def _price_context(agent: Agent, *reported: Mapping[str, Any]) -> dict[str, Any]:
    """Return the tier and speed that a reply was served at, or else those that were asked for."""
    options = agent.options if isinstance(agent.model, str) else vars(agent.model)
    places = (
        options,
        options.get("model_kwargs") or {},
        options.get("extra_body") or {},
        *reported,
    )
    return {key: each[key] for each in places for key in ("service_tier", "speed") if each.get(key)}
