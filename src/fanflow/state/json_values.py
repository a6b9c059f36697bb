"""Converts arbitrary values to JSON."""

import json
from typing import Any

from pydantic_core import to_jsonable_python


def to_jsonable(value: object) -> Any:
    """Return a value in JSON types. A date or a dataclass, say, takes its usual JSON form."""
    return to_jsonable_python(value, fallback=str, inf_nan_mode="null", bytes_mode="base64")


def as_json(data: object) -> str:
    """Return a value as indented JSON, for a person or a model to read."""
    return json.dumps(to_jsonable(data), indent=2, ensure_ascii=False)


def is_within_depth(data: object, levels: int) -> bool:
    """Return whether the dicts and lists in a value are nested at most `levels` deep."""
    if not isinstance(data, dict | list):
        return True
    inner = data.values() if isinstance(data, dict) else data
    return levels > 0 and all(is_within_depth(each, levels - 1) for each in inner)
