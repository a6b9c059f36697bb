"""Any value as JSON can hold it."""

import json
from typing import Any

from pydantic_core import to_jsonable_python


def to_jsonable(value: object) -> Any:
    """What JSON cannot hold, such as a date or a dataclass, in its usual JSON form."""
    return to_jsonable_python(value, fallback=str, inf_nan_mode="null", bytes_mode="base64")


def as_json(data: object) -> str:
    return json.dumps(to_jsonable(data), indent=2, ensure_ascii=False)


def is_within_depth(data: object, levels: int) -> bool:
    if not isinstance(data, dict | list):
        return True
    inner = data.values() if isinstance(data, dict) else data
    return levels > 0 and all(is_within_depth(each, levels - 1) for each in inner)
