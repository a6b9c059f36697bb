"""A2A parts to and from our result: `output_text`, and `output_data` and `files` if there are any.

One data part is `output_data` itself, and several are a list. A file is a dict of `url` or
`base64`, with `filename` and `media_type` where they are known, so a result is always plain JSON.
"""

from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from typing import Any

from a2a.types import Part
from google.protobuf.json_format import ParseDict
from google.protobuf.struct_pb2 import Struct, Value

from fanflow.state.plain import to_jsonable

MAX_EXACT_INTEGER = 2**53  # Of the integers, in a float.


def result_of_message(parts: Sequence[Part]) -> dict[str, Any]:
    """A message is never sent in chunks, so each of its text parts is a line of its own."""
    return result_of("\n".join(part.text for part in parts if part.text), parts)


def parts_of(result: Mapping[str, Any]) -> list[Part]:
    """The parts that carry a result. The first is always its text."""
    parts = [text_part(result.get("output_text") or "")]
    if result.get("output_data") is not None:
        parts.append(data_part(result["output_data"]))
    return [*parts, *map(_file_part, result.get("files") or ())]


def message_parts(text: str, data: object, files: Sequence[Mapping[str, str]]) -> list[Part]:
    """Some agents fail on an empty text, so it is left out where there is anything else."""
    first, *rest = parts_of({"output_text": text, "output_data": data, "files": files})
    return [first, *rest] if text or not rest else rest


def text_part(text: str) -> Part:
    return Part(text=text.encode(errors="replace").decode())  # Protobuf refuses lone surrogates.


def data_part(data: object) -> Part:
    return Part(data=ParseDict(_unrounded(to_jsonable(data)), Value()))


def _unrounded(data: Any) -> Any:
    """An integer that a float would round goes as its digits, as protobuf's own int64 does."""
    if isinstance(data, dict):
        return {key: _unrounded(each) for key, each in data.items()}
    if isinstance(data, list):
        return [_unrounded(each) for each in data]
    return str(data) if isinstance(data, int) and abs(data) > MAX_EXACT_INTEGER else data


def result_of(text: str, parts: Sequence[Part]) -> dict[str, Any]:
    result: dict[str, Any] = {"output_text": text}
    if data := [_plain(part.data) for part in parts if part.HasField("data")]:
        result["output_data"] = data[0] if len(data) == 1 else data
    if files := [_file(part) for part in parts if part.WhichOneof("content") in ("raw", "url")]:
        result["files"] = files
    return result


def plain_fields(struct: Struct) -> dict[str, Any]:
    # Protobuf's maps have no order, and this one is at least the same in every run.
    return {key: _plain(each) for key, each in sorted(struct.fields.items())}


def _plain(value: Value) -> Any:
    match value.WhichOneof("kind"):
        case "struct_value":
            return plain_fields(value.struct_value)
        case "list_value":
            return [_plain(each) for each in value.list_value.values]
        case "number_value":
            number = value.number_value  # Always a float, so 3 arrives as 3.0.
            return (
                int(number) if number.is_integer() and abs(number) <= MAX_EXACT_INTEGER else number
            )
        case "string_value":
            return value.string_value
        case "bool_value":
            return value.bool_value
    return None


def _file(part: Part) -> dict[str, str]:
    about = {"filename": part.filename, "media_type": part.media_type}
    content = (
        {"url": part.url} if part.HasField("url") else {"base64": b64encode(part.raw).decode()}
    )
    return {key: value for key, value in about.items() if value} | content


def _file_part(file: Mapping[str, str]) -> Part:
    part = Part(url=file["url"]) if "url" in file else Part(raw=b64decode(file["base64"]))
    part.filename = file.get("filename", "")
    part.media_type = file.get("media_type", "")
    return part
