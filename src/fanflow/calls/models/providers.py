"""The model providers: how to connect to each, and what to change when that goes wrong."""

from __future__ import annotations

import os
import threading
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from fanflow.calls.environment import causes_of, connection_fault, environment_fault, proxy_advice
from fanflow.calls.retry import quoted, stated_reason
from fanflow.errors import AgentError
from fanflow.urls import http_url, shown

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

# A model may be used from several event loops, and a kept connection works in only one.
_NO_REUSE = {"Connection": "close"}

_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")
_ANTHROPIC_LIMIT = 4096  # What ChatAnthropic sets for a model that it does not know.

_importing = threading.Lock()


@dataclass(frozen=True)
class Provider:
    address_variable: str
    key_variable: str
    look_up: Callable[[Any, str], Awaitable[object]]
    """Given a chat model and its name, a request that costs nothing and fails as a call would."""


async def _look_up_openai(chat: Any, name: str) -> None:
    client = chat.root_async_client
    if name not in [model.id async for model in client.models.list()]:
        await client.models.retrieve(name)  # Not first, because many servers only have the list.


PROVIDERS = {
    "ollama": Provider(
        "OLLAMA_HOST", "OLLAMA_API_KEY", lambda chat, name: chat._async_client.show(name)
    ),
    "openai": Provider("OPENAI_BASE_URL", "OPENAI_API_KEY", _look_up_openai),
    "anthropic": Provider(
        "ANTHROPIC_BASE_URL",
        "ANTHROPIC_API_KEY",
        lambda chat, name: chat._async_client.models.retrieve(name),
    ),
}


@dataclass(frozen=True)
class HostedModel:
    """A model with the address and key that are in force for it."""

    provider: str
    model: str
    address: str | None = field(repr=False)
    address_setting: str
    key: str = field(repr=False)
    options: Mapping[str, Any] = field(repr=False, hash=False)

    @classmethod
    def find(
        cls, provider: str, model: str, base_url: str | None, options: Mapping[str, Any]
    ) -> HostedModel:
        variables = PROVIDERS[provider]
        return cls(
            provider,
            model,
            address=base_url or os.environ.get(variables.address_variable) or None,
            address_setting="the Agent's base_url" if base_url else variables.address_variable,
            key=str(options.get("api_key") or os.environ.get(variables.key_variable, "")).strip(),
            options=dict(options),
        )

    @property
    def name(self) -> str:
        return f"the {self.provider} model {self.model}"

    def connect(self) -> BaseChatModel:
        """Slow the first time, which imports the provider's package."""
        # A server of one's own, such as vLLM, often has no keys.
        if not (self.key or self.address or self.provider == "ollama"):
            raise AgentError(f"{self.name} needs {self._key_variable}", hint=self._key_hint)
        # Ollama would take an address that it cannot read to mean this machine.
        if self.address and not (http_url(self.address) or self.address_setting == "OLLAMA_HOST"):
            hint = f"make {self.address_setting} a URL that begins with http:// or https://"
            raise AgentError(f"{self.name} has no valid address", hint=hint)
        try:
            with _importing:
                return _chat_model(self)
        except Exception as error:
            raise environment_fault(self.name, error) or self._not_made(error) from None

    def _not_made(self, error: Exception) -> AgentError:
        if not isinstance(error, ImportError):
            return no_answer(self.name, error, [self.key])
        package = f"langchain-{self.provider}"
        return AgentError(
            f"{self.name} needs the package {package}", hint=f"run `uv add {package}`"
        )

    def explain(self, error: Exception) -> AgentError:
        if status := getattr(error, "status_code", None):
            body = getattr(error, "body", None) or getattr(error, "error", None)
            return self._refusal(status, quoted(stated_reason(body), [self.key]))
        if any(map(_is_no_connection, causes_of(error))):
            cure = "run `ollama serve`" if self.provider == "ollama" else "check the network"
            now = shown(self.address) if self.address else "not set"
            hint = f"{cure}, or correct {self.address_setting} (now {now}){proxy_advice()}"
            unreachable = AgentError(f"{self.name} is unreachable", hint=hint)
            return connection_fault(self.name, error) or unreachable
        return no_answer(self.name, error, [self.key])

    def _refusal(self, status: int, reason: str) -> AgentError:
        if status == 401:  # Its reason is left out, as OpenAI's shows both ends of the key.
            return AgentError(f"{self.name} denied access (HTTP 401)", hint=self._key_hint)
        if status == 403:
            hint = f"check that the key in {self._key_variable} may use this model"
            return AgentError(f"{self.name} denied access (HTTP 403){reason}", hint=hint)
        if status == 404:
            cure = f"run `ollama pull {self.model}`, or " if self.provider == "ollama" else ""
            hint = f"{cure}correct the model's name, or {self.address_setting}"
            return AgentError(f"{self.name} was not found{reason}", hint=hint)
        return AgentError(f"{self.name} reported an error{reason or f' (HTTP {status})'}")

    @property
    def _key_variable(self) -> str:
        return PROVIDERS[self.provider].key_variable

    @property
    def _key_hint(self) -> str:
        return f"set {self._key_variable} to a valid key, in .env or in the environment"


def no_answer(name: str, error: Exception, keys: list[str]) -> AgentError:
    """For an error that we know nothing of. Its text goes in the hint, which stays local."""
    detail = f"{type(error).__name__}{quoted(str(error), keys)}"
    # Anthropic's client is made only as it is first used.
    return environment_fault(name, error) or AgentError(f"{name} gave no answer", hint=detail)


def strict(chat: BaseChatModel) -> BaseChatModel:
    """Have a dropped stream raise. LangChain does so only at the provider's own address."""
    always_finishes = ("openai-chat", "azure-openai-chat", "anthropic-chat")
    is_undecided = vars(chat).get("require_finish_signal", False) is None
    if is_undecided and chat._llm_type in always_finishes:
        return chat.model_copy(update={"require_finish_signal": True})
    return chat


def own_token_limit(model: str | BaseChatModel, options: Mapping[str, Any]) -> bool:
    """Whether the user set one, in an Agent's options or on a LangChain model."""
    defaults = []
    if not isinstance(model, str):
        options = vars(model)
        if getattr(model, "_llm_type", None) == "anthropic-chat":  # It always has a limit.
            defaults = [(model.profile or {}).get("max_output_tokens", _ANTHROPIC_LIMIT)]
    limits = [options.get(name) for name in _TOKEN_LIMITS]
    return any(isinstance(each, int) and each > 0 and each not in defaults for each in limits)


@lru_cache(maxsize=64)
def _chat_model(hosted: HostedModel) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    options = {**({"base_url": hosted.address} if hosted.address else {}), **hosted.options}
    if hosted.provider == "ollama":
        if "max_tokens" in options:
            options["num_predict"] = options.pop("max_tokens")
        options.setdefault("client_kwargs", {"headers": dict(_NO_REUSE)})
    else:
        options["api_key"] = hosted.key or "none"
        options["default_headers"] = {**_NO_REUSE, **options.get("default_headers", {})}
        options.setdefault("require_finish_signal", True)
    if hosted.provider == "openai":
        from fanflow.calls.models.openai_style import OpenAIStyleChat

        return OpenAIStyleChat(model=hosted.model, **options)
    chat: BaseChatModel = init_chat_model(hosted.model, model_provider=hosted.provider, **options)
    return chat


def _is_no_connection(error: BaseException) -> bool:
    # By name, because the providers do not all use the same HTTP library.
    names = ("ConnectError", "ConnectTimeout", "ConnectionError", "UnsupportedProtocol")
    return type(error).__name__ in names
