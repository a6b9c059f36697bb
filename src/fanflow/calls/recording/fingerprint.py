"""The fingerprint by which a recording finds a request: a hash of who sends it, and of what.

Credentials are left out, so that a replay works with another API key or with none. The hash would
hide them anyway.
"""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, timedelta
from enum import Enum
from numbers import Number
from pathlib import Path, PurePath
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import BaseModel, SecretStr

from fanflow.attempt import Attempt
from fanflow.calls.a2a.remote import reference_of
from fanflow.calls.mcp.server import Mcp
from fanflow.calls.models.agent import (
    ADDRESS_FIELDS,
    Agent,
    address_of,
    provider_model_name,
    provider_of,
)
from fanflow.calls.request import Callee, Request
from fanflow.state.json_values import to_jsonable
from fanflow.urls import without_secrets

# The options of the providers' classes that cannot change an answer. Every other option counts.
_IGNORED_OPTIONS = {
    *("api_key", "openai_api_key", "anthropic_api_key", "auth_token", "anthropic_auth_token"),
    *("azure_ad_token", "credentials", "auth", "cookies"),
    *("timeout", "request_timeout", "default_request_timeout", "stream_chunk_timeout"),
    "max_retries",
}
_URL_OPTIONS = {*ADDRESS_FIELDS, "openai_proxy", "anthropic_proxy", "proxy"}
_HTTP_OPTIONS = {"headers", "default_headers", "extra_headers", "default_query", "extra_query"}
# A header or a query parameter is a credential if its name ends in one of these.
_CREDENTIAL_ENDINGS = ("key", "token", "secret", "password", "auth", "authorization", "cookie")

_IGNORED_BY_0_1 = re.compile(
    r"key|secret|passw|auth|cookie|credential|token(?!s)|timeout|max_retries", re.IGNORECASE
)

_Normalize = Callable[[Any], object]


def fingerprint(request: Request, attempt: Attempt) -> str:
    """Return a hash of the request, and of the node and branches that send it."""
    return _hash(request, attempt, _normalize)


def fingerprint_of_0_1(request: Request, attempt: Attempt) -> str:
    """Return the fingerprint that version 0.1 recorded, which left out some options that count."""
    return _hash(request, attempt, _normalize_as_0_1)


def _hash(request: Request, attempt: Attempt, normalize: _Normalize) -> str:
    request = request.original or request
    sent = {
        # A branch is named after its first node. Listed once, the name still matches after the
        # other branches are removed.
        "by": list(dict.fromkeys([*attempt.sources, attempt.node])),
        "to": _callee(request.callee, normalize),
        "tool": request.tool,
        "messages": [_message_fields(each) for each in request.messages],
        "data": request.data,
        "files": request.files,
        "output": request.output_type,
        "tools": [_tool_schema(each) for each in request.tools],
        "settings": normalize(request.settings),
        "headers": request.auth and to_jsonable(normalize({"headers": request.auth}))["headers"],
        "context": request.context_id,
        "task": request.task_id,
    }
    # Empty fields are left out, so that adding a field here does not invalidate old recordings.
    given = {name: each for name, each in sent.items() if each not in (None, {}, [], ())}
    return hashlib.sha256(json.dumps(given, default=to_jsonable).encode()).hexdigest()[:32]


def _callee(callee: Callee, normalize: _Normalize) -> object:
    if isinstance(callee, Mcp):
        if isinstance(callee.server, str):
            return _address(callee.server)
        # An absolute path, such as `sys.executable`, has another folder on each machine.
        return [_address(Path(w).name if Path(w).is_absolute() else w) for w in callee.server]
    if not isinstance(callee, Agent):
        return _address(reference_of(callee))
    options = callee.options if isinstance(callee.model, str) else _explicit_fields(callee.model)
    address, name = _address(address_of(callee)), _address(provider_model_name(callee))
    return [provider_of(callee), address, name, normalize(options)]


def _address(text: str | None) -> str | None:
    return without_secrets(text, still_usable=True) if text and "://" in text else text


def _normalize(value: object) -> object:
    match value:
        case Mapping():
            return {
                name: _normalize_option(name, each)
                for name, each in _sorted_items(value)
                if name not in _IGNORED_OPTIONS and not isinstance(each, SecretStr)
            }
        case list() | tuple():
            return [_normalize(each) for each in value]
        case set() | frozenset():
            return sorted(map(_normalize, value), key=repr)
        case str() | int() | float() | None:
            return value
        case Enum():
            return _normalize(value.value)
        case Number() | bytes() | PurePath() | date() | timedelta():
            return str(value)
        case BaseMessage():
            return _message_fields(value)
        case BaseModel():
            return _normalize(_explicit_fields(value))
        case type():
            return value.model_json_schema() if issubclass(value, BaseModel) else value.__name__
        case _ if is_dataclass(value):
            return _normalize({each.name: getattr(value, each.name) for each in fields(value)})
    return type(value).__name__  # The repr of, say, an HTTP client differs in each process.


def _normalize_option(name: str, value: object) -> object:
    if name in _URL_OPTIONS and isinstance(value, str):
        return _address(value)
    if name in _HTTP_OPTIONS and isinstance(value, Mapping):
        value = {
            k: v for k, v in _sorted_items(value) if not k.lower().endswith(_CREDENTIAL_ENDINGS)
        }
    return _normalize(value)


def _normalize_as_0_1(value: object) -> object:
    match value:
        case Mapping():
            kept = ((k, v) for k, v in _sorted_items(value) if not _IGNORED_BY_0_1.search(k))
            return {name: _normalize_as_0_1(each) for name, each in kept}
        case list() | tuple():
            return [_normalize_as_0_1(each) for each in value]
        case str():
            return _address(value)
        case int() | float() | None:
            return value
    return type(value).__name__


def _sorted_items(mapping: Mapping[Any, Any]) -> list[tuple[str, Any]]:
    return sorted(((str(name), each) for name, each in mapping.items()), key=lambda item: item[0])


def _explicit_fields(model: BaseModel) -> dict[str, Any]:
    return {name: getattr(model, name, None) for name in model.model_fields_set}


def _message_fields(message: BaseMessage) -> object:
    """Return a message's content and tool calls, without the ids, which are new in each run."""
    calls = [[each["name"], each["args"]] for each in getattr(message, "tool_calls", ())]
    return [message.type, message.content, *calls]


def _tool_schema(tool: Any) -> object:
    from langchain_core.utils.function_calling import convert_to_openai_tool  # A slow import.

    return tool if isinstance(tool, Mapping) else convert_to_openai_tool(tool)
