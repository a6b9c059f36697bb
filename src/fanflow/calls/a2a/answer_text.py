"""Which of an agent's parts are meant for its caller, and how their texts go together."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from a2a.types import Message, Part
from google.protobuf.struct_pb2 import Struct

from fanflow.calls.a2a.normalize import text_in
from fanflow.calls.a2a.parts import result_of

# How ADK, kagent, fasta2a and Agno mark reasoning, on a part or on a message.
_THOUGHT_MARKS = {
    "adk_thought": True,
    "kagent_thought": True,
    "thought": True,
    "type": "thinking",
    "agno_content_category": "reasoning",
}
# Not "13.5", "U.S." or "example.com".
_SENTENCE_BREAK = re.compile(r"""([^\W\d]{2}\W?[.!?:]["')]?\0[^a-z.,!?)\]}"'/]|\d[.!?]\0[A-Z])""")


def answer_parts(parts: Iterable[Part]) -> list[Part]:
    return [part for part in parts if not (_is_thought(part.metadata) or _is_tool_call(part))]


def answer_parts_of(messages: Sequence[Message], *, of_a_task: bool) -> list[Part]:
    """Those of a task's last message, or else the first, with any that are chunks of it."""
    said = [each for each in messages if not _is_thought(each.metadata)]
    run = [each for each in said if each.message_id == said[-1 if of_a_task else 0].message_id]
    seams = pairwise(as_chunks(each.parts) for each in said)
    if len(run) == 1 and any(" " in (text[-1:], after[:1]) for text, after in seams):
        run = said
    parts = answer_parts(part for each in run for part in each.parts)
    if len(run) < 2 or not parts:
        return parts
    text = Part(text="".join(part.text for part in parts))
    return [text, *(part for part in parts if not part.HasField("text"))]


def as_chunks(parts: Iterable[Part]) -> str:
    return "".join(map(text_in, parts))


def as_whole_parts(parts: Iterable[Part]) -> str:
    """A line each, unless the sender has put a space between two."""
    texts = list(filter(None, map(text_in, parts)))
    lines = (after if _is_spaced(text, after) else f"\n{after}" for text, after in pairwise(texts))
    return "".join([*texts[:1], *lines])


def as_stored(parts: Sequence[Part]) -> str:
    """A stored artifact does not say whether its parts came as chunks.

    Chunks keep the spaces between them. Where there are none, a sentence's end is a part's end.
    """
    texts = list(filter(None, map(text_in, parts)))
    if any(_is_spaced(*seam) for seam in pairwise(texts)):
        return "".join(texts)
    ends = [bool(_SENTENCE_BREAK.search(f"{a[-4:]}\0{b[0]}")) for a, b in pairwise(texts)]
    breaks = [
        is_end and (all(ends) or " " in text) for is_end, text in zip(ends, texts, strict=False)
    ]
    return "".join(text + "\n" * end for text, end in zip(texts, [*breaks, False], strict=False))


def reason_in(parts: Sequence[Part]) -> str:
    """Why a task has stopped: its failure, or its question."""
    shown = answer_parts(parts)
    calls = [result_of("", [part])["output_data"] for part in parts if _is_tool_call(part)]
    lines = [as_whole_parts(shown).strip(), *map(_adk_question, calls)]
    data = result_of("", shown).get("output_data")
    return "\n".join(filter(None, lines)) or ("" if data is None else _json(data))


def _adk_question(call: Any) -> str:
    """ADK puts a question as a call to a tool that only a person can answer."""
    match call:
        case {"name": "adk_request_credential"}:
            return ""  # Its arguments hold the agent's OAuth secret.
        case {"args": {"originalFunctionCall": {"name": name} as original}}:
            return f"Allow {name} {_json(original.get('args', {}))}?"
        case {"name": "get_user_choice", "args": {"options": list(options)}}:
            return f"Choose one of: {', '.join(map(str, options))}"
        case {"args": {"message": str(words)} | {"question": str(words)} | {"prompt": str(words)}}:
            return words
        case {"name": name}:
            return f"{name} {_json(call.get('args', {}))}"
    return _json(call)


def _is_thought(metadata: Struct) -> bool:
    return any(key in metadata and metadata[key] == mark for key, mark in _THOUGHT_MARKS.items())


def _is_tool_call(part: Part) -> bool:
    is_marked = "adk_type" in part.metadata and part.metadata["adk_type"] == "function_call"
    return is_marked and part.HasField("data")


def _is_spaced(text: str, after: str) -> bool:
    return text[-1:].isspace() or after[:1].isspace()


def _json(data: object) -> str:
    return json.dumps(data, ensure_ascii=False)
