"""Works around protobuf in A2A requests: it rounds large integers, and validates data slowly."""

import json
import re
import secrets
from contextlib import suppress
from decimal import Decimal
from typing import Any

from a2a.utils.errors import InvalidParamsError
from a2a.utils.proto_utils import validate_proto_required_fields
from google.protobuf.message import Message

from fanflow.calls.a2a.parts import MAX_EXACT_INTEGER

STORABLE_INTEGERS = range(-(2**63), 2**64)  # The integers that a checkpoint can hold.

_LONG_NUMBER = re.compile(rb"[\s:,\[-]\d{16}")
_TAG = f"{secrets.token_hex(8)}:"


def with_integers_tagged(body: bytes) -> bytes:
    """Replace large integers with tagged strings, as protobuf holds every number as a float."""
    if _LONG_NUMBER.search(body):
        with suppress(ValueError, RecursionError):  # The SDK will report the invalid JSON.
            return json.dumps(_tagged(json.loads(body), is_free_form=False)).encode()
    return body


def untagged(value: Any) -> Any:
    """Restore the integers that `with_integers_tagged` replaced."""
    if isinstance(value, dict):
        return {key: untagged(each) for key, each in value.items()}
    if isinstance(value, list):
        return [untagged(each) for each in value]
    if not (isinstance(value, str) and value.startswith(_TAG)):
        return value
    digits = value.removeprefix(_TAG)
    if int(digits) in STORABLE_INTEGERS:
        return int(digits)
    # JavaScript writes a large float with no point or exponent.
    if int(digits) in (float(digits), Decimal(repr(float(digits)))):
        return float(digits)
    raise InvalidParamsError("an integer has more than 64 bits; send it as a string")


def check_required_fields(params: Message) -> None:
    """Run the SDK's check of required fields, without its slow walk through data and metadata."""
    outline = type(params)()
    outline.CopyFrom(params)
    _clear_free_form(outline)
    validate_proto_required_fields(outline)


def _tagged(value: Any, *, is_free_form: bool) -> Any:
    if isinstance(value, dict):
        return {
            key: _tagged(each, is_free_form=is_free_form or key in ("data", "metadata"))
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [_tagged(each, is_free_form=is_free_form) for each in value]
    is_large = isinstance(value, int) and abs(value) > MAX_EXACT_INTEGER
    return f"{_TAG}{value}" if is_large and is_free_form else value


def _clear_free_form(message: Message) -> None:
    for field, value in message.ListFields():
        if field.name in ("data", "metadata"):
            message.ClearField(field.name)
        elif field.message_type:
            for each in [value] if isinstance(value, Message) else value:
                _clear_free_form(each)
