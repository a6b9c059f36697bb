"""Agent: a model, as a user describes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from fanflow.errors import FlowError, did_you_mean
from fanflow.providers import DEFAULT_PROVIDER, PROVIDERS

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.tools import BaseTool

_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")
_ANTHROPIC_LIMIT = 4096  # What ChatAnthropic sets for a model that it does not know.


@dataclass(frozen=True, eq=False)
class Agent:
    """A model with its instructions and tools. Making one needs no key, package or server.

    `model` is a name at the `provider` (`ollama`, `openai` or `anthropic`), or a LangChain model.
    `options`, such as `temperature` and `max_tokens`, go to the provider's LangChain class.
    """

    model: str | BaseChatModel
    _: KW_ONLY
    provider: str = DEFAULT_PROVIDER
    instructions: str = ""
    tools: Sequence[BaseTool | Callable[..., Any]] = ()
    base_url: str | None = field(default=None, repr=False)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.options and not isinstance(self.model, str):
            message = "`options` are for a model that is given by its name"
            raise FlowError(message, code="BAD_SETTING", hint="set them on your LangChain model")
        if self.provider not in PROVIDERS:
            others = (
                f"choose from {', '.join(PROVIDERS)}, or give a LangChain chat model as `model`"
            )
            raise FlowError(
                f'there is no provider "{self.provider}"',
                code="BAD_SETTING",
                hint=did_you_mean(self.provider.lower(), PROVIDERS) or others,
            )


def model_name(agent: Agent) -> str:
    return agent.model if isinstance(agent.model, str) else type(agent.model).__name__


def has_token_limit(agent: Agent) -> bool:
    """Whether its user set one, and so means to have what fits in it."""
    model, options, defaults = agent.model, agent.options, []
    if not isinstance(model, str):
        options = vars(model)
        if getattr(model, "_llm_type", None) == "anthropic-chat":  # It always has a limit.
            defaults = [(model.profile or {}).get("max_output_tokens", _ANTHROPIC_LIMIT)]
    places = (options, options.get("extra_body") or {})
    limits = [place.get(name) for place in places for name in _TOKEN_LIMITS]
    return any(isinstance(each, int) and each > 0 and each not in defaults for each in limits)
