"""From an Agent to its LangChain chat model, and what to change when that goes wrong."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pydantic import SecretStr

from fanflow.calls.environment import causes_of, connection_fault, environment_fault, proxy_advice
from fanflow.calls.models.agent import Agent
from fanflow.calls.models.ollama import TOO_LONG, ollama_options
from fanflow.calls.quoting import quoted, stated_reason
from fanflow.calls.retry import HttpFailure
from fanflow.errors import AgentError
from fanflow.keys import key_hint, key_in, missing_key
from fanflow.providers import PROVIDERS, Provider
from fanflow.urls import is_http_url, without_secrets

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

# A model may be used from several event loops, and a kept connection works in only one.
_NO_REUSE = {"Connection": "close"}
# By name, because the providers do not all use the same HTTP library.
_NO_CONNECTION = {"ConnectError", "ConnectTimeout", "ConnectionError", "UnsupportedProtocol"}

_AUTH_TOKEN = "ANTHROPIC_AUTH_TOKEN"
_OWN_KEYS = ("api_key", "auth_token", "credentials")

_importing = threading.Lock()


def model_of(agent: Agent) -> HostedModel | OwnModel:
    if not isinstance(agent.model, str):
        return OwnModel(agent.model)
    provider = PROVIDERS[agent.provider]
    variable = agent.key_env or provider.key_variable
    if variable == "ANTHROPIC_API_KEY" and not key_in(variable) and key_in(_AUTH_TOKEN):
        variable = _AUTH_TOKEN
    return HostedModel(
        provider,
        agent.model,
        address=agent.base_url or os.environ.get(provider.address_variable) or None,
        address_setting="the Agent's base_url" if agent.base_url else provider.address_variable,
        key=next(filter(None, map(agent.options.get, _OWN_KEYS)), None) or key_in(variable),
        key_variable=variable,
        needs_key=bool(agent.key_env),
        options=dict(agent.options),
    )


@dataclass(frozen=True)
class OwnModel:
    """A LangChain model that a user made. It does its own resending."""

    chat: BaseChatModel

    def connect(self) -> BaseChatModel:
        """Where its user has not chosen: a dropped stream raises, and a silent one may go on."""
        fields, changes = vars(self.chat), dict[str, Any]()
        # LangChain asks for a finish reason only at the provider's own address.
        always_finishes = ("openai-chat", "azure-openai-chat", "anthropic-chat")
        is_undecided = fields.get("require_finish_signal", False) is None
        if is_undecided and self.chat._llm_type in always_finishes:
            changes["require_finish_signal"] = True
        if "stream_chunk_timeout" in fields.keys() - self.chat.model_fields_set:
            changes["stream_chunk_timeout"] = None
        return self.chat.model_copy(update=changes) if changes else self.chat

    def explain(self, error: Exception) -> AgentError:
        keys = [each for each in vars(self.chat).values() if isinstance(each, SecretStr)]
        return _no_answer(f"the model {type(self.chat).__name__}", error, _texts(keys))


@dataclass(frozen=True)
class HostedModel:
    """A provider's model, with the address and key that are in force for it."""

    provider: Provider
    model: str
    address: str | None = field(repr=False)
    address_setting: str
    key: object = field(repr=False, hash=False)
    key_variable: str
    needs_key: bool
    """Wherever it is hosted."""
    options: Mapping[str, Any] = field(repr=False, hash=False)

    @property
    def name(self) -> str:
        return f"the {self.provider.name} model {self.model}"

    def connect(self) -> BaseChatModel:
        """Slow the first time, which imports the provider's package."""
        # A server of one's own, such as vLLM, often has no keys.
        if not self.key and (self.needs_key or (self.provider.needs_key and not self.address)):
            raise missing_key(self.name, self.key_variable)
        if isinstance(self.key, str) and not (self.key.isascii() and self.key.isprintable()):
            problem = f"the key of {self.name} has a character that HTTP does not allow"
            raise AgentError(problem, hint=key_hint(self.key_variable))
        # Ollama would take an address that it cannot read to mean this machine.
        if self.address and not (
            is_http_url(self.address) or self.address_setting == "OLLAMA_HOST"
        ):
            hint = f"make {self.address_setting} a URL that begins with http:// or https://"
            raise AgentError(f"{self.name} has no valid address", hint=hint)
        try:
            with _importing:
                return _chat_model(self)
        except ImportError as error:
            package = f"langchain-{self.provider.name}"
            problem, hint = f"{self.name} needs the package {package}", f"run `uv add {package}`"
            raise environment_fault(self.name, error) or AgentError(problem, hint=hint) from None
        except Exception as error:
            raise _no_answer(self.name, error, self._secrets) from None

    def explain(self, error: Exception) -> AgentError:
        """A model only answers, so any fault that may pass is worth another try."""
        kinds = {type(cause).__name__ for cause in causes_of(error)}
        if status := getattr(error, "status_code", None):
            body = getattr(error, "body", None) or getattr(error, "error", None)
            problem, hint = self._refusal(status, quoted(stated_reason(body), self._secrets))
            responses = filter(None, (getattr(each, "response", None) for each in causes_of(error)))
            later = next((each.headers.get("retry-after", "") for each in responses), "")
            failure = HttpFailure(
                f"{self.name} {problem}",
                hint=hint,
                status=status,
                retry_after=later,
                body=str(body),
            )
            failure.worth_resending |= status >= 500 or status in (408, 409)
            failure.may_be_accepted = False
            return failure
        if kinds & _NO_CONNECTION:
            cure = "check the network" if self.provider.needs_key else "run `ollama serve`"
            now = without_secrets(self.address) if self.address else "not set"
            hint = f"{cure}, or correct {self.address_setting} (now {now}){proxy_advice()}"
            return connection_fault(self.name, error, hint)
        unknown = _no_answer(self.name, error, self._secrets)
        if not kinds & {"APIConnectionError", "APITimeoutError"}:
            return unknown
        broken = HttpFailure(str(unknown), hint=unknown.hint)
        broken.worth_resending = True
        return broken

    def _refusal(self, status: int, reason: str) -> tuple[str, str | None]:
        if status == 401:  # Its reason is left out, as OpenAI's shows both ends of the key.
            return "denied access (HTTP 401)", key_hint(self.key_variable)
        if status == 403:
            hint = f"check that the key in {self.key_variable} may use this model"
            return f"denied access (HTTP 403){reason}", hint
        if status == 404:
            cure = "" if self.provider.needs_key else f"run `ollama pull {self.model}`, or "
            return (
                f"was not found{reason}",
                f"{cure}correct the model's name, or {self.address_setting}",
            )
        if TOO_LONG in reason:
            hint = 'send less, or give it more room, as in options={"num_ctx": 32768}'
            return "cannot take so long a prompt", f"{hint}, if the model has that much"
        return f"reported an error{reason or f' (HTTP {status})'}", None

    @property
    def _secrets(self) -> list[str]:
        return _texts([self.key, *_own_headers(self.options).values()])


def _no_answer(name: str, error: Exception, secrets: list[str]) -> AgentError:
    """For an error that we know nothing of. Its text goes in the hint, which stays local."""
    detail = f"{type(error).__name__}{quoted(str(error), secrets)}"
    return environment_fault(name, error) or AgentError(f"{name} gave no answer", hint=detail)


def _texts(secrets: Iterable[object]) -> list[str]:
    return [
        each.get_secret_value() if isinstance(each, SecretStr) else str(each) for each in secrets
    ]


def _own_headers(options: Mapping[str, Any]) -> Mapping[str, str]:
    return options.get("default_headers") or options.get("client_kwargs", {}).get("headers") or {}


@lru_cache(maxsize=64)
def _chat_model(hosted: HostedModel) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    provider = hosted.provider.name
    options = {**({"base_url": hosted.address} if hosted.address else {}), **hosted.options}
    headers = {**_NO_REUSE, **_own_headers(options)}
    if provider == "ollama":
        bearer = {"authorization": f"Bearer {hosted.key}"} if hosted.needs_key else {}
        options = ollama_options(options, bearer | headers)
    else:
        options = {"max_retries": 0, "require_finish_signal": True, **options}  # `send` resends.
        options |= {"default_headers": headers}
        if not any(map(options.get, _OWN_KEYS)):
            is_token = provider == "anthropic" and hosted.key_variable == _AUTH_TOKEN
            token = {"auth_token": hosted.key, "api_key": ""}  # Or it would read its usual key too.
            options |= token if is_token else {"api_key": hosted.key or "none"}
    if provider == "openai":
        from fanflow.calls.models.openai_style import OpenAIStyleChat

        # A call has its own timeout, and a model may think for minutes before its first word.
        options = {"stream_chunk_timeout": None, "stream_usage": True, **options}
        return OpenAIStyleChat(model=hosted.model, **options)
    chat: BaseChatModel = init_chat_model(hosted.model, model_provider=provider, **options)
    return chat
