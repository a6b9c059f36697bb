"""Reading a typed answer from a model's reply, and asking once more if it does not fit."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from fanflow.calls.models.ask import ask_model
from fanflow.calls.models.output_type import SchemaMismatch
from fanflow.calls.request import Reply, Request

MAX_VALUES = 100  # A reply with more JSON values than this is no answer of one value.

_FENCED = re.compile(r"```\w*\s(.*)```|`(.*)`", re.DOTALL)
_FENCED_IN_PROSE = re.compile(r"```\w*\s(.*?)```", re.DOTALL)
_WORD = re.compile(r"(?!-?(nan|inf|infinity|null|none)$)[\w-]+", re.IGNORECASE)
_OPENING = re.compile(r"[{\[]")
_SUBSCRIPT = re.compile(r"(?<=[\w)\]])\[")
_SENTENCE_END = re.compile(r"[ `*]*([.\r\n]|$)")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}\[\]]', re.DOTALL)

T = TypeVar("T")


async def typed_value(
    request: Request,
    messages: Sequence[BaseMessage],
    reply: Reply,
    validate: Callable[[object], T],
    *,
    validate_again: Callable[[object], T] | None = None,
    not_json: str = "it is not JSON",
) -> T:
    """Return the validated value in `reply`, which is the model's answer to `messages`.

    If `validate` raises SchemaMismatch, the model is told why and asked once more, and that answer
    goes to `validate_again` if it is given. `not_json` is the reason for a reply with no JSON.
    """
    values = _values_in(reply)
    try:
        return _the_answer(values, reply.text, validate, not_json)
    except SchemaMismatch as mismatch:
        correction = HumanMessage(f"That answer cannot be used: {mismatch}. Give it again.")
    # The first answer is replayed as plain text, because servers reject a user message that comes
    # straight after a tool call or result.
    before = messages[:-1] if isinstance(messages[-1], AIMessage) else messages
    first_answer = AIMessage(reply.text or (json.dumps(values[0]) if values else "(nothing)"))
    # Without tools, a provider can enforce the schema.
    retry = replace(request, messages=[*before, first_answer, correction], tools=())
    ignores_schemas = not values and messages is request.messages
    reply = await ask_model(retry, skip=int(ignores_schemas))
    return _the_answer(_values_in(reply), reply.text, validate_again or validate, not_json)


def value_in_text(text: str, validate: Callable[[object], T]) -> T:
    """Return the validated JSON value in a text, or raise SchemaMismatch."""
    return _the_answer(_values_in(Reply(text)), text, validate, "it is not JSON")


def _the_answer(
    values: Sequence[object], text: str, validate: Callable[[object], T], not_json: str
) -> T:
    """Return the one value that fits, unless another could be the answer that was meant."""
    if not values:
        with suppress(SchemaMismatch):  # One of a type's choices may come without its quotes.
            if _WORD.fullmatch(word := text.strip().removesuffix(".")):
                return validate(word)
        raise SchemaMismatch(not_json)
    fitting: list[tuple[object, T]] = []
    mismatches = []
    for value in values:
        try:
            fitting.append((value, _validated(value, validate)))
        except SchemaMismatch as mismatch:
            mismatches.append(mismatch)
    if not fitting:
        raise mismatches[-1]
    chosen, answer = fitting[0]
    if fitting[1:] or any(_keys(each) & _keys(chosen) for each in values if each is not chosen):
        raise SchemaMismatch("it has several JSON values, and must have one")
    return answer


def _validated(value: object, validate: Callable[[object], T]) -> T:
    """Validate a value, or else what it wraps, as `{"review": {…}}` and `[{…}]` do."""
    try:
        return validate(value)
    except SchemaMismatch as mismatch:
        wrapped = [*value.values()] if isinstance(value, dict) else value
        match wrapped:
            case [dict() | list() as inner] if inner != {}:
                with suppress(SchemaMismatch):
                    return validate(inner)
        raise mismatch from None


def _keys(value: object) -> set[str]:
    return set(value) if isinstance(value, dict) else set()


def _values_in(reply: Reply) -> list[object]:
    """Return the distinct JSON values in a reply."""
    if reply.data is not None:
        return [reply.data]
    if reply.message and reply.message.tool_calls:  # Some providers answer with a tool call.
        return [reply.message.tool_calls[0]["args"]]
    text = reply.text.strip()
    fenced = _FENCED.fullmatch(text)
    if whole := [*_parsed((fenced[1] or fenced[2] or "") if fenced else text)]:
        return whole
    spans = [*_FENCED_IN_PROSE.findall(text), *_json_spans(text)]
    values = {repr(value): value for span in spans for value in _parsed(span)}
    return [*values.values()] if len(values) <= MAX_VALUES else []


def _json_spans(text: str) -> Iterator[str]:
    """Yield each outermost pair of brackets in prose, with its content, if it may be an answer.

    One with no string in it, such as `[1]` or `{}`, counts only if it stands alone, from a line's
    start or a colon to a sentence's end. Nothing is taken from a subscript, as in `row["id"]`, or
    from inside a bracket that is never closed, as in truncated JSON.
    """
    text, end = f"\n{text}", 0
    while opening := _OPENING.search(text, end):
        before, depth = text[end : opening.start()], 0
        for token in _STRING_OR_BRACKET.finditer(text, opening.start()):
            depth += (token[0] in "{[") - (token[0] in "}]")
            if not depth:
                break
        else:
            return
        span, end = text[opening.start() : token.end()], token.end()
        is_alone = before.rstrip(" `*").endswith((":", "\n")) and _SENTENCE_END.match(text, end)
        if (is_alone or '"' in span) and not _SUBSCRIPT.match(text, opening.start()):
            yield span


def _parsed(text: str) -> Iterator[Any]:
    """Yield the value of a JSON text, or nothing if it is not JSON."""
    with suppress(ValueError, RecursionError):
        # Models often leave a line break inside a string unescaped.
        value = json.loads(text, strict=False)
        json.dumps(value, allow_nan=False)  # Python reads NaN, which is not JSON.
        yield value
