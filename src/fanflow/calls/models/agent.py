"""The `Agent` class, which describes a model, and functions that read its settings."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from fanflow.calls.rate_limits import Limit, check_limit
from fanflow.errors import FlowError, did_you_mean
from fanflow.keys import check_key_env
from fanflow.providers import DEFAULT_PROVIDER, PROVIDERS

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.tools import BaseTool

    from fanflow.calls.mcp.server import Mcp
    from fanflow.calls.models.output_type import OutputType

ADDRESS_FIELDS = ("base_url", "openai_api_base", "anthropic_api_url")
"""The options, or the fields of a LangChain model, that give an address."""

_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")
_ANTHROPIC_LIMIT = 4096  # What ChatAnthropic sets for a model that it does not know.
_LLM_TYPES = {"chat-ollama": "ollama", "openai-chat": "openai", "anthropic-chat": "anthropic"}

defined_agents: WeakSet[Agent] = WeakSet()
"""Every Agent that exists, so that what its calls need can be loaded at start-up."""


@dataclass(frozen=True, eq=False)
class Agent:
    """A model with its instructions and tools. Making one needs no key, package or server.

    `model` is a name at the `provider` (`ollama`, `openai` or `anthropic`), or a LangChain model.
    `tools` are functions, LangChain tools, and an `Mcp` for all the tools of that server.
    `options`, such as `temperature` and `max_tokens`, go to the provider's LangChain class.
    `output` is the type of its answer: a pydantic model, a dataclass, a TypedDict or a JSON Schema.
    `key_env` names the variable that holds its key. The provider's usual key is not sent to
    another `base_url` unless it is named here.
    `price` is in US dollars for a million tokens, in and out.
    """

    model: str | BaseChatModel
    _: KW_ONLY
    provider: str = DEFAULT_PROVIDER
    instructions: str = ""
    tools: Sequence[BaseTool | Mcp | Callable[..., Any]] = ()
    base_url: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    output: Any = None
    key_env: str | None = None
    price: tuple[float, float] | None = None
    limit: Limit | None = None

    def __post_init__(self) -> None:
        if (self.options or self.key_env) and not isinstance(self.model, str):
            message = "`options` and `key_env` are for a model that is given by its name"
            raise FlowError(message, code="BAD_SETTING", hint="set them on your LangChain model")
        check_key_env(self.key_env)
        check_limit(self.limit)
        _check_price(self.price)
        if self.output is not None:
            from fanflow.calls.models.output_type import OutputType

            vars(self)["_output_type"] = OutputType(self.output)
        if self.provider not in PROVIDERS:
            others = (
                f"choose from {', '.join(PROVIDERS)}, or give a LangChain chat model as `model`"
            )
            raise FlowError(
                f'there is no provider "{self.provider}"',
                code="BAD_SETTING",
                hint=did_you_mean(self.provider.lower(), PROVIDERS) or others,
            )
        defined_agents.add(self)

    def __repr__(self) -> str:
        """Leave out the address, options and a LangChain model's fields, which may hold keys."""
        return f"Agent({model_name(self)!r}, provider={self.provider!r}, key_env={self.key_env!r})"


def output_type_of(agent: Agent) -> OutputType | None:
    """Return the checked form of the agent's `output`, or None if it answers in text."""
    return vars(agent).get("_output_type")


def provider_of(agent: Agent) -> str:
    """Return the provider's name, or "" for a LangChain model of an unknown provider."""
    if isinstance(agent.model, str):
        return agent.provider
    return _LLM_TYPES.get(getattr(agent.model, "_llm_type", ""), "")


def address_of(agent: Agent) -> str | None:
    """Return the address that is set for the agent, or None for its provider's default."""
    own = agent.options if isinstance(agent.model, str) else vars(agent.model)
    addresses = [*map(own.get, ADDRESS_FIELDS), agent.base_url]
    if provider := PROVIDERS.get(provider_of(agent)):
        addresses += map(os.environ.get, provider.address_variables)
    return next((str(each) for each in addresses if each), None)


def provider_model_name(agent: Agent) -> str:
    """Return the model's name at its provider, reading it from a LangChain model if need be."""
    own = {} if isinstance(agent.model, str) else vars(agent.model)
    return str(own.get("model_name") or own.get("model") or model_name(agent))


def model_name(agent: Agent) -> str:
    """Return the model's name for messages. For a LangChain model, that is its class name."""
    return agent.model if isinstance(agent.model, str) else type(agent.model).__name__


def has_token_limit(agent: Agent) -> bool:
    """Return whether the user limited the output tokens, and so accepts a truncated answer."""
    model, options, defaults = agent.model, agent.options, []
    if not isinstance(model, str):
        options = vars(model)
        if provider_of(agent) == "anthropic":  # ChatAnthropic always sets a limit.
            defaults = [(model.profile or {}).get("max_output_tokens", _ANTHROPIC_LIMIT)]
    places = (options, options.get("extra_body") or {})
    limits = [place.get(name) for place in places for name in _TOKEN_LIMITS]
    return any(isinstance(each, int) and each > 0 and each not in defaults for each in limits)


def _check_price(price: object) -> None:
    match price:
        case None:
            return
        case (int() | float() as input_price, int() | float() as output_price):
            if 0 <= input_price < math.inf and 0 <= output_price < math.inf:
                return
    hint = "give the dollars for a million tokens in and out, as in price=(0.15, 0.60)"
    raise FlowError(f"an Agent's `price` cannot be {price!r}", code="BAD_SETTING", hint=hint)
