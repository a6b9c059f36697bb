"""What makes two requests the same: all that is sent, less the secrets, and who is asking."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from langchain_core.messages import BaseMessage

from fanflow.attempt import Attempt
from fanflow.calls.a2a.remote import reference_of
from fanflow.calls.mcp.server import Mcp
from fanflow.calls.models.agent import Agent, address_of, listed_name, provider_of
from fanflow.calls.request import Callee, Request
from fanflow.state.plain import plain
from fanflow.urls import without_secrets

# A new key or a longer wait changes no answer, and a replay must work with no key at all.
_BESIDE_THE_POINT = re.compile(
    r"key|secret|passw|auth|cookie|credential|token(?!s)|timeout|max_retries", re.IGNORECASE
)


def fingerprint(request: Request, attempt: Attempt) -> str:
    request = request.stands_for or request
    sent = {
        # A branch's first node has its name, and asks the same once it stands alone.
        "by": list(dict.fromkeys([*attempt.sources, attempt.node])),
        "to": _callee(request.callee),
        "tool": request.tool,
        "messages": [_said(each) for each in request.messages],
        "data": request.data,
        "files": request.files,
        "output": request.output_type,
        "tools": [_offered(each) for each in request.tools],
        "settings": _settings(request.settings),
        "headers": _settings(request.auth),
        "context": request.context_id,
        "task": request.task_id,
    }
    # Without the empty ones, a field that is added here leaves old recordings as good as they were.
    given = {name: each for name, each in sent.items() if each not in (None, {}, [], ())}
    return hashlib.sha256(json.dumps(given, default=plain).encode()).hexdigest()[:32]


def _callee(callee: Callee) -> object:
    if isinstance(callee, Mcp):
        if isinstance(callee.server, str):
            return _settings(callee.server)
        # Such as `sys.executable`, whose folder is another on each machine.
        return _settings([Path(w).name if Path(w).is_absolute() else w for w in callee.server])
    if not isinstance(callee, Agent):
        return _settings(reference_of(callee))
    model, options = callee.model, callee.options
    if not isinstance(model, str):
        options = {name: getattr(model, name, None) for name in model.model_fields_set}
    return _settings([provider_of(callee), address_of(callee), listed_name(callee), options])


def _settings(value: object) -> object:
    match value:
        case Mapping():
            named = sorted(value.items(), key=lambda item: str(item[0]))
            return {str(k): _settings(v) for k, v in named if not _BESIDE_THE_POINT.search(str(k))}
        case list() | tuple():
            return [_settings(each) for each in value]
        case str() if "://" in value:
            return without_secrets(value, still_usable=True)
        case str() | int() | float() | None:
            return value
    return type(value).__name__  # Such as an HTTP client, whose repr is new in each process.


def _said(message: BaseMessage) -> object:
    """Without its ids, which are new each time."""
    calls = [[each["name"], each["args"]] for each in getattr(message, "tool_calls", ())]
    return [message.type, message.content, *calls]


def _offered(tool: Any) -> object:
    from langchain_core.utils.function_calling import convert_to_openai_tool  # Few calls need it.

    return tool if isinstance(tool, Mapping) else convert_to_openai_tool(tool)
