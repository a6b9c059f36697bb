"""The model providers: how to connect to each, and what to change when that goes wrong."""

from __future__ import annotations

import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from fanflow.agents.addresses import http_url, shown
from fanflow.agents.failures import quoted, stated_reason
from fanflow.errors import AgentError

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

# A model may be used from several event loops, and a kept connection works in only one.
_NO_REUSE = {"Connection": "close"}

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

    @classmethod
    def find(cls, provider: str, model: str, base_url: str | None) -> HostedModel:
        variables = PROVIDERS[provider]
        return cls(
            provider,
            model,
            address=base_url or os.environ.get(variables.address_variable) or None,
            address_setting="the Agent's base_url" if base_url else variables.address_variable,
            key=os.environ.get(variables.key_variable, "").strip(),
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
        except ImportError as error:
            package = f"langchain-{self.provider}"
            raise AgentError(
                f"{self.name} needs the package {package}", hint=f"run `uv add {package}`"
            ) from error
        except Exception as error:
            raise no_answer(self.name, error, [self.key]) from None

    def explain(self, error: Exception) -> AgentError:
        status = getattr(error, "status_code", None)
        if status in (401, 403):
            return AgentError(f"{self.name} denied access (HTTP {status})", hint=self._key_hint)
        if status == 404:
            cure = f"run `ollama pull {self.model}`, or " if self.provider == "ollama" else ""
            hint = f"{cure}correct the model's name, or {self.address_setting}"
            return AgentError(f"{self.name} was not found", hint=hint)
        if status:
            reason = stated_reason(getattr(error, "body", None) or getattr(error, "error", None))
            return AgentError(f"{self.name} reported an error{quoted(reason, [self.key])}")
        if any(map(_is_no_connection, _causes(error))):
            cure = "run `ollama serve`" if self.provider == "ollama" else "check the network"
            now = shown(self.address) if self.address else "not set"
            hint = f"{cure}, or correct {self.address_setting} (now {now})"
            return AgentError(f"{self.name} is unreachable", hint=hint)
        return no_answer(self.name, error, [self.key])

    @property
    def _key_variable(self) -> str:
        return PROVIDERS[self.provider].key_variable

    @property
    def _key_hint(self) -> str:
        return f"set {self._key_variable} to a valid key, in .env or in the environment"


def no_answer(name: str, error: Exception, keys: list[str]) -> AgentError:
    """For an error that we know nothing of. Its text goes in the hint, which stays local."""
    detail = f"{type(error).__name__}{quoted(str(error), keys)}"
    return AgentError(f"{name} gave no answer", hint=detail)


@lru_cache(maxsize=64)
def _chat_model(hosted: HostedModel) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    options: dict[str, Any] = {"api_key": hosted.key or "none", "default_headers": _NO_REUSE}
    if hosted.provider == "ollama":
        options = {"client_kwargs": {"headers": dict(_NO_REUSE)}}
    if hosted.address:
        options["base_url"] = hosted.address
    chat: BaseChatModel = init_chat_model(hosted.model, model_provider=hosted.provider, **options)
    return chat


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _is_no_connection(error: BaseException) -> bool:
    # By name, because the providers do not all use the same HTTP library.
    names = ("ConnectError", "ConnectTimeout", "ConnectionError", "UnsupportedProtocol")
    return type(error).__name__ in names
