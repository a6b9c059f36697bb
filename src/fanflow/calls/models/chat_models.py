"""Creates the LangChain chat model for an Agent, and translates that model's errors."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic import SecretStr

from fanflow.calls.models import provider_errors
from fanflow.calls.models.agent import ADDRESS_FIELDS, Agent, address_of
from fanflow.calls.models.prices import usage_of_flow
from fanflow.calls.models.provider_errors import PromptTooLong
from fanflow.calls.proxy_and_tls import (
    connection_error,
    environment_error,
    proxy_hint,
    proxy_variables,
)
from fanflow.calls.retry import HttpFailure
from fanflow.calls.sanitize import error_message_in, quote_reason
from fanflow.errors import AgentError
from fanflow.keys import key_hint, missing_key, read_key
from fanflow.providers import PROVIDERS, Provider
from fanflow.urls import display_address, is_http_url, secrets_in

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

# A model may be used from several event loops, and a connection works in only one. So a client
# that is not our own must keep none.
_NO_REUSE = {"Connection": "close"}
# With any of these options, LangChain makes or is given the client of an `openai` model.
_CLIENT_OPTIONS = {"async_client", "http_async_client", "http_socket_options", "openai_proxy"}

_OPENAI = display_address(PROVIDERS["openai"].default_address)
_AUTH_TOKEN = "ANTHROPIC_AUTH_TOKEN"
# The options that give a key, each with the name that it is passed on under.
_KEY_OPTIONS = {
    "api_key": "api_key",
    "openai_api_key": "api_key",
    "anthropic_api_key": "api_key",
    "auth_token": "auth_token",
    "anthropic_auth_token": "auth_token",
    "credentials": "credentials",
}
_KEY_HEADERS = ("authorization", "x-api-key")
_NO_KEY = "none"  # Given no key at all, a provider's package would look for its usual one.

MAX_CHAT_MODELS = 64

_chat_models: dict[HostedModel, BaseChatModel] = {}
_import_lock = threading.Lock()


def chat_model_of(agent: Agent) -> HostedModel | OwnModel:
    """Return the agent's model, with the address and key that apply to it now."""
    address = address_of(agent)
    if not isinstance(agent.model, str):
        return OwnModel(agent.model, address)
    provider = PROVIDERS[agent.provider]
    is_usual = _is_usual_address(address, provider)
    variable = agent.key_env or _usual_key_variable(provider)
    key = read_key(variable) if agent.key_env or is_usual else ""
    return HostedModel(
        provider,
        agent.model,
        address=address,
        address_setting=_address_setting(agent, provider),
        is_usual_address=is_usual,
        key=next(iter(_own_keys(agent.options).values()), key),
        key_variable=variable,
        has_key_env=bool(agent.key_env),
        options=dict(agent.options),
    )


@dataclass(frozen=True)
class OwnModel:
    """A LangChain model that the user created. It does its own retries."""

    chat: BaseChatModel = field(repr=False)
    address: str | None = field(repr=False)

    def connected(self) -> BaseChatModel:
        """Return the same as `connect`, which is never slow for such a model."""
        return self.connect()

    def connect(self) -> BaseChatModel:
        """Return the model, with our defaults for the stream options that its user did not set.

        With them, a dropped stream raises an error, and a silent stream does not time out.
        """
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
        """Translate an error that the model raised, masking any secret in it."""
        keys = [each for each in vars(self.chat).values() if isinstance(each, SecretStr)]
        secrets = [*map(_secret_text, keys), *secrets_in(self.address or "")]
        name = f"the model {type(self.chat).__name__}"
        if provider_errors.is_prompt_too_long(error):
            hint = f"send less{quote_reason(str(error), secrets)}"
            return PromptTooLong(f"{name} cannot take so long a prompt", hint=hint)
        return _unknown_failure(name, error, secrets)


@dataclass(frozen=True)
class HostedModel:
    """A provider's model, with the address and key that are in force for it."""

    provider: Provider
    model: str
    address: str | None = field(repr=False)
    address_setting: str
    is_usual_address: bool
    """Whether the address may get the provider's usual key, and headers from its variables."""
    key: object = field(repr=False, hash=False)
    key_variable: str
    has_key_env: bool
    options: Mapping[str, Any] = field(repr=False, hash=False)

    @property
    def name(self) -> str:
        return f"the {self.provider.name} model {self.model}"

    def connected(self) -> BaseChatModel | None:
        """Return the chat model if `connect` has already made it."""
        return _chat_models.get(self)

    def connect(self) -> BaseChatModel:
        """Return the chat model. The first call is slow, as it imports the provider's package."""
        # A self-hosted server, such as vLLM, often needs no key.
        is_at_provider = self.is_usual_address and not self.address
        if not self.key and (self.has_key_env or (self.provider.needs_key and is_at_provider)):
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
            with _import_lock:
                if len(_chat_models) > MAX_CHAT_MODELS:
                    del _chat_models[next(iter(_chat_models))]
                return self.connected() or _chat_models.setdefault(self, _chat_model(self))
        except ImportError as error:
            package = f"langchain-{self.provider.name}"
            problem, hint = f"{self.name} needs the package {package}", f"run `uv add {package}`"
            raise environment_error(self.name, error) or AgentError(problem, hint=hint) from None
        except Exception as error:
            raise _unknown_failure(self.name, error, self._secrets) from None

    def explain(self, error: Exception) -> AgentError:
        """Translate an error that the model raised, masking any secret in it.

        A request to a model has no side effects, so every temporary failure may be retried.
        """
        status, body = provider_errors.status_of(error), provider_errors.body_of(error)
        reason = quote_reason(error_message_in(body), self._secrets)
        if provider_errors.is_prompt_too_long(error):
            return self._prompt_too_long(reason)
        if status:
            problem, hint = self._describe_status(status, reason)
            failure = HttpFailure(
                f"{self.name} {problem}",
                hint=hint,
                status=status,
                retry_after=provider_errors.retry_after_of(error),
                body=str(body),
            )
            failure.is_retryable |= status >= 500 or status in (408, 409)
            failure.may_be_accepted = False
            if isinstance(body, dict):  # A served flow may have paid for calls before it failed.
                vars(failure)["usage"] = usage_of_flow(body.get("usage"))
            return failure
        if provider_errors.is_unconnected(error):
            step = "check the network" if self.provider.needs_key else "run `ollama serve`"
            now = display_address(self.address) if self.address else "not set"
            hint = f"{step}, or correct {self.address_setting} (now {now}){proxy_hint()}"
            return connection_error(self.name, error, hint)
        unknown = _unknown_failure(self.name, error, self._secrets)
        if not provider_errors.is_broken_connection(error):
            return unknown
        broken = HttpFailure(str(unknown), hint=unknown.hint)
        broken.is_retryable = True
        return broken

    def _describe_status(self, status: int, reason: str) -> tuple[str, str | None]:
        if status == 401:
            reason = ""  # OpenAI's message shows both ends of the key.
        if status in (401, 403) and not (self.is_usual_address or self.has_key_env):
            host = display_address(self.address or "the LangSmith gateway")
            hint = f"name the variable that holds the key for {host} with key_env=; "
            hint += f'to send it the usual key, write key_env="{self.key_variable}"'
            return f"has no `key_env`, and {host} denied access (HTTP {status}){reason}", hint
        if status == 401:
            return "denied access (HTTP 401)", key_hint(self.key_variable)
        if status == 403:
            hint = f"check that the key in {self.key_variable} may use this model"
            return f"denied access (HTTP 403){reason}", hint
        if status == 404:
            step = "" if self.provider.needs_key else f"run `ollama pull {self.model}`, or "
            return (
                f"was not found{reason}",
                f"{step}correct the model's name, or {self.address_setting}",
            )
        return f"reported an error{reason or f' (HTTP {status})'}", None

    def _prompt_too_long(self, reason: str) -> PromptTooLong:
        hint = "send less, or use a model with a larger context"
        if self.provider.name == "ollama":
            hint += ', or give it more room, as in options={"num_ctx": 32768}'
        return PromptTooLong(f"{self.name} cannot take so long a prompt{reason}", hint=hint)

    @property
    def _secrets(self) -> list[str]:
        custom = os.environ.get(f"{self.provider.name.upper()}_CUSTOM_HEADERS", "").splitlines()
        headers = [*_own_headers(self.options).values(), *(h.partition(":")[2] for h in custom)]
        return [*map(_secret_text, [self.key, *headers]), *secrets_in(self.address or "")]


def _is_usual_address(address: str | None, provider: Provider) -> bool:
    """Return whether the address is the provider's default, or is set by the provider's variable.

    The path is compared too, as each path of a gateway may lead to a different company.
    """
    if address is None:  # LangChain then prefers its gateway, if that is on, to the default.
        gateway = os.environ.get("LANGSMITH_GATEWAY", "").lower()
        return provider.name == "ollama" or gateway in ("", "0", "false", "no")

    def normalized(url: str) -> str:
        return url.removeprefix("http://").rstrip("/")  # OLLAMA_HOST needs no scheme.

    usual = [provider.default_address, *map(os.environ.get, provider.address_variables)]
    return normalized(address) in map(normalized, filter(None, usual))


def _usual_key_variable(provider: Provider) -> str:
    has_token = provider.name == "anthropic" and read_key(_AUTH_TOKEN)
    return (
        _AUTH_TOKEN if has_token and not read_key(provider.key_variable) else provider.key_variable
    )


def _address_setting(agent: Agent, provider: Provider) -> str:
    if agent.base_url or any(map(agent.options.get, ADDRESS_FIELDS)):
        return "the Agent's base_url"
    return next(filter(os.environ.get, provider.address_variables), provider.address_variables[0])


def _unknown_failure(name: str, error: Exception, secrets: list[str]) -> AgentError:
    """Wrap an unknown error. Its text goes in the hint, which remote callers never see."""
    detail = f"{type(error).__name__}{quote_reason(str(error), secrets)}"
    return environment_error(name, error) or AgentError(f"{name} gave no answer", hint=detail)


def _secret_text(secret: object) -> str:
    return secret.get_secret_value() if isinstance(secret, SecretStr) else str(secret)


def _own_keys(options: Mapping[str, Any]) -> dict[str, Any]:
    return {usual: options[name] for name, usual in _KEY_OPTIONS.items() if options.get(name)}


def _own_headers(options: Mapping[str, Any]) -> Mapping[str, str]:
    ollama_clients = (options.get(name, {}) for name in ("async_client_kwargs", "client_kwargs"))
    places = [options.get("default_headers"), *(each.get("headers") for each in ollama_clients)]
    return next(filter(None, places), {})


def _chat_model(hosted: HostedModel) -> BaseChatModel:
    # The address and the key go in under one name each, so that no other option can override them.
    replaced = (*ADDRESS_FIELDS, *_KEY_OPTIONS)
    options = {name: value for name, value in hosted.options.items() if name not in replaced}
    options |= {"base_url": hosted.address} if hosted.address else {}
    headers = {**_NO_REUSE, **_own_headers(options)}
    if hosted.provider.name == "ollama":
        return _ollama_model(hosted, options, headers)
    # The package must not retry, as `send` does that.
    options = {"max_retries": 0, "require_finish_signal": True, **options}
    options |= {"default_headers": headers, **_key_options(hosted)}
    make = _openai_model if hosted.provider.name == "openai" else _anthropic_model
    return make(hosted, options)


def _key_options(hosted: HostedModel) -> dict[str, Any]:
    """Return the options that carry the key."""
    # `api_key` is always set, or LangChain would send the usual key along with a token.
    is_token = hosted.provider.name == "anthropic" and hosted.key_variable == _AUTH_TOKEN
    ours = {"auth_token" if is_token else "api_key": hosted.key or _NO_KEY}
    return {"api_key": ""} | (_own_keys(hosted.options) or ours)


def _ollama_model(
    hosted: HostedModel, options: dict[str, Any], headers: dict[str, str]
) -> BaseChatModel:
    from fanflow.calls.models.ollama import ollama_chat

    # Ollama's package sends OLLAMA_API_KEY to any host, unless it is given this header.
    if hosted.key or os.environ.get(hosted.key_variable):
        headers = {"authorization": f"Bearer {_secret_text(hosted.key or _NO_KEY)}", **headers}
    return ollama_chat(hosted.model, options, headers)


def _openai_model(hosted: HostedModel, options: dict[str, Any]) -> BaseChatModel:
    from fanflow.calls.models.openai_style import OpenAIStyleChat, pooled_client

    # A call has its own timeout, and a model may think for minutes before its first word.
    options = {"stream_chunk_timeout": None, "stream_usage": True, **options}
    if not (
        options.keys() & _CLIENT_OPTIONS or proxy_variables() or os.environ.get("OPENAI_PROXY")
    ):
        options |= {
            "http_async_client": pooled_client(),
            "default_headers": _own_headers(hosted.options),
        }
    chat = OpenAIStyleChat(model=hosted.model, **options)
    # Only OpenAI itself is sure to know the newer name.
    is_at_openai = display_address(hosted.address or _OPENAI) == _OPENAI
    chat.keeps_max_tokens = not (is_at_openai or "max_completion_tokens" in options)
    if "async_client" not in options:
        client = chat.root_async_client
        _drop_environment_headers(client, hosted, options["default_headers"])
        if not hosted.is_usual_address:  # OPENAI_ORG_ID and the like become headers too.
            client.organization = options.get("organization") or options.get("openai_organization")
            client.project = None
    return chat


def _anthropic_model(hosted: HostedModel, options: dict[str, Any]) -> BaseChatModel:
    from fanflow.calls.models.anthropic import AnthropicChat

    if secrets_in(hosted.address or ""):  # The package's own spans would hold the whole URL.
        os.environ.setdefault("ANTHROPIC_OPEN_TELEMETRY", "false")
    chat = AnthropicChat(model_name=hosted.model, **options)
    if "async_client" not in options:
        _drop_environment_headers(chat._async_client, hosted, options["default_headers"])
    return chat


def _drop_environment_headers(client: Any, hosted: HostedModel, own: Mapping[str, str]) -> None:
    """Remove the headers from the environment that must not be sent with this model's requests.

    A client adds OPENAI_CUSTOM_HEADERS or ANTHROPIC_CUSTOM_HEADERS, and has no option not to.
    """
    headers = client._custom_headers
    if not hosted.is_usual_address:
        headers = {}
    elif hosted.has_key_env or _own_keys(hosted.options):
        headers = {name: each for name, each in headers.items() if name.lower() not in _KEY_HEADERS}
    client._custom_headers = {**headers, **own}
