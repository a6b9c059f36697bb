"""Any value as JSON can hold it."""

import json
from typing import Any

from pydantic_core import to_jsonable_python


def plain(value: object) -> Any:
    """What JSON cannot hold, such as a date or a dataclass, in its usual JSON form."""
    return to_jsonable_python(value, fallback=str, inf_nan_mode="null", bytes_mode="base64")


def as_json(data: object) -> str:
    return json.dumps(plain(data), indent=2, ensure_ascii=False)
