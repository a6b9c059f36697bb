"""How a model's reply ended, and whether that makes it an answer."""

import re
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.messages.ai import UsageMetadata

from fanflow.calls.models.agent import Agent, has_token_limit
from fanflow.calls.models.prices import usage_of
from fanflow.calls.models.thinking import without_thinking
from fanflow.calls.request import Reply, Request
from fanflow.calls.sanitize import quote_reason
from fanflow.errors import AgentError

DROPPED = "dropped"

# Each LangChain class has a key of its own, and each server its own words. Some servers give the
# reason in two chunks, which LangChain then joins.
_REASON_KEYS = ("finish_reason", "done_reason", "stop_reason", "stopReason")
_STOPPED = re.compile(r"(stop(_sequence)?|end(_turn)?|eos(_token)?|complete(d)?|finish(ed)?)+")
_CALLED = re.compile(r"(tool_calls?|tool_use|function_call|stop)+")
_AT_LIMIT = re.compile(r"(length|max_(output_)?tokens)+")
_CUT = re.compile(r"length|context")
_FILTERED = re.compile(r"filter|safety|prohibited|blocklist|recitation|guardrail|sensitive")
_RAISED = {
    "IncompleteStreamError": DROPPED,
    "LengthFinishReasonError": "length",
    "ContentFilterFinishReasonError": "content_filter",
}


def reply_of(message: AIMessage, request: Request) -> Reply:
    """Raises unless the model finished it. A reason that we do not know is not taken on trust."""
    ending, text = _ending_of(message), without_thinking(str(message.text))
    is_whole = not ending or _STOPPED.fullmatch(ending) or _CALLED.fullmatch(ending)
    assert isinstance(request.callee, Agent)
    is_prose = text.strip() and not (request.output_type or _has_calls(message))
    if not (is_whole or (ending == "length" and is_prose and has_token_limit(request.callee))):
        refusal = message.additional_kwargs.get("refusal") or ""
        raise unfinished(request, ending, message.usage_metadata, refusal)
    return Reply(text, message=message, usage=usage_of(request.callee, message.usage_metadata))


def raised_as(error: Exception, request: Request) -> AgentError | None:
    """Where a provider's package raises in place of returning such a reply."""
    if not (ending := _RAISED.get(type(error).__name__)):
        return None
    used = getattr(getattr(error, "completion", None), "usage", None)
    tokens: Any = used and {
        "input_tokens": used.prompt_tokens,
        "output_tokens": used.completion_tokens,
    }
    return unfinished(request, ending, tokens)


def _ending_of(message: AIMessage) -> str:
    """The reason that the server gave for stopping, or "" if it gave none."""
    about = message.response_metadata
    if message.additional_kwargs.get("refusal"):
        return "refusal"
    if about.get("normalized_finish_reason") in ("refusal", "length", "content_filter"):
        return str(about["normalized_finish_reason"])
    ending = next((str(about[key]).lower() for key in _REASON_KEYS if about.get(key)), "")
    ending = ending.replace("null", "")  # Some servers send it as a word, in every chunk.
    return "length" if _AT_LIMIT.fullmatch(ending) else ending


def unfinished(
    request: Request, ending: str, tokens: UsageMetadata | None = None, refusal: str = ""
) -> AgentError:
    """It is no answer, and it is paid for all the same."""
    assert isinstance(request.callee, Agent)
    error = _error_for(request.name, ending, refusal)
    vars(error)["usage"] = usage_of(request.callee, tokens)
    return error


def _error_for(name: str, ending: str, refusal: str) -> AgentError:
    if ending == DROPPED:
        return AgentError(
            f"{name} ended its stream with no finish reason, so its reply may be incomplete",
            hint="try again; if the server never sends one, give the Agent "
            'options={"require_finish_signal": False}',
        )
    if _CUT.search(ending):
        return AgentError(
            f"{name} was cut off at its token limit",
            code="CUT_OFF",
            hint='ask for less, or raise the limit, as in options={"max_tokens": 8000}',
        )
    reword = "reword the request, or use another model"
    if ending == "refusal":
        return AgentError(f"{name} refused to answer{quote_reason(refusal, ())}", hint=reword)
    if _FILTERED.search(ending):
        return AgentError(f"{name} was stopped by a content filter ({ending})", hint=reword)
    problem = f"{name} stopped before it had answered{quote_reason(ending, ())}"
    return AgentError(problem, hint="try again, or see the server's log")


def check_answer(reply: Reply, request: Request) -> None:
    """A call's last reply must be an answer, and not a step towards one."""
    if reply.is_meant or not (message := reply.message):
        return
    ending = _ending_of(message)
    if _has_calls(message) or (_CALLED.fullmatch(ending) and not _STOPPED.fullmatch(ending)):
        raise AgentError(
            f"{request.name} gave no answer, only a tool call that cannot be run",
            hint="check its tools, or use a model that is better at calling them",
        )
    if not reply.text.strip():
        has_thought = message.text.strip() or message.additional_kwargs.get("reasoning_content")
        problem = "gave its reasoning, and no answer" if has_thought else "gave an empty answer"
        raise AgentError(f"{request.name} {problem}", hint="try again, or say what to answer with")


def _has_calls(message: AIMessage) -> bool:
    return bool(message.tool_calls or message.invalid_tool_calls)
