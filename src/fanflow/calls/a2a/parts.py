"""Converting between A2A parts and a result dict of `output_text`, `output_data` and `files`.

One data part is `output_data` itself, and several are a list. A file is a dict of `url` or
`base64`, with `filename` and `media_type` where they are known, so a result is always plain JSON.
"""

from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from typing import Any

from a2a.types import Part
from google.protobuf.json_format import ParseDict
from google.protobuf.struct_pb2 import Struct, Value

from fanflow.calls.a2a.integers import (
    MAX_EXACT_INTEGER,
    new_tag,
    storable_number,
    with_large_integers_as_text,
)
from fanflow.state.json_values import to_jsonable

INTEGER_TAG = new_tag()
"""Marks a large integer in an agent's reply, which is parsed as a string."""


def result_of_message(parts: Sequence[Part]) -> dict[str, Any]:
    """Convert a message's parts to a result. They are never chunks, so each text is a line."""
    return result_of_parts("\n".join(part.text for part in parts if part.text), parts)


def result_of_parts(text: str, parts: Sequence[Part]) -> dict[str, Any]:
    """Return a result with `text`, and with the data and files among `parts`."""
    result: dict[str, Any] = {"output_text": text}
    if data := [_from_protobuf(part.data) for part in parts if part.HasField("data")]:
        result["output_data"] = data[0] if len(data) == 1 else data
    if files := [_to_file(part) for part in parts if part.WhichOneof("content") in ("raw", "url")]:
        result["files"] = files
    return result


def parts_of(result: Mapping[str, Any]) -> list[Part]:
    """Convert a result to parts. The first part is always its text."""
    parts = [text_part(result.get("output_text") or "")]
    if result.get("output_data") is not None:
        parts.append(data_part(result["output_data"]))
    return [*parts, *map(_file_part, result.get("files") or ())]


def message_parts(text: str, data: object, files: Sequence[Mapping[str, str]]) -> list[Part]:
    """Return the parts of an outgoing message.

    Some agents fail on an empty text part, so that is left out unless it is the only part.
    """
    first, *rest = parts_of({"output_text": text, "output_data": data, "files": files})
    return [first, *rest] if text or not rest else rest


def text_part(text: str) -> Part:
    """Return a text part. Lone surrogates, which protobuf rejects, are replaced."""
    return Part(text=text.encode(errors="replace").decode())


def data_part(data: object) -> Part:
    """Return a data part that holds `data` as JSON."""
    return Part(data=ParseDict(with_large_integers_as_text(to_jsonable(data)), Value()))


def struct_to_dict(struct: Struct) -> dict[str, Any]:
    """Convert a protobuf Struct to a dict."""
    # Protobuf's maps are unordered, so the keys are sorted to get the same order in every run.
    return {key: _from_protobuf(each) for key, each in sorted(struct.fields.items())}


def _from_protobuf(value: Value) -> Any:
    match value.WhichOneof("kind"):
        case "struct_value":
            return struct_to_dict(value.struct_value)
        case "list_value":
            return [_from_protobuf(each) for each in value.list_value.values]
        case "number_value":
            number = value.number_value  # Protobuf's numbers are floats, so 3 arrives as 3.0.
            return (
                int(number) if number.is_integer() and abs(number) <= MAX_EXACT_INTEGER else number
            )
        case "string_value" if value.string_value.startswith(INTEGER_TAG):
            digits = value.string_value.removeprefix(INTEGER_TAG)
            return storable_number(digits) or digits
        case "string_value":
            return value.string_value
        case "bool_value":
            return value.bool_value
    return None


def _to_file(part: Part) -> dict[str, str]:
    details = {"filename": part.filename, "media_type": part.media_type}
    content = (
        {"url": part.url} if part.HasField("url") else {"base64": b64encode(part.raw).decode()}
    )
    return {key: value for key, value in details.items() if value} | content


def _file_part(file: Mapping[str, str]) -> Part:
    part = Part(url=file["url"]) if "url" in file else Part(raw=b64decode(file["base64"]))
    part.filename = file.get("filename", "")
    part.media_type = file.get("media_type", "")
    return part
