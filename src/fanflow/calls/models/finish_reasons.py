"""Reading a model's finish reason, and deciding whether its reply is a usable answer."""

import re
from typing import Any

from langchain_core.messages import AIMessage

from fanflow.calls.models.agent import Agent, has_token_limit
from fanflow.calls.models.prices import usage_of
from fanflow.calls.models.thinking import without_thinking
from fanflow.calls.request import Reply, Request
from fanflow.calls.retry import HttpFailure
from fanflow.calls.sanitize import quote_reason
from fanflow.errors import AgentError

DROPPED = "dropped"
"""Our own finish reason for a stream that ended without one."""

# Each LangChain class has its own key for the finish reason, and each server its own values. The
# patterns allow repeats: some servers send the reason in two chunks, which LangChain concatenates.
_REASON_KEYS = ("finish_reason", "done_reason", "stop_reason", "stopReason")
_STOPPED = re.compile(r"(stop(_sequence)?|end(_turn)?|eos(_token)?|complete(d)?|finish(ed)?)+")
_CALLED_TOOLS = re.compile(r"(tool_calls?|tool_use|function_call|stop)+")
_AT_LIMIT = re.compile(r"(length|max_(output_)?tokens)+")
_PAUSED = "pause_turn"
_SERVER_FAILED = re.compile(r"((network_)?error|failed|insufficient_system_resource)+")
_CUT_OFF = re.compile(r"length|context")
_FILTERED = re.compile(r"filter|safety|prohibited|blocklist|recitation|guardrail|sensitive")
_REASON_BY_EXCEPTION = {
    "IncompleteStreamError": DROPPED,
    "LengthFinishReasonError": "length",
    "ContentFilterFinishReasonError": "content_filter",
}


def reply_of(message: AIMessage, request: Request) -> Reply:
    """Convert a model's message to a Reply, or raise if the model did not finish it.

    An unknown finish reason counts as unfinished.
    """
    reason, text = _finish_reason(message), without_thinking(str(message.text))
    has_stopped = _STOPPED.fullmatch(reason) or _CALLED_TOOLS.fullmatch(reason)
    is_complete = has_stopped or reason in ("", _PAUSED)
    assert isinstance(request.callee, Agent)
    is_prose = text.strip() and not (request.output_type or _has_tool_calls(message))
    if not (is_complete or (reason == "length" and is_prose and has_token_limit(request.callee))):
        raise unfinished_error(request, reason, message)
    return Reply(text, message=message, usage=usage_of(request.callee, message))


def is_paused(message: AIMessage) -> bool:
    """Return whether Anthropic paused a long turn of its own tools, which is then sent back."""
    return _finish_reason(message) == _PAUSED


def check_answer(reply: Reply, request: Request) -> None:
    """Raise if a call's last reply is empty, is only reasoning, or is a tool call."""
    if reply.is_meant or not (message := reply.message):
        return
    reason = _finish_reason(message)
    stopped_for_tools = _CALLED_TOOLS.fullmatch(reason) and not _STOPPED.fullmatch(reason)
    if _has_tool_calls(message) or stopped_for_tools:
        raise AgentError(
            f"{request.name} gave no answer, only a tool call that cannot be run",
            hint="check its tools, or use a model that is better at calling them",
        )
    if not reply.text.strip():
        has_reasoning = message.text.strip() or message.additional_kwargs.get("reasoning_content")
        problem = "gave its reasoning, and no answer" if has_reasoning else "gave an empty answer"
        raise AgentError(f"{request.name} {problem}", hint="try again, or reword the prompt")


def error_from_exception(error: Exception, request: Request) -> AgentError | None:
    """Translate a provider's exception for an unfinished reply. Return None for any other."""
    if not (reason := _REASON_BY_EXCEPTION.get(type(error).__name__)):
        return None
    completion: Any = getattr(error, "completion", None)
    if not getattr(completion, "usage", None):
        return unfinished_error(request, reason)
    from langchain_openai.chat_models.base import _create_usage_metadata

    tokens = _create_usage_metadata(completion.usage.model_dump(), completion.service_tier)
    return unfinished_error(request, reason, AIMessage("", usage_metadata=tokens))


def unfinished_error(request: Request, reason: str, message: AIMessage | None = None) -> AgentError:
    """Return the error for an unfinished reply, with its usage, because it is still paid for."""
    assert isinstance(request.callee, Agent)
    refusal = message.additional_kwargs.get("refusal") if message else None
    error = _error_for(request.name, reason, refusal or "")
    if isinstance(error, HttpFailure):
        error.is_retryable = isinstance(request.callee.model, str)
    vars(error)["usage"] = usage_of(request.callee, message)
    return error


def _finish_reason(message: AIMessage) -> str:
    """Return the reason that the server gave for stopping, or "" if it gave none."""
    metadata = message.response_metadata
    if message.additional_kwargs.get("refusal"):
        return "refusal"
    if metadata.get("normalized_finish_reason") in ("refusal", "length", "content_filter"):
        return str(metadata["normalized_finish_reason"])
    reason = next((str(metadata[key]).lower() for key in _REASON_KEYS if metadata.get(key)), "")
    reason = reason.replace("null", "")  # Some servers send the string "null" in every chunk.
    return "length" if _AT_LIMIT.fullmatch(reason) else reason


def _error_for(name: str, reason: str, refusal: str) -> AgentError:
    if reason == DROPPED:
        return HttpFailure(
            f"{name} ended its stream with no finish reason, so its reply may be incomplete",
            hint="try again; if the server never sends one, give the Agent "
            'options={"require_finish_signal": False}',
        )
    if _CUT_OFF.search(reason):
        return AgentError(
            f"{name} was cut off at its token limit",
            code="CUT_OFF",
            hint='ask for less, or raise the limit, as in options={"max_tokens": 8000}',
        )
    reword = "reword the request, or use another model"
    if reason == "refusal":
        return AgentError(f"{name} refused to answer{quote_reason(refusal, ())}", hint=reword)
    if _FILTERED.search(reason):
        return AgentError(f"{name} was stopped by a content filter ({reason})", hint=reword)
    problem = f"{name} stopped before it had answered{quote_reason(reason, ())}"
    kind = HttpFailure if _SERVER_FAILED.fullmatch(reason) else AgentError
    return kind(problem, hint="try again, or see the server's log")


def _has_tool_calls(message: AIMessage) -> bool:
    return bool(message.tool_calls or message.invalid_tool_calls)
