"""Works around protobuf in A2A requests: it rounds large integers, and validates data slowly."""

import json
import re
from contextlib import suppress
from typing import Any

from a2a.utils.errors import InvalidParamsError
from a2a.utils.proto_utils import validate_proto_required_fields
from google.protobuf.message import Message

from fanflow.calls.a2a.integers import new_tag, storable_number, with_large_integers_as_text

_LONG_NUMBER = re.compile(rb"[\s:,\[-]\d{16}")
_TAG = new_tag()


def with_integers_tagged(body: bytes) -> bytes:
    """Replace large integers with tagged strings, as protobuf holds every number as a float."""
    if _LONG_NUMBER.search(body):
        with suppress(ValueError, RecursionError):  # The SDK will report the invalid JSON.
            return json.dumps(_tagged(json.loads(body))).encode()
    return body


def untagged(value: Any) -> Any:
    """Restore the integers that `with_integers_tagged` replaced."""
    if isinstance(value, dict):
        return {key: untagged(each) for key, each in value.items()}
    if isinstance(value, list):
        return [untagged(each) for each in value]
    if not (isinstance(value, str) and value.startswith(_TAG)):
        return value
    if number := storable_number(value.removeprefix(_TAG)):
        return number
    raise InvalidParamsError("an integer has more than 64 bits; send it as a string")


def check_required_fields(params: Message) -> None:
    """Run the SDK's check of required fields, without its slow walk through data and metadata."""
    outline = type(params)()
    outline.CopyFrom(params)
    _clear_free_form(outline)
    validate_proto_required_fields(outline)


def _tagged(value: Any, key: str = "") -> Any:
    if key in ("data", "metadata"):
        return with_large_integers_as_text(value, _TAG)
    if isinstance(value, dict):
        return {name: _tagged(each, name) for name, each in value.items()}
    return [*map(_tagged, value)] if isinstance(value, list) else value


def _clear_free_form(message: Message) -> None:
    for field, value in message.ListFields():
        if field.name in ("data", "metadata"):
            message.ClearField(field.name)
        elif field.message_type:
            for each in [value] if isinstance(value, Message) else value:
                _clear_free_form(each)
