"""How a model's reply ended, and whether that makes it an answer."""

import re

from langchain_core.messages import AIMessage, BaseMessage

from fanflow.calls.models.thinking import without_thinking
from fanflow.calls.retry import quoted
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


def ending_of(reply: BaseMessage) -> str:
    """The reason that the server gave for stopping, or "" if it gave none."""
    about = reply.response_metadata
    if reply.additional_kwargs.get("refusal"):
        return "refusal"
    if about.get("normalized_finish_reason") in ("refusal", "length", "content_filter"):
        return str(about["normalized_finish_reason"])
    ending = next((str(about[key]).lower() for key in _REASON_KEYS if about.get(key)), "")
    return "length" if _AT_LIMIT.fullmatch(ending) else ending


def ending_raised(error: Exception) -> str | None:
    """Where a provider's package raises in place of returning such a reply."""
    return _RAISED.get(type(error).__name__)


def is_whole(ending: str) -> bool:
    """A reason that we do not know, such as `abort`, is not taken on trust."""
    return not ending or bool(_STOPPED.fullmatch(ending) or _CALLED.fullmatch(ending))


def unfinished(name: str, ending: str, refusal: str = "") -> AgentError:
    """The error for an ending that is not whole."""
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
        return AgentError(f"{name} refused to answer{quoted(refusal, ())}", hint=reword)
    if _FILTERED.search(ending):
        return AgentError(f"{name} was stopped by a content filter ({ending})", hint=reword)
    problem = f"{name} stopped before it had answered{quoted(ending, ())}"
    return AgentError(problem, hint="try again, or see the server's log")


def answer_in(reply: BaseMessage, name: str) -> str:
    """The text of a call's last reply, which must be an answer and not a step towards one."""
    text = without_thinking(str(reply.text))
    if not isinstance(reply, AIMessage):
        return text  # That of a tool with `return_direct`.
    ending = ending_of(reply)
    wanted_a_tool = _CALLED.fullmatch(ending) and not _STOPPED.fullmatch(ending)
    if wanted_a_tool or reply.tool_calls or reply.invalid_tool_calls:
        raise AgentError(
            f"{name} gave no answer, only a tool call that cannot be run",
            hint="check its tools, or use a model that is better at calling them",
        )
    if not text.strip():
        has_thought = str(reply.text).strip() or reply.additional_kwargs.get("reasoning_content")
        problem = "gave its reasoning, and no answer" if has_thought else "gave an empty answer"
        raise AgentError(f"{name} {problem}", hint="try again, or say what to answer with")
    return text
