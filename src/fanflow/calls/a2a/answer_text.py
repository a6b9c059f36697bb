"""Choosing which of an agent's parts make up its answer, and joining their texts."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from a2a.types import Message, Part
from google.protobuf.struct_pb2 import Struct

from fanflow.calls.a2a.normalize import text_in
from fanflow.calls.a2a.parts import result_of_parts

# How ADK, kagent, fasta2a and Agno mark reasoning, on a part or on a message.
_REASONING_MARKS = {
    "adk_thought": True,
    "kagent_thought": True,
    "thought": True,
    "type": "thinking",
    "agno_content_category": "reasoning",
}
# Matches a sentence end at the boundary of two parts, which is marked with \0. It must not match
# inside "13.5", "U.S." or "example.com".
_SENTENCE_BREAK = re.compile(r"""([^\W\d]{2}\W?[.!?:]["')]?\0[^a-z.,!?)\]}"'/]|\d[.!?]\0[A-Z])""")


def answer_parts(parts: Iterable[Part]) -> list[Part]:
    """Return the parts that are neither reasoning nor tool calls."""
    return [part for part in parts if not (_is_reasoning(part.metadata) or _is_tool_call(part))]


def answer_parts_in_messages(messages: Sequence[Message], *, has_task: bool) -> list[Part]:
    """Return the answer parts of a task's last message, or with no task, of the first message.

    If the messages are chunks of one text, they are joined.
    """
    visible = [each for each in messages if not _is_reasoning(each.metadata)]
    chosen = [m for m in visible if m.message_id == visible[-1 if has_task else 0].message_id]
    boundaries = pairwise(join_chunks(each.parts) for each in visible)
    if len(chosen) == 1 and any(" " in (text[-1:], after[:1]) for text, after in boundaries):
        chosen = visible
    parts = answer_parts(part for each in chosen for part in each.parts)
    if len(chosen) < 2 or not parts:
        return parts
    text = Part(text="".join(part.text for part in parts))
    return [text, *(part for part in parts if not part.HasField("text"))]


def join_chunks(parts: Iterable[Part]) -> str:
    """Join the parts' texts with nothing between them."""
    return "".join(map(text_in, parts))


def join_as_lines(parts: Iterable[Part]) -> str:
    """Join the parts' texts with newlines, except where whitespace already separates two."""
    texts = list(filter(None, map(text_in, parts)))
    lines = (after if _is_spaced(text, after) else f"\n{after}" for text, after in pairwise(texts))
    return "".join([*texts[:1], *lines])


def join_stored_parts(parts: Sequence[Part]) -> str:
    """Join the texts of a stored artifact, which does not say whether its parts were chunks.

    Chunks keep the spaces between them, so any such space means that the parts are chunks.
    Otherwise, a line break is added where a part ends a sentence.
    """
    texts = list(filter(None, map(text_in, parts)))
    if any(_is_spaced(*pair) for pair in pairwise(texts)):
        return "".join(texts)
    ends = [bool(_SENTENCE_BREAK.search(f"{a[-4:]}\0{b[0]}")) for a, b in pairwise(texts)]
    breaks = [
        is_end and (all(ends) or " " in text) for is_end, text in zip(ends, texts, strict=False)
    ]
    return "".join(text + "\n" * end for text, end in zip(texts, [*breaks, False], strict=False))


def stop_reason(parts: Sequence[Part]) -> str:
    """Return why a task stopped, as text: its failure message, or its question."""
    shown = answer_parts(parts)
    calls = [result_of_parts("", [part])["output_data"] for part in parts if _is_tool_call(part)]
    lines = [join_as_lines(shown).strip(), *map(_adk_question, calls)]
    data = result_of_parts("", shown).get("output_data")
    return "\n".join(filter(None, lines)) or ("" if data is None else _json(data))


def _adk_question(call: Any) -> str:
    """Put into words a question from ADK, which asks by calling a tool that a person answers."""
    match call:
        case {"name": "adk_request_credential"}:
            return ""  # Its arguments hold the agent's OAuth secret.
        case {"args": {"originalFunctionCall": {"name": name} as original}}:
            return f"Allow {name} {_json(original.get('args', {}))}?"
        case {"name": "get_user_choice", "args": {"options": list(options)}}:
            return f"Choose one of: {', '.join(map(str, options))}"
        case {
            "args": {"message": str(question)}
            | {"question": str(question)}
            | {"prompt": str(question)}
        }:
            return question
        case {"name": name}:
            return f"{name} {_json(call.get('args', {}))}"
    return _json(call)


def _is_reasoning(metadata: Struct) -> bool:
    return any(key in metadata and metadata[key] == mark for key, mark in _REASONING_MARKS.items())


def _is_tool_call(part: Part) -> bool:
    is_marked = "adk_type" in part.metadata and part.metadata["adk_type"] == "function_call"
    return is_marked and part.HasField("data")


def _is_spaced(text: str, after: str) -> bool:
    return text[-1:].isspace() or after[:1].isspace()


def _json(data: object) -> str:
    return json.dumps(data, ensure_ascii=False)
