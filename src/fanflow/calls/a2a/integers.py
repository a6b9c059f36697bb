"""Carries large integers through protobuf, which holds every number of a data part as a float."""

import secrets
from decimal import Decimal
from typing import Any

MAX_EXACT_INTEGER = 2**53  # A float holds every integer up to this one exactly.
STORABLE_INTEGERS = range(-(2**63), 2**64)  # The integers that a checkpoint can hold.


def new_tag() -> str:
    """Return a prefix for an integer's digits that no sender can guess."""
    return f"{secrets.token_hex(8)}:"


def with_large_integers_as_text(data: Any, tag: str = "") -> Any:
    """Replace each integer that a float would round with `tag` and its digits."""
    if isinstance(data, dict):
        return {key: with_large_integers_as_text(each, tag) for key, each in data.items()}
    if isinstance(data, list):
        return [with_large_integers_as_text(each, tag) for each in data]
    return f"{tag}{data}" if isinstance(data, int) and abs(data) > MAX_EXACT_INTEGER else data


def storable_number(digits: str) -> int | float | None:
    """Return the number that the digits stand for, or None if a checkpoint cannot hold it."""
    if int(digits) in STORABLE_INTEGERS:
        return int(digits)
    # JavaScript writes a large float with no point or exponent.
    is_float = int(digits) in (float(digits), Decimal(repr(float(digits))))
    return float(digits) if is_float else None
