"""A model's answer as a value that fits a schema."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.utils.json import parse_json_markdown

from fanflow.calls.models.ask import ask_model
from fanflow.calls.models.output_type import Misfit
from fanflow.calls.request import Reply, Request

T = TypeVar("T")


async def typed_value(
    request: Request, messages: Sequence[BaseMessage], reply: Reply, fit: Callable[[object], T]
) -> T:
    """`messages` led to the reply. If `fit` raises Misfit, the model is asked once more."""
    try:
        return fit(value := _value_in(reply))
    except Misfit as misfit:
        correction = HumanMessage(f"That answer cannot be used: {misfit}. Give it again.")
    # As plain text, since servers refuse a user's message straight after a tool call or result.
    before = messages[:-1] if isinstance(messages[-1], AIMessage) else messages
    first = AIMessage(reply.text or ("(nothing)" if value is None else json.dumps(value)))
    # With no tools in the way, a provider can hold the reply to the schema.
    again = replace(request, messages=[*before, first, correction], tools=())
    ignores_schemas = value is None and messages is request.messages
    return fit(_value_in(await ask_model(again, skip=int(ignores_schemas))))


def _value_in(reply: Reply) -> object:
    if reply.data is not None:
        return reply.data
    if reply.message and reply.message.tool_calls:  # As some providers give structured output.
        return reply.message.tool_calls[0]["args"]
    try:
        value = parse_json_markdown(
            reply.text, parser=json.loads
        )  # The default completes cut JSON.
        json.dumps(value, allow_nan=False)  # Python reads NaN, which is not JSON.
    except (ValueError, RecursionError):
        return None
    return value
